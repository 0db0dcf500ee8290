"""NumPy's reductions that are made of sums and extremes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.base.sizes import is_size
from lanewise.graph import shaping
from lanewise.graph.dtypes import FLOAT64, INT32, INT64, checked_dtype, computed_in, is_float
from lanewise.graph.nodes import VIEWS, NodeKind, users_line
from lanewise.graph.records import Position, Reduce
from lanewise.ops import reduce
from lanewise.ops.arguments import as_array, reduction_mask, wrong_value
from lanewise.ops.counts import count_operand, divided_by_count
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.rules import apply, decomposition
from lanewise.ops.tensor import Tensor, elementwise

_LARGE_SIDE = 256
_SHORTEST_SEARCHED = 256


def _truth(
    is_all: bool,
    a: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if dtype is not None and checked_dtype(dtype, "dtype").kind != "b":
        raise DTypeError(f"dtype is {dtype!r} in a logical reduction; expected bool{users_line()}")
    truth = reduce.masked(as_array(a, "all").astype(bool), where, is_all)
    if initial is None and not truth.size:
        initial = is_all
    return (np.min if is_all else np.max)(truth, axis, keepdims=keepdims, initial=initial)


numpy_name("all", "logical_and.reduce")(partial(_truth, True))
numpy_name("any", "logical_or.reduce")(partial(_truth, False))


@numpy_name("ptp")
def _peak_to_peak(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@numpy_name("count_nonzero")
def _count_nonzero(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce.sum(a != 0, axis, keepdims)


def _position(extreme: Any, a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The first position of the extreme, or of a NaN."""
    if axis is None and not keepdims and _is_large_table(a):
        return _position_by_rows(extreme, a)
    axis = None if not a.ndim and axis in (0, -1) else axis
    flat = a.reshape(-1) if axis is None else a
    (along,) = shaping.checked_axes(0 if axis is None else axis, flat.ndim)
    if along == flat.ndim - 1 and _is_searched_in_blocks(flat):
        first = apply(Position("max" if extreme is reduce.max else "min"), flat)
        first = first.reshape(*first.shape, 1) if keepdims else first
    else:
        first = _by_two_reductions(extreme, flat, along, keepdims)
    first = Tensor.wrap(first.node)
    return first.reshape((1,) * a.ndim) if keepdims and axis is None else first


def _is_searched_in_blocks(x: Tensor) -> bool:
    """Rows that are computed are left to the fusion of nested reductions, and never stored."""
    node = x.node
    while node.kind in VIEWS:
        node = node.inputs[0]
    is_stored = x.ndim == 1 or not node.inputs
    return x.dtype.kind in "biu" and is_stored and x.shape[-1] >= _SHORTEST_SEARCHED


@decomposition(Position)
def _decomposed_position(op: Position, x: Tensor) -> Any:
    return _by_two_reductions(getattr(reduce, op.kind), x, x.ndim - 1, keepdims=False)


def _by_two_reductions(extreme: Any, flat: Tensor, along: int, keepdims: bool) -> Any:
    best, size = extreme(flat, along, True), flat.shape[along]
    places = Tensor(shaping.iota(size, INT32 if size < 2**31 else INT64))
    places = places.reshape(size, *(1,) * (flat.ndim - 1 - along))
    past_end = count_operand(size, places.dtype)
    found = elementwise("where", (flat == best) | (flat != flat), places, past_end)
    return reduce.min(found, along, keepdims).astype(np.int64)


numpy_names({"argmin": partial(_position, reduce.min), "argmax": partial(_position, reduce.max)})


def _is_large_table(a: Tensor) -> bool:
    """Whether it is a computed matrix, such as that of all distances, which need not be stored."""
    is_computed = a.node.kind is NodeKind.ELEMENTWISE or type(a.node.attr) is Reduce
    is_table = is_computed and a.ndim == 2 and a.itemsize >= 4
    return is_table and all(is_size(n) or n >= _LARGE_SIDE for n in a.shape)


def _position_by_rows(extreme: Any, a: Tensor) -> Any:
    """That of the whole matrix is the one in the first of the rows that hold its extreme."""
    row, columns = _position(extreme, extreme(a, 1), 0), _position(extreme, a, 1)
    is_row = Tensor(shaping.iota(a.shape[0], INT64)) == row
    column = reduce.sum(elementwise("where", is_row, columns, 0))
    return Tensor.wrap((row * count_operand(a.shape[1], INT64) + column).node)


def variance(
    a: Any,
    axis: Any,
    dtype: Any,
    needs_freedom: bool,
    /,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    """With `needs_freedom`, it is NaN and never infinite where `ddof` leaves no element."""
    if correction is not None and ddof != 0:
        raise wrong_value("var", "only one of them", ddof=ddof, correction=correction)
    a, ddof = as_array(a, "var"), ddof if correction is None else correction
    goal = checked_dtype(dtype or (a.dtype if is_float(a.dtype) else FLOAT64), "dtype")
    x = a.astype(computed_in(goal)) if is_float(goal) else a
    whole = None if is_float(goal) else goal  # NumPy then truncates the mean and each square
    centre = np.mean(x, axis, whole, keepdims=True, where=where) if mean is None else mean
    total: Any = np.sum(np.square(x - centre), axis, whole, keepdims=keepdims, where=where)
    if where is True:
        quotient: Any = divided_by_count(total, max(x.size // max(total.size, 1) - ddof, 0))
    else:
        freedom = np.sum(reduction_mask(where, a), axis, keepdims=keepdims) - ddof
        quotient = total / np.where(freedom > 0, freedom, math.nan if needs_freedom else 0)
    return elementwise("promote", quotient, dtype=goal)


@numpy_name("var")
def _var(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return variance(a, axis, dtype, False, **options)


@numpy_name("std")
def _std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    squared = variance(a, axis, dtype, False, **options)
    if is_float(squared.dtype):
        return np.sqrt(squared)
    if squared.ndim:
        raise DTypeError(f"np.std got the dtype {squared.dtype}; expected floats{users_line()}")
    return np.sqrt(squared).astype(squared.dtype)
