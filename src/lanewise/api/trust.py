"""The functions, classes and modules that are known to keep no state that a trace could see."""

from __future__ import annotations

import builtins
from functools import lru_cache
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType

import numpy as np

from lanewise.api.reads import Uses

_PACKAGES = frozenset(
    "builtins cmath collections _functools functools itertools lanewise math ml_dtypes "  # noqa: SIM905
    "numbers numpy _operator operator typing".split()
)
# Names in those packages that lead to files, clocks, random numbers or namespaces.
_IMPURE_IN_NUMPY = frozenset(
    "random load loadtxt fromfile fromregex genfromtxt memmap open_memmap datetime64 "  # noqa: SIM905
    "ctypeslib".split()
)
IMPURE_BUILTINS = frozenset({"open", "input", "globals", "eval", "exec", "__import__", "super"})
_IMPURE = {
    "numpy": _IMPURE_IN_NUMPY,
    "builtins": IMPURE_BUILTINS,
    "lanewise": frozenset({"stats", "onnx"}),
}
_DISPATCHER = type(np.sum)


@lru_cache(maxsize=1024)
def is_trusted_name(dotted: str) -> bool:
    package, *rest = dotted.split(".")
    return package in _PACKAGES and _IMPURE.get(package, frozenset()).isdisjoint(rest)


def is_trusted(value: object, uses: Uses) -> bool:
    """For modules, classes, and functions that are not written in Python."""
    if isinstance(value, ModuleType):
        return _is_trusted_module(value.__name__, uses)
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


@lru_cache(maxsize=1024)
def _is_trusted_module(name: str, uses: Uses) -> bool:
    return all(map(is_trusted_name, _dotted(name, uses)))


def _dotted(name: str, uses: Uses) -> list[str]:
    return [
        name,
        *(each for part, inner in uses or () for each in _dotted(f"{name}.{part}", inner)),
    ]
