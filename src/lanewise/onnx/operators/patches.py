"""Operators that move stretches of an array: Col2Im, CenterCropPad and ReverseSequence."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import least, most
from lanewise.graph.dtypes import INT32, INT64, computed_in, is_float
from lanewise.graph.geometry import Axis, window_axes
from lanewise.onnx.operators.convolution import per_axis
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axes_of, integers
from lanewise.ops.axes import along, on_axis
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.sampling import resample
from lanewise.ops.take import take, take_along_axis


def _covering(axis: Axis) -> tuple[Value, Value, Value]:
    """The blocks that may cover each pixel, `[candidate, pixel]`: the place within the block, the
    block's number, and whether it does."""
    at, step = positions(axis.size, INT32) + axis.before, axis.stride if axis.dilation == 1 else 1
    place = at % step + positions(-(-axis.kernel // step), INT32)[:, None] * step
    start = at - place * axis.dilation
    block = start // axis.stride
    is_block = (start % axis.stride == 0) & (block >= 0) & (place < axis.kernel)
    return place, block, is_block & (block < count_operand(axis.outputs, INT32))


@operator("Col2Im", known="block_shape", sized="image_shape")
def col2im(
    x: Value,
    image_shape: Any,
    block_shape: Any,
    /,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    """Each pixel fetches its terms, so that threads need not share a sum."""
    image, kernel = integers(image_shape), integers(block_shape)
    rank, ends = len(image), per_axis(pads, 0, 2 * len(image), "pads")
    padding = list(zip(ends[:rank], ends[rank:], strict=True))
    axes = window_axes(image, kernel, strides or 1, padding, dilations or 1)
    taps, blocks = math.prod(kernel), math.prod(axis.outputs for axis in axes)
    if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != blocks:
        raise ShapeError(f"expected [batch, channels * {taps}, {blocks}] for the image {image}")
    place: Value = 0
    block: Value = 0
    covers: Value = True
    for i, axis in enumerate(axes):
        own = [
            np.expand_dims(t, [n for n in range(2 * rank) if n % rank != i])
            for t in _covering(axis)
        ]
        place, covers = place * axis.kernel + own[0], covers & own[2]
        block = block * count_operand(axis.outputs, INT32) + own[1]
    sources = np.where(covers, place * count_operand(blocks, INT32) + block, -1)
    sources = sources.reshape(math.prod(sources.shape[:rank]), 1, 1, math.prod(image))
    planes = x.reshape(x.shape[0], x.shape[1] // taps, taps * blocks)
    if is_float(x.dtype):
        y = resample(planes, sources, np.ones_like(x, computed_in(x.dtype), shape=(1,) * 4), 2)
    else:
        terms = take(planes, np.maximum(sources[:, 0, 0], 0), 2)
        y = np.sum(terms * (sources[:, 0, 0] >= 0), 2)
    return y.astype(x.dtype).reshape(*planes.shape[:2], *image)


@operator("CenterCropPad", sized="shape")
def center_crop_pad(x: Value, shape: Any, /, *, axes: Any = None) -> Value:
    chosen, sizes = axes_of(range(x.ndim) if axes is None else axes, x.ndim), integers(shape)
    if len(sizes) != len(chosen) or any(size < 0 for size in sizes):
        raise ShapeError(f"shape is {sizes}; expected {len(chosen)} sizes")
    widths = [(0, 0)] * x.ndim
    for axis, size in zip(chosen, sizes, strict=True):
        kept, lacking = least(size, x.shape[axis]), most(size - x.shape[axis], 0)
        start = (x.shape[axis] - kept) // 2
        x = along(x, axis, slice(start, start + kept))
        widths[axis] = (lacking // 2, lacking - lacking // 2)
    return np.pad(x, widths)


@operator("ReverseSequence")
def reverse_sequence(
    x: Value, sequence_lens: Value, /, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    if x.ndim < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ShapeError("expected the batch and the time on the first two axes")
    if sequence_lens.shape != (x.shape[batch_axis],):
        raise ShapeError(f"expected {x.shape[batch_axis]} lengths")
    lengths, steps = on_axis(sequence_lens.astype(INT64), batch_axis, x.ndim), x.shape[time_axis]
    is_valid = (lengths >= 0) & (lengths <= count_operand(steps, INT64))
    require(is_valid, "sequence_lens holds a length that is negative, or longer than the input")
    time = on_axis(positions(steps), time_axis, x.ndim)
    sources = np.where(is_valid & (time < lengths), lengths - 1 - time, time)
    return take_along_axis(x, sources, time_axis)
