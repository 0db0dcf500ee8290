"""Operators that make, measure and rearrange arrays."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.integers import ceil_div
from lanewise.graph.dtypes import INT64, is_float
from lanewise.graph.shaping import broadcast_shapes
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.limits import check_size
from lanewise.onnx.operators.table import operator
from lanewise.onnx.size_arrays import SizeArray, pinned, size_array, whole_value
from lanewise.onnx.values import Value, axes_of, axis_of, filled, integers, one_of
from lanewise.ops.axes import along
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.runtime.memory.views import Array


@operator("Constant", folds=True)
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Any = None,
    value_int: int | None = None,
    value_ints: Any = None,
    sparse_value: Array | None = None,
) -> Array:
    floats = value_floats if value_float is None else value_float
    whole = value_ints if value_int is None else value_int
    value = sparse_value if value is None else value
    if type(value) is np.ndarray:
        return value
    if floats is None and whole is None:
        raise ArgumentError("it has no value; expected a tensor or numbers")
    return np.array(floats, np.float32) if whole is None else np.array(whole, np.int64)


@operator("ConstantOfShape", sized="shape", folds=True)
def constant_of_shape(shape: Array, /, *, value: Array | None = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    return filled(fill, fill.dtype, tuple(integers(shape)))


@operator("Range", sized="start limit delta", folds=True)
def range_(start: Value, limit: Value, delta: Value, /, *, stash_type: int = 1) -> Value:
    if any(type(each) is SizeArray for each in (start, limit, delta)):
        whole = [whole_value(each) for each in (start, limit, delta)]
        if all(each is not None for each in whole):
            first, end, step = whole[0], whole[1], int(whole[2])
            count = max(
                ceil_div(end - first, step) if step > 0 else ceil_div(first - end, -step), 0
            )
            steps = positions(count) if step == 1 else positions(count) * step
            return (steps if first == 0 else steps + count_operand(first, INT64)).astype(
                start.dtype
            )
    first, end, step = (pinned(each).item() for each in (start, limit, delta))
    check_size([max(math.ceil((end - first) / step), 0)])
    if not is_float(start.dtype):
        # NumPy would count the elements in f64.
        return np.arange(len(range(first, end, step)), dtype=start.dtype) * step + first
    return (first + np.arange(max(math.ceil((end - first) / step), 0)) * step).astype(start.dtype)


@operator("EyeLike", shape_only="x", folds=True)
def eye_like(x: Value, /, *, dtype: int = 0, k: int = 0) -> Array:
    check_size(x.shape)
    rows, columns = x.shape
    return np.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@operator("Identity", folds=True)
def identity(x: Value, /) -> Value:
    return x


@operator("Shape", shape_only="x", folds=True)
def shape_of(x: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    return size_array(x.shape[start:end], (len(x.shape[start:end]),))


@operator("Size", shape_only="x", folds=True)
def size_of(x: Value, /) -> Value:
    return size_array([math.prod(x.shape)], ())


@operator("Reshape", sized="shape", folds=True)
def reshape(x: Value, /, shape: Any, *, allowzero: int = 0) -> Value:
    sizes = integers(shape)
    if not allowzero and 0 in sizes:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(tuple(sizes))


@operator("Flatten", folds=True)
def flatten(x: Value, /, *, axis: int = 1) -> Value:
    cut = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@operator("Squeeze", known="axes", folds=True)
def squeeze(x: Value, /, axes: Any = None) -> Value:
    return np.squeeze(x, None if axes is None else axes_of(axes, x.ndim))


@operator("Unsqueeze", known="axes", folds=True)
def unsqueeze(x: Value, /, axes: Any) -> Value:
    added, shape = integers(axes), list(x.shape)
    for axis in sorted(axes_of(added, x.ndim + len(added))):
        shape.insert(axis, 1)
    return x.reshape(tuple(shape))


@operator("Transpose", folds=True)
def transpose(x: Value, /, *, perm: Any = None) -> Value:
    return x.transpose(perm)


@operator("Expand", sized="shape", folds=True)
def expand(x: Value, shape: Array, /) -> Value:
    return np.broadcast_to(x, broadcast_shapes(x.shape, tuple(integers(shape))))


@operator("Tile", sized="repeats", folds=True)
def tile(x: Value, repeats: Array, /) -> Value:
    check_size([*x.shape, *integers(repeats)], "the repeated input")
    return np.tile(x, integers(repeats))


@operator("Concat", folds=True, since=4)
def concatenate(first: Value, /, *others: Value, axis: int) -> Value:
    # PyTorch lets an empty vector stand beside arrays of any rank, and its exporter keeps it.
    parts = [part for part in (first, *others) if part.shape != (0,)]
    return np.concatenate(parts or [first], axis)


@operator("Split", sized="split", folds=True)
def split_(
    x: Value, /, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: list[str]
) -> tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if split is None:
        most = -(-size // len(outputs))
        split = [min(most, max(size - part * most, 0)) for part in range(len(outputs))]
    return tuple(cut_into(x, integers(split), axis))


def cut_into(x: Value, lengths: list[int], axis: int) -> list[Value]:
    if sum(lengths) != x.shape[axis] or any(length < 0 for length in lengths):
        raise ShapeError(f"split is {lengths}; expected lengths that add up to {x.shape[axis]}")
    cuts = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [along(x, axis, slice(*ends)) for ends in cuts]


@operator("Slice", sized="starts ends", known="axes steps", folds=True)
def slice_(x: Value, /, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    starts = integers(starts)
    axes = axes_of(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, integers(ends), steps, strict=True):
        # Going backwards from before the first element, ONNX starts at it; Python takes nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*index, ...)]


@operator("Pad", sized="pads", known="axes", folds=True, since=2)
def pad(
    x: Value, /, pads: Any, value: Value = None, axes: Any = None, *, mode: str = "constant"
) -> Value:
    fill = np.array(value).astype(x.dtype) if type(value) is float else value
    one_of(mode, "mode", "constant", "reflect", "edge", "wrap")
    amounts, axes = integers(pads), axes_of(range(x.ndim) if axes is None else axes, x.ndim)
    fills = (
        {}
        if mode != "constant" or fill is None or not fill.size
        else {"constant_values": fill.reshape(())}
    )
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        size = x.shape[axis] + before + after
        if size < 0:
            raise ShapeError(f"pads is {amounts}; expected it to leave a size of at least 0")
        # Negative amounts crop, and may reach into the other end's padding.
        x = along(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
        before = min(max(before, 0), size)
        widths = [(0, 0)] * x.ndim
        widths[axis] = before, size - before - x.shape[axis]
        check_size([*x.shape[:axis], size, *x.shape[axis + 1 :]])
        x = np.pad(x, widths, mode, **fills)  # type: ignore[call-overload]
    return x


@operator("Trilu", folds=True)
def triangle(x: Value, k: Value = None, /, *, upper: int = 1) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"the input has the shape {x.shape}; expected at least two axes")
    diagonal = 0 if k is None else np.clip(k.reshape(()), -x.shape[-2], x.shape[-1])
    return (np.triu if upper else np.tril)(x, diagonal)


@operator("DepthToSpace", folds=True)
def depth_to_space(x: Value, /, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), block = x.shape, blocksize
    depth = channels // block**2
    if one_of(mode, "mode", "DCR", "CRD") == "DCR":
        blocks = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * block, width * block)


@operator("SpaceToDepth", folds=True)
def space_to_depth(x: Value, /, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), block = x.shape, blocksize
    blocks = x.reshape(batch, channels, height // block, block, width // block, block)
    is_depth_last = one_of(mode, "mode", "DCR", "CRD") == "DCR"
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if is_depth_last else (0, 1, 3, 5, 2, 4))
    return moved.reshape(batch, channels * block**2, height // block, width // block)
