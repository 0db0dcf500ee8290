"""What a traced function gets in place of callable objects, and of the builtins that inspect.

A kept trace has checked only what calling an object reads. Any other use of the object ends that
trace, and the function is then traced on each call, with the object itself.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from lanewise.base.sizes import Size
from lanewise.graph.nodes import active_graph, is_ours, refusal
from lanewise.graph.numbers import TRACED_NUMBERS
from lanewise.ops.sealed import Labelled, Sealed
from lanewise.ops.tensor import Tensor

# Special methods that making or collecting a stand-in would call, or that it has of its own.
_NOT_MIRRORED = frozenset(
    "__call__ __class__ __class_getitem__ __del__ __getattr__ __getattribute__ __init__ "  # noqa: SIM905
    "__init_subclass__ __new__ __subclasshook__".split()
)


def _inspected(self: CallOnly, *arguments: Any) -> NoReturn:
    name, graph = object.__getattribute__(self, "name"), active_graph()
    if graph is not None:
        graph.state.objection = f"it does more with {name} than call it"
    raise refusal(f"{name} stands for a callable in a trace, and can only be called")


class CallOnly:
    """Stands for a callable other than a plain function."""

    __slots__ = ("__call__", "kind", "name")

    def __getattribute__(self, attribute: str) -> Any:
        caller = sys._getframe(1)
        code = caller.f_code
        # `isinstance` asks for the class, which is in the cache's key. Its attributes are not.
        if attribute == "__class__" and attribute not in (*code.co_names, *code.co_consts):
            return object.__getattribute__(self, "kind")
        if is_ours(caller):
            return getattr(object.__getattribute__(self, "__call__"), attribute)
        _inspected(self)


class Recorded:
    """The base of the stand-ins that record what is read of them."""

    __slots__ = ()

    def real_type(self) -> Any:
        raise NotImplementedError


@lru_cache(maxsize=1024)
def _mirror(kind: type) -> type:
    """It has just the special methods of `kind`, since Python looks those up on the type."""
    members = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
    special = {
        name: _inspected
        for name, member in members.items()
        if name[:2] == "__" == name[-2:] and callable(member) and name not in _NOT_MIRRORED
    }
    return type(kind.__name__, (CallOnly,), {"__slots__": (), **special})


def call_only(original: Any, rebuilt: Callable[..., Any], name: str) -> Any:
    kind: type = type(original)
    stand_in: Any = object.__new__(_mirror(kind))
    for attribute, value in ("__call__", rebuilt), ("kind", kind), ("name", name):
        object.__setattr__(stand_in, attribute, value)
    return stand_in


def real_type(*arguments: Any, **keywords: Any) -> Any:
    """What a call of `type` gives for the value that its argument stands for."""
    kind = type(*arguments, **keywords)
    if len(arguments) != 1:
        return kind
    if kind is Tensor:
        return arguments[0].numpy_type
    if kind is Sealed or issubclass(kind, Labelled):
        graph = active_graph()
        if graph is not None and not graph.state.is_repeated:  # its class may have a stand-in
            graph.state.objection = "it asks for the type of an array of another library"
        return arguments[0].__class__
    if kind in TRACED_NUMBERS:
        return type(arguments[0].value)
    if kind is Size:
        return int
    if issubclass(kind, CallOnly):
        _inspected(arguments[0])
    return kind.real_type(arguments[0]) if issubclass(kind, Recorded) else kind


def _asks_original(value: Any, name: str) -> bool:
    """Whether only the array itself can answer. No key holds that, so such a trace is not kept."""
    if type(value) is not Tensor or value.original is None:
        return False
    if name != "base" and (type(value.original) is np.ndarray or hasattr(np.ndarray, name)):
        return False
    if not value.graph.state.is_repeated:
        value.graph.state.objection = f"it asks an array for {name!r}, which may change"
    return True


def _owns_memory(value: Tensor) -> bool:
    """Whether NumPy's array surely would. That of a subclass may be a view of a plain result."""
    if value.is_view or value.graph.state.has_subclasses:
        return False
    return value.is_surely_scalar or value.is_fresh


def real_hasattr(value: Any, name: str, /) -> bool:
    """A stand-in has attributes of its own, and lacks those that cannot be traced."""
    kind = type(value)
    if issubclass(kind, CallOnly):
        _inspected(value)
    if name != "base" and _asks_original(value, name):
        return hasattr(value.original, name)
    if kind is Size:
        return hasattr(0, name)
    if kind is Tensor:
        return hasattr(np.zeros((), value.dtype)[() if value.is_surely_scalar else ...], name)
    return hasattr(value.value if kind in TRACED_NUMBERS else value, name)


def real_getattr(value: Any, name: str, /, *default: Any) -> Any:
    kind = type(value)
    if issubclass(kind, CallOnly):
        _inspected(value)
    if name == "__class__" and issubclass(kind, Recorded):
        return real_type(value)
    if kind is Tensor and name == "base" and value.same_as is not None:
        value = value.same_as
    if _asks_original(value, name):
        return getattr(value.original, name, *default)
    if kind is Tensor and name == "base" and _owns_memory(value):
        return None
    if kind is not Tensor and kind not in TRACED_NUMBERS and kind is not Size:
        return getattr(value, name, *default)
    if not real_hasattr(value, name):
        if default:
            return default[0]
        raise AttributeError(f"{real_type(value).__name__!r} object has no attribute {name!r}")
    try:
        return real_type(value) if name == "__class__" else getattr(value, name)
    except AttributeError:  # which the caller must not take for an answer
        raise refusal(f"the attribute {name!r} cannot be traced") from None


class _LikeType(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return real_type(*arguments, **keywords)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)


# For `type` in a variable, which may be called or used as a class.
plain_type = _LikeType("type", (), {})
