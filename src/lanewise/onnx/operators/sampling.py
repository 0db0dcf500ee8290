"""Operators that read an image at places which are data: grids, regions and offsets."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from lanewise.graph.geometry import whole_number, window_axes
from lanewise.graph.nodes import DType
from lanewise.onnx.operators.convolution import margins, spans_of, with_bias
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, integers, one_of
from lanewise.ops.axes import on_axis
from lanewise.ops.checks import require
from lanewise.ops.control import fori_loop
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.sampling import (
    Taps,
    joined,
    leading,
    linear_taps,
    resample,
    sampled_at_grid,
)
from lanewise.ops.widening import widened

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # their names before opset 20
_MOST_SAMPLES = 1 << 24  # in one bin of a region
_SAMPLES_AT_ONCE = 16


def _real_type(*values: Value) -> DType:
    return FLOAT64 if any(each.dtype == FLOAT64 for each in values) else FLOAT32


def _counting(size: int, dtype: DType) -> Value:
    return positions(size, INT32).astype(dtype)


@operator("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    /,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = one_of(_MODES.get(mode, mode), "mode", "nearest", "linear", "cubic")
    one_of(padding_mode, "padding_mode", "zeros", "border", "reflection")
    image, goal = x.shape[2:], grid.shape[1:-1]
    if not image or grid.shape != (x.shape[0], *goal, len(image)) or len(goal) != len(image):
        raise ShapeError(f"grid has the shape {grid.shape}; expected points for each image of X")
    return sampled_at_grid(x, grid, mode, padding_mode, bool(align_corners))


@operator("AffineGrid", sized="size")
def affine_grid(theta: Value, size: Any, /, *, align_corners: int = 0) -> Value:
    batch, _, *image = integers(size)
    rank, matrix = len(image), widened(theta)
    if theta.shape != (batch, rank, rank + 1) or any(n < 0 for n in image):
        raise ShapeError(f"size is {integers(size)}; expected sizes, and a matrix for each image")
    # Each coordinate is a plane of its own, so that vectors run along the image's rows.
    matrix = matrix.transpose(1, 2, 0).reshape(rank, rank + 1, batch, *[1] * rank)
    planes = matrix[:, rank]
    for i, count in enumerate(image):
        at, n = _counting(count, matrix.dtype), count_operand(count, matrix.dtype)
        at = (2 * at + 1 - n) / np.maximum(n - 1, 1) if align_corners else (2 * at + 1) / n - 1
        planes = planes + matrix[:, rank - 1 - i] * on_axis(at, i, rank)
    return np.stack([plane.astype(theta.dtype) for plane in planes], -1)


def _over_regions(
    x: Value,
    batch: Value,
    counts: Sequence[Value],
    fixed: int,
    taps_of: Callable[[int, Value], Taps],
    fold: str,
) -> Value:
    """Folds a grid of samples in each bin, into `[region, channel, row, column]`.

    The grid has `counts` rows and columns, which are data unless `fixed` is their product.
    `taps_of(axis, sample)` gives the taps of the samples with these numbers along an axis.
    """
    images, channels, *image = x.shape
    require((batch >= 0) & (batch < images), "a region's batch index is out of range")
    total, pixels = counts[0] * counts[1], math.prod(image)
    require(
        total <= _MOST_SAMPLES, f"a region is not finite, or has over {_MOST_SAMPLES:,} samples"
    )
    origin = batch.astype(INT32).reshape(-1, 1, 1, 1) * count_operand(pixels, INT32)
    planes = x.transpose(1, 0, 2, 3).reshape(1, channels, 1, images * pixels)

    def folded(first: Any, count: int) -> Value:
        sample = leading(count, total) + first
        row = np.floor(sample / counts[1])
        axes = [taps_of(0, row), taps_of(1, sample - row * counts[1])]
        places, weights = joined(axes, image)
        places = np.where((sample < total) & (places >= 0), places + origin, -1)
        shape = (len(places) * count, *places.shape[2:])
        weights = np.broadcast_to(weights, places.shape)
        return resample(planes, places.reshape(shape), weights.reshape(shape), 3, fold)

    if 0 < fixed <= _SAMPLES_AT_ONCE:
        return folded(0, fixed)
    combine = np.add if fold == "sum" else np.maximum

    def more(i: Value, y: Value) -> Value:
        return combine(y, folded((i * _SAMPLES_AT_ONCE).astype(total.dtype), _SAMPLES_AT_ONCE))

    greatest = np.max(np.where(total <= _MOST_SAMPLES, total, 0), initial=0)
    rounds = np.ceil(greatest / _SAMPLES_AT_ONCE).astype(INT64)
    return fori_loop(1, rounds, more, folded(0, _SAMPLES_AT_ONCE))


def _boxes(x: Value, rois: Value, columns: int) -> list[Value]:
    """Each column of `rois`, shaped to broadcast to the result."""
    if x.ndim != 4 or rois.ndim != 2 or rois.shape[1] != columns:
        raise ShapeError(f"expected images with 4 axes, and {columns} numbers for each region")
    return [rois[:, i, None, None, None].astype(_real_type(x)) for i in range(columns)]


def _bins(shape: Sequence[int], dtype: DType) -> list[Value]:
    sizes = [whole_number(size, "the output's size", 1) for size in shape]
    return [_counting(sizes[0], dtype)[:, None], _counting(sizes[1], dtype)]


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    /,
    *,
    coordinate_transformation_mode: Any = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    default = "half_pixel" if opset >= 16 else "output_half_pixel"
    coordinates = coordinate_transformation_mode or default
    is_half = one_of(coordinates, "the transformation", "half_pixel", "output_half_pixel")[0] == "h"
    left, top, right, bottom = (v * spatial_scale - 0.5 * is_half for v in _boxes(x, rois, 4))
    if batch_indices.shape != rois.shape[:1]:
        raise ShapeError(f"batch_indices has the shape {batch_indices.shape}; expected one each")
    starts, extents = (top, left), (bottom - top, right - left)
    shape, ratio = (output_height, output_width), whole_number(sampling_ratio, "sampling_ratio", 0)
    bins = _bins(shape, top.dtype)
    steps = [(e if is_half else np.maximum(e, 1)) / n for e, n in zip(extents, shape, strict=True)]
    counts = [np.full_like(s, ratio) if ratio else np.maximum(np.ceil(s), 0) for s in steps]
    is_mean = one_of(mode, "mode", "avg", "max") == "avg"

    def taps_of(axis: int, sample: Value) -> Taps:
        step, size = steps[axis], count_operand(x.shape[2 + axis], top.dtype)
        at = starts[axis] + bins[axis] * step + (sample + 0.5) * step / counts[axis]
        places, weights = linear_taps(np.clip(at, 0, size - 1))
        places, is_near = np.minimum(places, size - 1), (at >= -1) & (at <= size)
        # A sample off the image counts as 0, which a sum may skip.
        return np.where(is_near, places, -1 if is_mean else 0), np.where(is_near, weights, 0)

    y = _over_regions(x, batch_indices, counts, ratio**2, taps_of, "sum" if is_mean else "max")
    total = counts[0] * counts[1]
    return (y / np.maximum(total, 1) if is_mean else np.where(total > 0, y, 0)).astype(x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, /, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    batch, *corners = _boxes(x, rois, 5)
    scaled = [corner * spatial_scale for corner in corners]
    left, top, right, bottom = (np.trunc(v + np.copysign(0.5, v)) for v in scaled)
    ranges = []  # the first pixel of each bin, and how many it has
    for axis, (low, high) in enumerate([(top, bottom), (left, right)]):
        bins, size = (
            _bins(pooled_shape, top.dtype)[axis],
            count_operand(x.shape[2 + axis], top.dtype),
        )
        step = np.maximum(high - low + 1, 1) / pooled_shape[axis]
        first = np.clip(np.floor(bins * step) + low, 0, size)
        ranges.append((first, np.clip(np.ceil((bins + 1) * step) + low, 0, size) - first))

    def taps_of(axis: int, sample: Value) -> Taps:
        places = (ranges[axis][0] + sample)[None]
        return places, np.ones_like(places, shape=(1,) * places.ndim)

    counts = [count for _, count in ranges]
    y = _over_regions(x, batch, counts, 0, taps_of, "max")
    return np.where(counts[0] * counts[1] > 0, y, 0).astype(x.dtype)


@operator("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value = None,
    mask: Value = None,
    /,
    *,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    """Samples the patches, and multiplies the weights by them."""
    (batch, channels, *image), kernel, real = x.shape, w.shape[2:], _real_type(x)
    padding = margins(x, spans_of(kernel, dilations), strides, pads, "NOTSET")
    axes = window_axes(image, kernel, strides or 1, padding, dilations or 1)
    goal, taps, rank = [axis.outputs for axis in axes], math.prod(kernel), len(image)
    if channels != w.shape[1] * group or len(w) % group or channels % offset_group:
        raise ShapeError(f"expected channels in {group} groups, and in {offset_group} for offsets")
    for name, given, count in (("offset", offset, rank), ("mask", mask, 1)):
        wanted = (batch, offset_group * taps * count, *goal)
        if given is not None and given.shape != wanted:
            raise ShapeError(f"{name} has the shape {given.shape}; expected {wanted}")
    shifts = offset.astype(real).reshape(batch, offset_group, taps, rank, *goal)
    flat = (batch, offset_group, 1, taps * math.prod(goal))
    along_axes = []
    for i, axis in enumerate(axes):
        own = on_axis(_counting(axis.kernel, real) * axis.dilation - axis.before, i, 2 * rank)
        at = own + on_axis(_counting(axis.outputs, real) * axis.stride, i, rank)
        at = at + shifts[:, :, :, i].reshape(batch, offset_group, *kernel, *goal)
        along_axes.append(linear_taps(at.reshape(flat)))
    places, weights = joined(along_axes, image)
    weights = weights if mask is None else weights * mask.astype(real).reshape(flat)
    planes = x.reshape(batch, offset_group, channels // offset_group, math.prod(image))
    depth = w.shape[1] * taps
    patches = resample(planes, places, weights, 3).reshape(batch, group, depth, math.prod(goal))
    y = w.astype(real).reshape(group, len(w) // group, depth) @ patches
    return with_bias(y.reshape(batch, len(w), *goal), bias).astype(x.dtype)
