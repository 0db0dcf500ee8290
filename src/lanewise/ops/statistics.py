"""NumPy's reductions that are made of sums and extremes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph import shaping
from lanewise.graph.dtypes import FLOAT64, INT32, INT64, checked_dtype, computed_in, is_float
from lanewise.graph.nodes import refusal, users_line
from lanewise.ops import reduce
from lanewise.ops.counts import count_operand, divided_by_count
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.tensor import Tensor, elementwise


@numpy_name("all", "logical_and.reduce")
def _all(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    truth = a.astype(bool)
    return reduce.min(truth, axis, keepdims) if a.size else reduce.sum(truth, axis, keepdims) == 0


@numpy_name("any", "logical_or.reduce")
def _any(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    truth = a.astype(bool)
    return reduce.max(truth, axis, keepdims) if a.size else reduce.sum(truth, axis, keepdims) != 0


@numpy_name("count_nonzero")
def _count_nonzero(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce.sum(a != 0, axis, keepdims)


def _position(extreme: Any, a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The first position of the extreme, or of a NaN."""
    flat = a.reshape(-1) if axis is None else a
    (along,) = shaping.checked_axes(0 if axis is None else axis, flat.ndim)
    best, size = extreme(flat, along, True), flat.shape[along]
    places = Tensor(shaping.iota(size, INT32 if size < 2**31 else INT64))
    places = places.reshape(size, *(1,) * (flat.ndim - 1 - along))
    past_end = count_operand(size, places.dtype)
    found = elementwise("where", (flat == best) | (flat != flat), places, past_end)
    first = Tensor.wrap(reduce.min(found, along, keepdims).astype(np.int64).node)
    return first.reshape((1,) * a.ndim) if keepdims and axis is None else first


numpy_names({"argmin": partial(_position, reduce.min), "argmax": partial(_position, reduce.max)})


@numpy_name("var")
def _var(
    a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    goal = checked_dtype(dtype or (a.dtype if is_float(a.dtype) else FLOAT64), "dtype")
    x = a.astype(computed_in(goal)) if is_float(goal) else a
    whole = None if is_float(goal) else goal  # NumPy then truncates the mean and each square
    squares = np.square(x - np.mean(x, axis, whole, keepdims=True))
    total: Any = np.sum(squares, axis, whole, keepdims=keepdims)
    count = x.size // max(total.size, 1)
    return elementwise("promote", divided_by_count(total, max(count - ddof, 0)), dtype=goal)


@numpy_name("std")
def _std(
    a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    variance = _var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    if is_float(variance.dtype):
        return np.sqrt(variance)
    if variance.ndim:
        raise DTypeError(f"np.std got the dtype {variance.dtype}; expected floats{users_line()}")
    return np.sqrt(variance).astype(variance.dtype)


@numpy_name("linalg.norm")
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector = x.ndim == 1 if axis is None else len(shaping.integers(axis, "axis")) == 1
    x = x if is_float(x.dtype) else x.astype(FLOAT64)
    if ord is None or ord == (2 if is_vector else "fro"):
        return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))
    if is_vector and ord in (1, math.inf):
        return (np.sum if ord == 1 else np.max)(np.abs(x), axis, keepdims=keepdims)
    raise refusal(f"np.linalg.norm with ord={ord!r} cannot be traced")
