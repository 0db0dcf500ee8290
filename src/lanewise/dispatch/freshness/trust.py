"""The functions, classes, modules and values that keep no state that a trace could see."""

from __future__ import annotations

import builtins
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType

import numpy as np

from lanewise.dispatch.freshness.reads import Uses
from lanewise.graph.blocks import PackedLayout

PLAIN_TYPES = frozenset(
    {int, bool, str, type(None), type(Ellipsis), type(NotImplemented), range, complex}
)
_PACKAGES = frozenset(
    "builtins cmath collections _functools functools itertools lanewise math ml_dtypes "  # noqa: SIM905
    "numbers numpy _operator operator typing".split()
)
# Names in those packages that lead to files, clocks, random numbers, settings or namespaces.
IMPURE_IN_NUMPY = frozenset(
    "random load loadtxt fromfile fromregex genfromtxt memmap open_memmap datetime64 "  # noqa: SIM905
    "ctypeslib matlib geterr geterrcall seterr seterrcall getbufsize setbufsize get_printoptions "
    "set_printoptions array2string array_repr array_str savetxt savez savez_compressed".split()
)
IMPURE_BUILTINS = frozenset(
    {"open", "input", "globals", "locals", "vars", "id", "eval", "exec", "__import__", "super"}
)
_IMPURE = {
    "numpy": IMPURE_IN_NUMPY | {"save", "testing", "DataSource"},
    "builtins": IMPURE_BUILTINS,
    "lanewise": frozenset({"stats", "onnx", "llm"}),
}
IMPURE_IN_MODULES = _IMPURE["numpy"] | _IMPURE["lanewise"]
_DISPATCHER = type(np.sum)
# Methods that make or name a value, and give a trace nothing to compute with.
_HARMLESS_METHODS = frozenset({"__new__", "__init__", "__repr__", "__str__", "__annotate_func__"})


@lru_cache(maxsize=1024)
def is_trusted_name(dotted: str) -> bool:
    package, *rest = dotted.split(".")
    if rest[:2] == ["special", "_logsumexp"]:  # which ops/substitutes.py stands in for
        return package == "scipy"
    return package in _PACKAGES and _IMPURE.get(package, frozenset()).isdisjoint(rest)


def is_trusted(value: object, uses: Uses) -> bool:
    """For modules, classes, and functions that are not written in Python."""
    if isinstance(value, ModuleType):
        # Programs keep their own names in `builtins`.
        return value is not builtins and _is_trusted_module(value.__name__, uses)
    if isinstance(value, np.ufunc):
        return "(vectorized)" not in value.__name__  # np.frompyfunc
    if isinstance(value, BuiltinFunctionType):
        owner = value.__self__
        if isinstance(owner, np.ufunc):
            return True
        if owner is not None and not isinstance(owner, ModuleType):
            return False
    elif isinstance(value, MethodDescriptorType):
        value = value.__objclass__
    elif not isinstance(value, type | _DISPATCHER):
        return False
    name = getattr(value, "__name__", "")
    if value.__module__ == "builtins":  # which is also the module of a class made by `exec`
        return getattr(builtins, name, None) is value and name not in IMPURE_BUILTINS
    return is_trusted_name(f"{value.__module__}.{name}")


def is_plain_tuple(kind: type, *, allows_code: bool) -> bool:
    """Whether a subclass of tuple is no more than a named tuple, or PyTorch's Size.

    `allows_code` admits private and special methods, for a call that is traced each time.
    """
    if kind.__module__ == "torch":
        return kind.__name__ == "Size"
    fields = getattr(kind, "_fields", None)
    if fields is None or kind.__bases__ != (tuple,):
        return False
    is_data = all(name.startswith("_") or name in fields for name in vars(kind))
    return is_data and (allows_code or not _has_own_code(kind, library="collections"))


def is_immutable(value: object) -> bool:
    """Whether comparing the value itself tells all that a trace could learn from it."""
    kind: type = type(value)
    if isinstance(value, Enum):
        return _is_data(value._value_) and not _has_own_code(kind, library="enum")
    if isinstance(value, frozenset):
        return all(type(each) in PLAIN_TYPES for each in value)
    return kind is PackedLayout or (kind.__module__ == "torch" and kind.__name__ == "dtype")


def _is_data(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_data, value))
    return type(value) in PLAIN_TYPES or type(value) is float or is_trusted(value, None)


@lru_cache(maxsize=1024)
def _has_own_code(kind: type, library: str) -> bool:
    """Whether it has methods or properties besides the library's. They may read any state."""
    known = (library, f"_{library}", "builtins")
    return any(
        _module_of(member) not in known
        for base in kind.__mro__
        if base is kind or base.__module__ not in known
        for name, member in vars(base).items()
        if hasattr(type(member), "__get__") and name not in _HARMLESS_METHODS
    )


def _module_of(method: object) -> str:
    """Where the code of a method, a property or any other descriptor was written."""
    function = getattr(method, "__func__", None) or getattr(method, "fget", None) or method
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__"))
    return type(function).__module__


@lru_cache(maxsize=1024)
def _is_trusted_module(name: str, uses: Uses) -> bool:
    return all(map(is_trusted_name, _dotted(name, uses)))


def _dotted(name: str, uses: Uses) -> list[str]:
    return [
        name,
        *(each for part, inner in uses or () for each in _dotted(f"{name}.{part}", inner)),
    ]
