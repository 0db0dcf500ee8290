"""Gathers and scatters. An index that is out of range raises an IndexError."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from lanewise.graph.dtypes import BOOL, INT64, is_float
from lanewise.ops.axes import on_axis
from lanewise.ops.checks import require
from lanewise.ops.creation import positions
from lanewise.ops.indexing import ArraySubscript
from lanewise.ops.searching import searchsorted
from lanewise.ops.take import scatter, scattered, take, take_along_axis
from lanewise.ops.tensor import Tensor, assignable
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import (
    Value,
    converted,
    filled,
    has_empty,
    number_as,
    scaled,
    spread,
    tensor_as,
    with_axis,
)

_FUNCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def from_start(index: Value) -> Value:
    """For an operator in which a negative index is an error."""
    require(index >= 0, "an index is negative; expected one of at least 0", is_of_index=True)
    return index


@operator("index_select")
def _index_select(x: Value, dim: int, index: Value) -> Value:
    lines, axis = with_axis(x, dim)
    return take(lines, from_start(index).reshape(index.size), axis)


operator("take")(lambda x, index: take(x.reshape(x.size), index))


def _corner(x: Value, shape: Sequence[int], axis: int | None = None) -> Value:
    """The part of this shape at the start of `x`, and all of it along `axis`."""
    return x[_key_of_corner(shape, axis)]


def _key_of_corner(shape: Sequence[int], axis: int | None) -> tuple[slice, ...]:
    return tuple([slice(None if i == axis else size) for i, size in enumerate(shape)])


@operator("gather")
def _gather(x: Value, dim: int, index: Value, is_sparse: bool) -> Value:
    (lines, axis), (index, _) = with_axis(x, dim), with_axis(index, dim)
    return take_along_axis(_corner(lines, index.shape, axis), from_start(index), axis)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _key(indices: Sequence[Value]) -> tuple[Any, ...]:
    return tuple([slice(None) if each is None else each for each in indices])


@operator("index.Tensor _unsafe_index.Tensor", unless=lambda x, key: any(map(_is_mask, key)))
def _index(x: Value, indices: Sequence[Value]) -> Value:
    return Tensor(ArraySubscript(x.shape, _key(indices)).read(x.node))


def _counts_a_mask(x: Any, indices: Sequence[Any], values: Any, accumulates: bool) -> bool:
    """One mask needs no count if each element that it selects gets the same values."""
    given = [index for index in indices if index is not None]
    if not any(map(_is_mask, given)):
        return False
    if len(given) > 1:
        return True
    position = next(i for i, index in enumerate(indices) if index is not None)
    varying = values.shape[: max(values.ndim - (x.ndim - position - given[0].ndim), 0)]
    return any(type(size) is not int or size != 1 for size in varying)


@operator("index_put _unsafe_index_put", unless=_counts_a_mask)
def _index_put(x: Value, indices: Sequence[Value], values: Value, accumulates: bool) -> Value:
    values = converted(values, x.dtype)
    position, first = next((i, each) for i, each in enumerate(indices) if each is not None)
    if first.dtype in (BOOL, np.uint8):
        after = x.ndim - position - first.ndim
        values = Tensor(assignable(values.node, x.shape[x.ndim - after :]))
        mask = first.astype(BOOL).reshape(first.shape + (1,) * after)
        return np.where(mask, x + values if accumulates else values, x)
    subscript = ArraySubscript(x.shape, _key(indices))
    if not accumulates:
        return Tensor(subscript.write(x.node, values.node))
    return Tensor(subscript.write(widened(x).node, widened(values).node, "add"))


def scattered_along(x: Value, axis: int, index: Value, values: Value, function: str = "") -> Value:
    """`index` broadcasts to `values`, which may be smaller than `x` along any axis."""
    if function in ("add", "multiply"):
        x = widened(x)
    places = [None if i == axis else i for i in range(x.ndim)]
    region = ArraySubscript(x.shape, _key_of_corner(values.shape, axis)).region
    values, indices = converted(values, x.dtype), {axis: from_start(index)}
    return Tensor(scattered(x.node, indices, places, values.node, function, region))


def _reduced(x: Value, axis: int, index: Value, values: Value, how: str, with_own: bool) -> Value:
    start = (
        x if with_own else scattered_along(x, axis, index, filled(*_neutral(how, x), values.shape))
    )
    total = scattered_along(start, axis, index, values, _FUNCTIONS[how])
    if how != "mean":
        return total
    counts = filled(int(with_own), INT64, x.shape)
    counts = scattered_along(counts, axis, index, filled(1, INT64, values.shape), "add")
    counts = np.maximum(counts, 1).astype(total.dtype)
    return total / counts if is_float(x.dtype) else total // counts


def _neutral(how: str, x: Value) -> tuple[Any, Any]:
    if how not in ("amax", "amin"):
        return int(how == "prod"), x.dtype
    if x.dtype.kind in "iu":
        return (np.iinfo(x.dtype).min if how == "amax" else np.iinfo(x.dtype).max), x.dtype
    return how == "amin" if x.dtype == BOOL else -math.inf if how == "amax" else math.inf, x.dtype


def _by_elements(
    x: Value, dim: int, index: Value, source: Value
) -> tuple[Value, int, Value, Value]:
    (lines, axis), (index, _) = with_axis(x, dim), with_axis(index, dim)
    if type(source) is not Tensor:
        return lines, axis, index, filled(source, x.dtype, index.shape)
    return lines, axis, index, _corner(with_axis(source, dim)[0], index.shape)


def _by_slices(x: Value, dim: int, index: Value, source: Value) -> tuple[Value, int, Value, Value]:
    lines, axis = with_axis(x, dim)
    shape = (*lines.shape[:axis], index.size, *lines.shape[axis + 1 :])
    source = tensor_as(source, x.dtype)
    values = source.reshape(shape) if source.ndim else spread(source, shape)
    return lines, axis, on_axis(index, axis, lines.ndim), values


@operator("scatter.src|value|reduce|value_reduce", unless=has_empty)
def _scatter(x: Value, dim: int, index: Value, source: Value, function: str = "") -> Value:
    return scattered_along(*_by_elements(x, dim, index, source), function)


operator("scatter_add", unless=has_empty)(partial(_scatter, function="add"))


@operator("scatter_reduce.two", unless=has_empty)
def _scatter_reduce(x: Value, dim: int, index: Value, source: Value, *how: Any) -> Value:
    return _reduced(*_by_elements(x, dim, index, source), *how)


@operator("index_copy", unless=has_empty)
def _index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    return scattered_along(*_by_slices(x, dim, index, source))


@operator("index_fill.int_Scalar|int_Tensor", unless=has_empty)
def _index_fill(x: Value, dim: int, index: Value, value: Value) -> Value:
    lines, axis, _, values = _by_slices(x, dim, index, value)
    return scatter(lines, index.reshape(index.size), values, axis)


@operator("index_add", unless=has_empty)
def _index_add(x: Value, dim: int, index: Value, source: Value, alpha: Value) -> Value:
    lines, axis, index, values = _by_slices(x, dim, index, source)
    return scattered_along(lines, axis, index, scaled(values, number_as(alpha, x.dtype)), "add")


@operator("index_reduce", unless=has_empty)
def _index_reduce(x: Value, dim: int, index: Value, source: Value, *how: Any) -> Value:
    return _reduced(*_by_slices(x, dim, index, source), *how)


@operator("masked_scatter", unless=has_empty)
def _masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    x, mask = np.broadcast_arrays(x, mask)
    counts = np.cumsum(mask.reshape(-1))
    require(counts[-1] <= source.size, "the source is too short; expected an element for each True")
    places = np.clip(counts - 1, 0, source.size - 1).reshape(x.shape)
    return np.where(mask, take(source.reshape(-1), places), x)


@operator("masked_scatter_backward", unless=has_empty)
def _masked_scatter_backward(g: Value, mask: Value, shape: Sequence[int]) -> Value:
    """What the mask does not select goes to one more element."""
    mask, size = spread(mask, g.shape).reshape(-1), math.prod(shape)
    places: Value = np.where(mask, np.cumsum(mask) - 1, size)
    return scatter(filled(0, g.dtype, [size + 1]), places, g.reshape(-1), 0)[:size].reshape(shape)


@operator("repeat_interleave.Tensor", unless=has_empty)
def _repeated_positions(counts: Value, total: int) -> Value:
    ends = np.cumsum(counts)
    message = "the repeats do not fit; expected none below 0, and output_size as their sum"
    require(np.all(counts >= 0) & (ends[-1] == total), message)
    return searchsorted(ends, positions(total), "right")
