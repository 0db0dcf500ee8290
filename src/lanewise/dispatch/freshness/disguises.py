"""What a traced function gets in place of callable objects, and of the builtin `type`.

A kept trace has checked only what calling an object reads. Any other use of the object ends that
trace, and the function is then traced on each call, with the object itself.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any, NoReturn

from lanewise.dispatch.freshness.pytree import function_node
from lanewise.dispatch.freshness.reads import reads_of
from lanewise.graph.nodes import active_graph, is_ours, refusal
from lanewise.graph.numbers import TracedFloat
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


class _LikeType(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        kind = type(*arguments, **keywords)
        if len(arguments) != 1:
            return kind
        if kind is Tensor:
            return arguments[0].numpy_type
        if kind is TracedFloat:
            return type(arguments[0].value)
        if issubclass(kind, CallOnly):
            _inspected(arguments[0])
        return cls if kind is type else kind

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)


# Unlike `isinstance`, the builtin does not ask a traced value what it stands for.
plain_type = _LikeType("type", (), {})


class _Globals(dict[str, Any]):
    """A module's globals as they are at each moment, with `plain_type` for `type`."""

    def __init__(self, function: FunctionType) -> None:
        self.real = function.__globals__
        self.compared = _uncalled_globals(function.__code__)
        special = {name: value for name, value in self.real.items() if name.startswith("__")}
        super().__init__(special if "type" in self.real else {**special, "type": plain_type})

    def __missing__(self, name: str) -> Any:
        value = self.real[name]
        # A copy is another object, so a function that is not just called stays itself.
        return value if name in self.compared else with_plain_type(value)


@lru_cache(maxsize=256)
def _uncalled_globals(code: CodeType) -> frozenset[str]:
    loads = [each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = [_uncalled_globals(each) for each in code.co_consts if isinstance(each, CodeType)]
    # The argument's lowest bit is set where the load prepares a call.
    return frozenset(each.argval for each in loads if not (each.arg or 0) & 1).union(*inner)


def _reaches_type(function: FunctionType, seen: set[int]) -> bool:
    """Whether it names the builtin `type`, or a global function that does."""
    seen.add(id(function))
    names, namespace = function_node(function).names, function.__globals__
    return ("type" in names and "type" not in namespace) or any(
        type(other) is FunctionType and id(other) not in seen and _reaches_type(other, seen)
        for other in map(namespace.get, names)
    )


def with_plain_type(function: Any) -> Any:
    """For a function that is traced on each call: one that shares all its state."""
    if type(function) is MethodType:
        inner = with_plain_type(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if type(function) is not FunctionType or not _reaches_type(function, set()):
        return function
    code = function.__code__
    reads = reads_of(code)
    # Writing to globals bypasses the methods of a subclass of dict.
    writes = set(reads.assigns).difference(code.co_freevars) or "globals" in reads.globals
    if writes or {"eval", "exec"} & reads.globals.keys():
        return function
    copy = FunctionType(
        code, _Globals(function), function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy
