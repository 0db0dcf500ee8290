"""Gathers and one-hot vectors."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import is_size
from lanewise.graph.dtypes import INT64
from lanewise.graph.known import known_array
from lanewise.onnx.limits import check_size
from lanewise.onnx.operators.table import operator
from lanewise.onnx.size_arrays import pinned, whole_value
from lanewise.onnx.values import Value, axis_of, cast_to, unbroadcast
from lanewise.ops.axes import along, on_axis
from lanewise.ops.creation import positions
from lanewise.ops.take import take
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Array


@operator("Gather", folds=True)
def gather(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    if type(x) is not Tensor:
        return x.take(indices, axis)
    known = known_array(indices.node)
    view = None if known is None else _as_view(x, known, axis)
    return take(x, indices, axis) if view is None else view


def _as_view(x: Tensor, indices: Array, axis: int) -> Value:
    """Evenly spaced indices, such as a token's positions, are a slice. None if they are not."""
    distinct = unbroadcast(indices)
    size, flat = x.shape[axis], distinct.reshape(-1).tolist()
    if not flat or min(flat) < -size or max(flat) >= size:
        return None
    flat = [index + size if index < 0 else index for index in flat]
    step = flat[1] - flat[0] if len(flat) > 1 else 1
    if step <= 0 or any(b - a != step for a, b in pairwise(flat)):
        return None
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    picked = along(x, axis, slice(flat[0], flat[-1] + 1, step))
    return np.broadcast_to(
        picked.reshape(before + distinct.shape + after), before + indices.shape + after
    )


def _counting(size: int) -> Value:
    return positions(size) if is_size(size) else np.arange(size)


@operator("GatherElements", folds=True)
def gather_elements(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    if indices.ndim != x.ndim:
        raise ShapeError(f"indices has the shape {indices.shape}; expected {x.ndim} axes")
    axis = axis_of(axis, x.ndim)
    if any(indices.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis):
        raise ShapeError(
            f"indices has the shape {indices.shape}; expected one that lies within {x.shape} on "
            f"all axes but {axis}"
        )
    part = tuple([slice(None if i == axis else size) for i, size in enumerate(indices.shape)])
    return np.take_along_axis(x[part], indices, axis)


@operator("GatherND", folds=True)
def gather_nd(x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    batch = [on_axis(_counting(indices.shape[i]), i, indices.ndim - 1) for i in range(batch_dims)]
    columns = batch + [indices[..., i] for i in range(indices.shape[-1])]
    if not columns:
        return np.broadcast_to(x, indices.shape[:-1] + x.shape)
    return x[(*columns, ...)]


@operator("OneHot", sized="depth", folds=True)
def one_hot(indices: Value, depth: Array, values: Value, /, *, axis: int = -1) -> Value:
    whole, axis = whole_value(depth), axis_of(axis, indices.ndim + 1)
    count = int(pinned(depth).item()) if whole is None else whole
    check_size([*indices.shape, count])
    index = np.expand_dims(cast_to(indices, INT64), axis)
    is_hot = np.where(index < 0, index + count, index) == on_axis(
        _counting(count), axis, index.ndim
    )
    return np.where(is_hot, values[1], values[0])
