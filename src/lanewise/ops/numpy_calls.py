"""NumPy's functions on traced values: the table, and those that compute."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph import shaping
from lanewise.graph.dtypes import FLOAT64, checked_dtype, common_type, computed_in, is_float
from lanewise.graph.nodes import Node, refusal
from lanewise.ops import einsum as numpy_products
from lanewise.ops import shapes as numpy_shapes
from lanewise.ops.expressions import apply_function, clipped, convert, type_of, typed
from lanewise.ops.hooks import public
from lanewise.ops.operators import numpy_operand
from lanewise.ops.tensor import Tensor, as_tensor, elementwise
from lanewise.ops.ufuncs import store


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    title = f"{function.__module__.replace('numpy', 'np', 1)}.{name}"
    traced = _FUNCTIONS.get(title.removeprefix("np."))
    if traced is None:
        raise refusal(f"{title} cannot be traced")
    out = kwargs.get("out")
    kwargs = {k: v for k, v in kwargs.items() if k != "out" and v is not np._NoValue}
    try:
        return store(traced(*args, **kwargs), out, title)
    except TypeError:
        try:
            inspect.signature(traced).bind(*args, **kwargs)
        except TypeError as error:
            raise refusal(f"{title} cannot be traced with these arguments: {error}") from None
        raise


def _function(name: str, *values: Any) -> Tensor:
    return Tensor(apply_function(name, [numpy_operand(value, name) for value in values]))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = a_min if min is None else min, a_max if max is None else max
    low, high = (None if bound is None else numpy_operand(bound, "clip") for bound in bounds)
    return Tensor(clipped(numpy_operand(a, "clip"), low, high))


def _round(a: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0 or (decimals > 0 and not is_float(a.dtype)):
        return elementwise("round", a)
    scale = float(10 ** abs(decimals))
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return as_tensor(rounded, "a").astype(a.dtype)


def _nan_to_num(
    x: Tensor, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not is_float(x.dtype):
        return x.copy()
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else (2 - 2**-7) * 2.0**127
    result = _function("where", x == math.inf, largest if posinf is None else posinf, x)
    result = _function("where", x == -math.inf, -largest if neginf is None else neginf, result)
    result = _function("where", np.isnan(x), nan, result).astype(x.dtype)
    return result if copy else x.receive(result)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _function("where", condition, choice, default)
    return default


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    goal = checked_dtype(a.dtype if dtype is None else dtype, "dtype")
    fill = numpy_operand(fill_value, "full_like")
    node = convert(fill, goal, "astype") if type(fill) is Node else typed(fill, goal)
    sizes = a.shape if shape is None else shaping.integers(shape, "shape")
    filled = Tensor(shaping.broadcast(node, sizes))
    filled.is_scalar = False
    return filled


def _zeros_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, 0, dtype, shape=shape)


def _ones_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, 1, dtype, shape=shape)


def _result_type(*values: Any) -> Any:
    typed_values = [v for v in values if hasattr(v, "dtype") and not isinstance(v, type)]
    return common_type(
        *(
            type_of(numpy_operand(value, "result_type"))
            if isinstance(value, int | float) or any(value is v for v in typed_values)
            else checked_dtype(value, "dtype")
            for value in values
        )
    )


def _additive(name: str) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return public(name)(a, axis=axis, keepdims=keepdims, dtype=dtype)

    return reduce


def _extreme(name: str, *, of_truth: bool = False) -> Callable[..., Any]:
    def reduce(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
        if of_truth and a.size == 0:
            count = public("sum")(a.astype(bool), axis=axis, keepdims=keepdims)
            return count == 0 if name == "min" else count != 0
        return public(name)(a.astype(bool) if of_truth else a, axis=axis, keepdims=keepdims)

    return reduce


def _position(name: str) -> Callable[..., Any]:
    """The first position of the extreme, or of a NaN."""

    def reduce(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
        flat = a.reshape(-1) if axis is None else a
        (along,) = shaping.checked_axes(0 if axis is None else axis, flat.ndim)
        best, size = public(name)(flat, axis=along, keepdims=True), flat.shape[along]
        places = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)
        places = places.reshape(size, *(1,) * (flat.ndim - 1 - along))
        found = _function("where", (flat == best) | (flat != flat), places, size)
        first = public("min")(found, axis=along, keepdims=keepdims).astype(np.int64)
        return first.reshape((1,) * a.ndim) if keepdims and axis is None else first

    return reduce


def _var(
    a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    goal = checked_dtype(dtype or (a.dtype if is_float(a.dtype) else FLOAT64), "dtype")
    x = a.astype(computed_in(goal))
    total = np.sum(np.square(x - np.mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    count = x.size // max(total.size, 1)
    return elementwise("promote", total / max(count - ddof, 0), dtype=goal)


def _std(
    a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    return np.sqrt(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector = x.ndim == 1 if axis is None else len(shaping.integers(axis, "axis")) == 1
    x = x if is_float(x.dtype) else x.astype(FLOAT64)
    if ord is None or ord == (2 if is_vector else "fro"):
        return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))
    if is_vector and ord in (1, math.inf):
        return (np.sum if ord == 1 else np.max)(np.abs(x), axis, keepdims=keepdims)
    raise refusal(f"np.linalg.norm with ord={ord!r} cannot be traced")


def _triangle(m: Tensor, k: int, *, is_lower: bool) -> Tensor:
    m = np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m  # type: ignore[assignment]
    rows, columns = (as_tensor(np.arange(size, dtype=np.int32), "m") for size in m.shape[-2:])
    diagonal = rows[:, None] + k
    kept = columns <= diagonal if is_lower else columns >= diagonal
    return _function("where", kept, m, np.zeros((), m.dtype)[()])


def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, indices = as_tensor(a, "a"), Tensor(typed(numpy_operand(indices, "take"), None))
    return public("take")(a.reshape(-1) if axis is None else a, indices, axis or 0)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = (x if is_float(_result_type(x)) else x * 1.0 for x in (a, b))
    return (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **numpy_shapes.FUNCTIONS,
    **numpy_products.FUNCTIONS,
    "where": lambda condition, x, y: _function("where", condition, x, y),
    "clip": _clip,
    "select": _select,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
    "astype": lambda x, dtype, *, copy=True: x.astype(dtype, copy=copy),
    "result_type": _result_type,
    "full_like": _full_like,
    "ones_like": _ones_like,
    "sum": _additive("sum"),
    "mean": _additive("mean"),
    "all": _extreme("min", of_truth=True),
    "any": _extreme("max", of_truth=True),
    "argmin": _position("min"),
    "argmax": _position("max"),
    "count_nonzero": lambda a, axis=None, *, keepdims=False: np.sum(
        a != 0, axis, keepdims=keepdims
    ),
    "var": _var,
    "std": _std,
    "linalg.norm": _norm,
    "tril": lambda m, k=0: _triangle(m, k, is_lower=True),
    "triu": lambda m, k=0: _triangle(m, k, is_lower=False),
    "take": _take,
    **dict.fromkeys(("round", "around"), _round),
    **dict.fromkeys(("zeros_like", "empty_like"), _zeros_like),
    **dict.fromkeys(("min", "amin"), _extreme("min")),
    **dict.fromkeys(("max", "amax"), _extreme("max")),
}
