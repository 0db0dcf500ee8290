"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.sizes import is_size, most
from lanewise.graph.dtypes import BOOL, computed_in, is_float
from lanewise.graph.nodes import DType
from lanewise.ops import reduce
from lanewise.ops.axes import on_axis
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.searching import isin, searchsorted
from lanewise.ops.sorting import argsort, top_k
from lanewise.ops.take import take_along_axis
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import (
    Value,
    has_empty,
    reduced_axes,
    tensor_as,
    with_axis,
)


def _summed_as(x: Value, dtype: DType) -> Value:
    """Converted to the result's type, unless the reduction itself can do that."""
    is_exact = dtype.itemsize > x.itemsize and (is_float(dtype) == is_float(x.dtype))
    return x if is_exact else x.astype(dtype)


@operator("sum.|dim_IntList")
def _sum(x: Value, dims: Any = None, keep: bool = False, *, dtype: DType) -> Value:
    return reduce.sum(_summed_as(x, dtype), reduced_axes(x, dims), keep, dtype=computed_in(dtype))


@operator("mean.|dim")
def _mean(x: Value, dims: Any = None, keep: bool = False, *, dtype: DType) -> Value:
    return reduce.mean(x, reduced_axes(x, dims), keep, dtype=computed_in(dtype))


@operator("prod.|dim_int")
def _prod(x: Value, dim: Any = None, keep: bool = False, *, dtype: DType) -> Value:
    return np.prod(x.astype(dtype), reduced_axes(x, dim), computed_in(dtype), keepdims=keep)


def _plain(function: Any, x: Value, dims: Any = None, keep: bool = False) -> Value:
    return function(x, reduced_axes(x, dims), keepdims=keep)


operator("amax max")(partial(_plain, reduce.max))
operator("amin min")(partial(_plain, reduce.min))
operator("aminmax")(lambda *given: (_plain(reduce.min, *given), _plain(reduce.max, *given)))


def _truth(function: Any, x: Value, dims: Any = None, keep: bool = False) -> Value:
    """Unlike elsewhere, an empty list stands for no axis."""
    return x.astype(BOOL) if dims in ([], ()) else _plain(function, x, dims, keep)


operator("any.|dim|dims")(partial(_truth, np.any))
operator("all.|dim|dims")(partial(_truth, np.all))


@operator("logsumexp")
def _log_sum_exp(x: Value, dims: Any, keep: bool, *, dtype: DType) -> Value:
    return _plain(np.logaddexp.reduce, x.astype(computed_in(dtype)), dims, keep)


def _position(function: Any, x: Value, dim: int | None, keep: bool) -> Value:
    return function(x, dim, keepdims=keep)


operator("argmax")(partial(_position, np.argmax))
operator("argmin")(partial(_position, np.argmin))


def _extreme(name: str, x: Value, dim: int, keep: bool, *, used: list[bool]) -> Value:
    places = _position(getattr(np, f"arg{name}"), x, dim, keep) if used[1] else None
    return _plain(getattr(reduce, name), x, dim, keep), places


operator("max.dim")(partial(_extreme, "max"))
operator("min.dim")(partial(_extreme, "min"))


@operator("var_mean.correction")
def _moments(x: Value, dims: Any, correction: Any, keep: bool) -> tuple[Value, Value]:
    axes, x = reduced_axes(x, dims), widened(x)
    count, mean = math.prod(x.shape[axis] for axis in axes), reduce.mean(x, axes, True)
    total = reduce.sum(np.square(x - mean), axes, keep)
    correction = 1 if correction is None else correction
    if is_size(count) and type(correction) is float:
        freedom = np.maximum(count_operand(count, x.dtype) - correction, 0)
    else:
        freedom = count_operand(most(count - correction, 0), x.dtype)
    return total / freedom, mean.reshape(total.shape)


operator("var.correction")(lambda *given: _moments(*given)[0])
operator("std.correction")(lambda *given: np.sqrt(_moments(*given)[0]))


@operator("std_mean.correction")
def _deviation_and_mean(*given: Any) -> tuple[Value, Value]:
    variance, mean = _moments(*given)
    return np.sqrt(variance), mean


@operator("linalg_vector_norm", unless=has_empty)
def _vector_norm(x: Value, order: Any, dims: Any, keep: bool, *, dtype: DType) -> Value:
    x = x.astype(computed_in(dtype))
    if order in (math.inf, -math.inf):
        return _plain(reduce.max if order > 0 else reduce.min, abs(x), dims, keep)
    if order in (0, 1):
        return _plain(reduce.sum, abs(x) if order else x != 0, dims, keep)
    if order == 2:
        return np.sqrt(_plain(reduce.sum, x * x, dims, keep))
    return _plain(reduce.sum, abs(x) ** order, dims, keep) ** (1 / order)


def _scan(function: Callable[..., Value], x: Value, dim: int, *, dtype: DType) -> Value:
    return function(*with_axis(widened(x.astype(dtype)), dim))


operator("cumsum")(partial(_scan, np.cumsum))
operator("cumprod")(partial(_scan, np.cumprod))


def _running_extreme(function: Any, x: Value, dim: int) -> tuple[Value, Value]:
    """Of equal elements the last counts."""
    lines, axis = with_axis(x, dim)
    best, places = function.accumulate(lines, axis), positions(lines.shape[axis])
    found = np.where((lines == best) | (lines != lines), on_axis(places, axis, lines.ndim), 0)
    return best, np.maximum.accumulate(found, axis)


operator("cummax")(partial(_running_extreme, np.maximum))
operator("cummin")(partial(_running_extreme, np.minimum))


@operator("_cdist_forward", unless=has_empty)
def _distances(a: Value, b: Value, order: Any, mode: Any) -> Value:
    gaps = a[..., :, None, :] - b[..., None, :, :]
    return _vector_norm(gaps, order, -1, False, dtype=a.dtype)


@operator("_pdist_forward", unless=lambda x, _: has_empty(x) or type(x.shape[0]) is not int)
def _pairwise_distances(x: Value, order: Any) -> Value:
    first, second = np.triu_indices(x.shape[0], 1)
    return _vector_norm(x[first] - x[second], order, -1, False, dtype=x.dtype)


@operator("topk", unless=has_empty)
def _top_k(x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> Value:
    lines, axis = with_axis(x, dim)
    return top_k(lines, k, axis, largest=largest)


@operator("sort", unless=has_empty)
def _sort(x: Value, dim: int, descending: bool) -> Value:
    lines, axis = with_axis(x, dim)
    if descending:
        return top_k(lines, lines.shape[axis], axis)
    order = argsort(lines, axis)
    return take_along_axis(lines, order, axis), order


operator("sort.stable", unless=has_empty)(lambda x, stable, *how: _sort(x, *how))


def _is_not_one_type(table: Any, values: Any, *options: Any) -> bool:
    return table.ndim != 1 or table.dtype != values.dtype or options[-1] is not None


@operator("searchsorted.Tensor", unless=_is_not_one_type)
def _search(table: Value, values: Value, _: bool, right: bool, side: Any, sorter: None) -> Value:
    return searchsorted(table, values, "right" if right or side == "right" else "left")


@operator("bucketize.Tensor", unless=lambda x, edges, *_: _is_not_one_type(edges, x, None))
def _bucketize(x: Value, edges: Value, _: bool, right: bool) -> Value:
    return searchsorted(edges, x, "right" if right else "left")


@operator("isin.Tensor_Tensor", unless=lambda x, wanted, *_: x.dtype != wanted.dtype)
def _is_in(x: Value, wanted: Value, is_unique: bool, invert: bool) -> Value:
    return isin(x, tensor_as(wanted, x.dtype), invert=invert)
