"""Scatters. Their indices are run-time values, so a cache's new position needs no new plan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError, UnsupportedError
from lanewise.base.sizes import has_sizes
from lanewise.graph.dtypes import FLOAT64, INT64, UINT64, is_float
from lanewise.graph.known import known_array
from lanewise.graph.nodes import Node, NodeKind
from lanewise.onnx.operators.indexing import gather
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axis_of, one_of, traced
from lanewise.ops.axes import on_axis
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.take import scatter, take
from lanewise.ops.tensor import Tensor
from lanewise.ops.widening import widened
from lanewise.runtime.memory.views import Array, Shape

_FUNCTIONS = {
    "none": "",
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@operator("ScatterND", folds=True)
def scatter_nd(x: Value, indices: Value, updates: Value, /, *, reduction: str = "none") -> Value:
    depth = indices.shape[-1]
    if depth > x.ndim:
        raise ShapeError(f"indices has the shape {indices.shape}; expected up to {x.ndim} columns")
    updates = updates.reshape(indices.shape[:-1] + x.shape[depth:])
    if depth == 0:  # each update is a whole array
        zeros = np.zeros_like(indices, shape=indices.shape[:-1])
        return _along(x[None], zeros, updates, 0, reduction)[0, ...]
    if reduction == "none" and (assigned := _assigned_at_known(x, indices, updates)) is not None:
        return assigned
    columns = _columns(indices)
    if depth == 1:
        return _along(x, columns[0], updates, 0, reduction)
    checked = [_checked(column, size) for column, size in zip(columns, x.shape, strict=False)]
    return _at(x, checked, updates, reduction)


@operator("Scatter", folds=True, since=9)
@operator("ScatterElements", folds=True)
def scatter_elements(
    x: Value, indices: Value, updates: Value, /, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = axis_of(axis, x.ndim)
    others = [i for i in range(x.ndim) if i != axis]
    is_inside = indices.ndim == x.ndim and all(indices.shape[i] <= x.shape[i] for i in others)
    if not is_inside or updates.shape != indices.shape:
        raise ShapeError(
            f"indices has the shape {indices.shape}; expected that of updates, {updates.shape}, "
            f"and one that lies within {x.shape} on all axes but {axis}"
        )
    # PyTorch's index_copy spreads one vector of positions over whole slices.
    vector = _repeated_vector(indices, axis)
    if vector is not None and all(indices.shape[i] == x.shape[i] for i in others):
        return _along(x, vector, updates, axis, reduction)
    grid = _grid(x, indices.shape)
    grid[axis] = _checked(indices, x.shape[axis])
    return _at(x, grid, updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    /,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis, shape = axis_of(axis, past_cache.ndim), past_cache.shape
    is_alike = update.shape[:axis] + update.shape[axis + 1 :] == shape[:axis] + shape[axis + 1 :]
    if axis == 0 or update.ndim != len(shape) or not is_alike or update.shape[axis] > shape[axis]:
        raise ShapeError(
            f"update has the shape {update.shape} and the axis is {axis}; expected the cache's "
            f"shape, {shape}, or less of it along an axis other than 0"
        )
    places = positions(update.shape[axis])
    if write_indices is not None:
        if write_indices.shape != shape[:1]:
            raise ShapeError(
                f"write_indices has the shape {write_indices.shape}; expected {shape[:1]}"
            )
        places = write_indices.reshape(shape[:1] + (1,) * axis) + places
    if one_of(mode, "mode", "linear", "circular") == "circular":
        places = places % count_operand(shape[axis], INT64)
    if write_indices is None or shape[0] == 1:
        return _along(past_cache, places.reshape(update.shape[axis]), update, axis, "none")
    grid = _grid(past_cache, update.shape[: axis + 1])
    grid[axis] = _checked(places, shape[axis])
    return _at(past_cache, grid, update, "none")


def _columns(indices: Value) -> list[Value]:
    """The index for each axis. Exporters join them from broadcast vectors, which are less work."""
    if type(indices) is Tensor and indices.node.kind is NodeKind.CONCATENATE:
        node = indices.node
        if node.attr == indices.ndim - 1 and len(node.inputs) == node.shape[-1]:
            return [Tensor(_unbroadcast(part))[..., 0] for part in node.inputs]
    return [indices[..., i] for i in range(indices.shape[-1])]


def _unbroadcast(node: Node) -> Node:
    """With the size 1 along the axes that a broadcast repeats, also behind a new last axis."""
    if node.kind is NodeKind.RESHAPE and node.shape == (*node.inputs[0].shape, 1):
        return Tensor(_unbroadcast(node.inputs[0]))[..., None].node
    if node.kind is NodeKind.BROADCAST:
        source = Tensor(node.inputs[0])
        return source.reshape((1,) * (len(node.shape) - source.ndim) + source.shape).node
    return node


def _repeated_vector(indices: Value, axis: int) -> Value:
    """The vector along `axis` that traced indices repeat along all other axes, or else None."""
    if type(indices) is not Tensor:
        return None
    distinct = Tensor(_unbroadcast(indices.node))
    if any(size != 1 for i, size in enumerate(distinct.shape) if i != axis):
        return None
    return np.broadcast_to(distinct.reshape(distinct.shape[axis]), (indices.shape[axis],))


def _range(like: Value, size: int) -> Value:
    return positions(size) if type(like) is Tensor else np.arange(size)


def _grid(like: Value, shape: Shape) -> list[Value]:
    return [on_axis(_range(like, size), i, len(shape)) for i, size in enumerate(shape)]


def _checked(index: Value, size: int) -> Value:
    """Counted from the start. A look-up does that, and names an index that is out of range."""
    table = _range(index, size)
    return take(table, index) if type(index) is Tensor else table.take(index)


def _flat(indices: Sequence[Value], shape: Shape) -> Value:
    """Positions in the flattened array, from an index within range for each axis."""
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * (count_operand(size, INT64) if type(flat) is Tensor else size) + index
    return flat


def _at(x: Value, indices: Sequence[Value], updates: Value, reduction: str) -> Value:
    """`x[*indices] = updates`, for indices within range that broadcast to the leading axes."""
    leading, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    targets = np.broadcast_to(_flat(indices, leading), updates.shape[: updates.ndim - len(rest)])
    rows = x.reshape((math.prod(leading), *rest))
    return _along(rows, targets, updates, 0, reduction).reshape(x.shape)


def _along(x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    if reduction not in _FUNCTIONS:
        raise UnsupportedError(f"reduction is {reduction!r}; expected one of {[*_FUNCTIONS]}")
    total, is_exact = x, not is_float(x.dtype)
    if reduction == "mean":  # the sum must not overflow
        total = x.astype((UINT64 if x.dtype.kind == "u" else INT64) if is_exact else FLOAT64)
    elif reduction in ("add", "mul"):
        total = widened(x)
    indices = np.broadcast_to(indices, updates.shape[axis : axis + indices.ndim])
    total = _combined(total, indices, updates.astype(total.dtype), axis, _FUNCTIONS[reduction])
    if reduction == "mean":
        ones = np.ones_like(total, shape=(x.shape[axis],))
        counts = _combined(ones, indices, np.ones_like(total, shape=indices.shape), 0, "add")
        counts = on_axis(counts, axis, x.ndim)
        total = total // counts if is_exact else total / counts
    return total.astype(x.dtype)


def _combined(x: Value, indices: Value, updates: Value, axis: int, function: str) -> Value:
    if type(x) is Tensor:
        return scatter(x, indices, updates, axis, function)
    result, key = x.copy(), (*[slice(None)] * axis, indices)
    if function:
        getattr(np, function).at(result, key, updates)
    else:
        result[key] = updates
    return result


def _assigned_at_known(x: Value, indices: Value, updates: Value) -> Any:
    """Exporters write assignment to a slice with constant indices. Each row can then fetch its
    update, which runs on all threads and fuses with what follows. None for other indices, and where
    few rows change."""
    known = known_array(indices.node) if type(indices) is Tensor else None
    if known is None or has_sizes(x.shape) or 8 * updates.size < x.size or not updates.size:
        return None
    leading, rest = x.shape[: known.shape[-1]], x.shape[known.shape[-1] :]
    targets: Array = _flat(list(map(_checked, _columns(known), leading)), leading).reshape(-1)
    source = np.full(math.prod(leading), -1)
    source[targets] = np.arange(targets.size)
    arriving = gather(updates.reshape((targets.size, *rest)), traced(source))
    rows = x.reshape((source.size, *rest))
    return (
        np.where(on_axis(source >= 0, 0, rows.ndim), arriving, rows)
        .astype(x.dtype)
        .reshape(x.shape)
    )
