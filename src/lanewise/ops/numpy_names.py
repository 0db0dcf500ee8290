"""Enters and calls NumPy's functions that work on traced values. Each family enters its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from lanewise.base.discovery import look_up
from lanewise.graph.nodes import refusal
from lanewise.graph.numbers import TracedComplex
from lanewise.graph.snapshots import Snapshot
from lanewise.ops.calls import store
from lanewise.ops.likeness import inheriting
from lanewise.ops.numpy_table import FUNCTIONS as _functions
from lanewise.ops.operands import TensorBase
from lanewise.runtime.system.locks import compile_lock

Traceable = TypeVar("Traceable", bound=Callable[..., Any])

_MOST_USED = "ops.ufuncs", "ops.reduce", "ops.numpy_elementwise", "ops.shapes", "ops.indexing"
# Functions that give an array even if it has no axes. The others then give a scalar.
_NEVER_SCALAR = frozenset(
    "where select copy empty_like zeros_like ones_like full_like broadcast_to broadcast_arrays "  # noqa: SIM905
    "tensordot tile roll pad block resize cov cross isin".split()
)
_AS_THEIR_METHODS = frozenset({"reshape", "transpose", "squeeze", "moveaxis", "astype"})
_IN_C_ORDER = frozenset({"dot", "tensordot", "outer", "take", "repeat"})
# Like the ufuncs, these never give a view, even of an array of their own.
_FRESH = frozenset(
    "where clip copy astype empty_like zeros_like ones_like full_like concatenate stack take "  # noqa: SIM905
    "sum mean min max prod var std any all cumsum cumprod dot outer".split()
)


def numpy_name(*names: str) -> Callable[[Traceable], Traceable]:
    """Makes a function on traced values serve for NumPy's of these names, such as "linalg.norm".

    It takes NumPy's parameters, except for `out`. A ufunc's methods have names like "add.reduce".
    """

    def enter(function: Traceable) -> Traceable:
        _functions.update(dict.fromkeys(names, function))
        return function

    return enter


def numpy_names(functions: Mapping[str, Callable[..., Any]]) -> None:
    _functions.update(functions)


def find_numpy_function(name: str) -> Callable[..., Any] | None:
    if name in _functions:
        return _functions[name]
    likely = ("ops.matmul",) if name == "matmul" else _MOST_USED
    with compile_lock:  # a fork in the middle of an import would hang the child
        return look_up(_functions, name, likely, ["ops"])


def numpy_function(name: str) -> Callable[..., Any]:
    function = find_numpy_function(name)
    if function is None:
        raise refusal(f"np.{name} cannot be traced")
    return function


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Serves NumPy's `__array_function__` protocol."""
    title = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
    traced = find_numpy_function(title.removeprefix("np."))
    if traced is None:
        raise refusal(f"{title} cannot be traced")
    names = _names_from_out(function) if len(args) > 1 else {}
    if len(args) > (first := min(names, default=len(args))):
        kwargs = {**{names[i]: args[i] for i in range(first, len(args))}, **kwargs}
    return call_traced(traced, title, args[:first], kwargs)


@cache
def _names_from_out(function: Any) -> dict[int, str]:
    """By position, `out` and the parameters behind it. Ours take those only as keywords."""
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    names = names or (("a", "b", "out") if function in (np.dot, np.concatenate) else ())
    return dict(list(enumerate(names))[names.index("out") :]) if "out" in names else {}


def numpy_results(name: str, results: Any, arguments: Sequence[Any]) -> Any:
    """Marks what NumPy's function `name` gave as scalars or arrays, with their order and kind."""
    operands = [x for each in arguments for x in (each if type(each) in (list, tuple) else [each])]
    for result in results if type(results) in (list, tuple) else [results]:
        if not issubclass(type(result), TensorBase) or any(result is x for x in operands):
            continue
        inheriting(result, operands, is_elementwise=name in ("where", "clip"))
        result.is_fresh = name in _FRESH or type(getattr(np, name, None)) is np.ufunc
        if name in _IN_C_ORDER or (name == "matmul" and result.ndim <= 3):
            result.is_ordered = True
        elif name == "einsum":
            result.is_ordered = result.ndim < 2
        if not result.shape and name not in _AS_THEIR_METHODS:
            result.is_scalar = result.is_surely_scalar = name not in _NEVER_SCALAR
    return results


def _has_complex(values: Sequence[Any]) -> bool:
    for value in values:
        kind = type(value)
        if kind is list or kind is tuple:
            found = _has_complex(value)
        elif issubclass(kind, TensorBase | np.ndarray | np.generic | Snapshot):
            found = value.dtype.kind == "c"
        else:
            found = kind is complex or kind is TracedComplex
        if found:
            return True
    return False


def _for_complex_numbers(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    with compile_lock:
        choose = look_up(_functions, "for complex numbers", ["ops.complex.names"], [])
    assert choose is not None
    return choose(name, function)  # type: ignore[no-any-return]


def call_traced(traced: Callable[..., Any], title: str, args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.get("out")
    kwargs = {k: v for k, v in kwargs.items() if k != "out" and v is not np._NoValue}
    operands = [*args, *kwargs.values()]
    if _has_complex(operands):
        traced = _for_complex_numbers(title.removeprefix("np."), traced)
    try:
        result = traced(*args, **kwargs)
        return store(numpy_results(title.removeprefix("np."), result, operands), out, title)
    except TypeError:
        try:
            inspect.signature(traced).bind(*args, **kwargs)
        except TypeError as error:
            raise refusal(f"{title} cannot be traced with these arguments: {error}") from None
        raise
