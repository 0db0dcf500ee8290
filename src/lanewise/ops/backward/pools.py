"""The gradients of max and average pooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.frozen import dataclass
from lanewise.graph.backward import (
    EnlargeBackward,
    MaxPoolBackward,
    MaxPoolGradient,
    MaxPoolWinners,
    SumPoolBackward,
)
from lanewise.graph.dtypes import INT32, INT64, computed_in
from lanewise.graph.geometry import Axis, is_channels_first, pool_windows, spatial_axes
from lanewise.graph.records import Pool
from lanewise.graph.shaping import iota
from lanewise.ops import reduce
from lanewise.ops.checks import floats
from lanewise.ops.counts import count_operand
from lanewise.ops.rules import BY_DECOMPOSITION, apply, decomposition
from lanewise.ops.separable import AxisFilter, filtered
from lanewise.ops.take import scatter
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array, Shape

# Of the axes for whose average the taps are listed in tables.
_WIDEST_LISTED, _LONGEST_LISTED = 16, 1 << 16


@dataclass(frozen=True)
class _MeanFilter(AxisFilter):
    axis: Axis
    counts_padding: bool

    @property
    def sizes(self) -> tuple[int, int]:
        return self.axis.size, self.axis.outputs

    def taps(self) -> tuple[Array, Array]:
        axis = self.axis
        origins = np.arange(axis.outputs) * axis.stride - axis.before
        pixels = np.arange(axis.kernel)[:, None] * axis.dilation + origins
        is_inside = (pixels >= 0) & (pixels < axis.size)
        counts = np.sum(pixels < axis.size + axis.after if self.counts_padding else is_inside, 0)
        inside_first = np.argsort(~is_inside, 0, kind="stable")
        positions = np.take_along_axis(np.where(is_inside, pixels, -1), inside_first, 0)
        return positions, np.ones(pixels.shape) / np.maximum(counts, 1)


def max_pool_backward(dy: Any, x: Any, window: Any, **options: Any) -> Tensor:
    """The gradient of x from that of `max_pool(x, window, **options)`, in f32 or f64."""
    dy, x = floats(dy, "dy"), floats(x, "x")
    return max_pool_gradient(dy, x, *_geometry(dy, x.shape, window, **options))


def max_pool_indices(x: Any, window: Any, **options: Any) -> Tensor:
    """For each result of `max_pool`, the int64 number of its pixel in the flattened image."""
    x = as_tensor(x, "x")
    return _winners(x, *_geometry(None, x.shape, window, **options)).astype(INT64)


def avg_pool_backward(
    dy: Any, x_shape: Shape, window: Any, *, count_padding: bool = True, **options: Any
) -> Tensor:
    """The gradient of x from that of `avg_pool(x, window, **options)`, in f32 or f64."""
    dy, x_shape = floats(dy, "dy"), tuple(x_shape)
    axes, first = _geometry(dy, x_shape, window, **options)
    return avg_pool_gradient(dy, x_shape, axes, first, bool(count_padding))


def max_pool_gradient(dy: Tensor, x: Tensor, axes: tuple[Axis, ...], first: bool) -> Tensor:
    dtype = computed_in(x.dtype)
    return apply(MaxPoolGradient(x.shape, dtype, axes, first), dy.astype(dtype), x)


@decomposition(MaxPoolGradient)
def _by_winners(node: Pool, dy: Tensor, x: Tensor) -> Tensor:
    record = MaxPoolBackward(node.shape, node.dtype, node.axes, node.channels_first)
    return apply(record, dy, _winners(x, node.axes, node.channels_first))


def avg_pool_gradient(
    dy: Tensor, x_shape: Shape, axes: tuple[Axis, ...], first: bool, counts_padding: bool
) -> Tensor:
    dtype = computed_in(dy.dtype)
    if dy.size and all(a.span <= _WIDEST_LISTED and 0 < a.size <= _LONGEST_LISTED for a in axes):
        filters = [
            (position, _MeanFilter(axis, counts_padding).transposed())
            for position, axis in enumerate(axes, 1 + first)
        ]
        # The last axis is the slow one for planes, so it is filtered while the image is small.
        return filtered(dy, filters[::-1] if axes[-1].stride > 1 else filters)
    counts: Any = 1
    for position, axis in enumerate(axes):
        pixels = _pixels(axis)
        if counts_padding:
            is_counted = pixels < _number(axis.size + axis.after)
        else:
            is_counted = (pixels >= 0) & (pixels < _number(axis.size))
        later = (1,) * (len(axes) - position - first)
        counts = counts * reduce.sum(is_counted, -1, dtype=dtype).reshape(axis.outputs, *later)
    return apply(SumPoolBackward(x_shape, dtype, axes, first), dy.astype(dtype) / counts)


def enlarge_gradient(dy: Tensor, x_shape: Shape, factors: tuple[int, ...]) -> Any:
    first = factors[-1] > 1
    if not 3 <= dy.ndim <= 5 or factors[0] > 1 or (first and factors[1] > 1):
        return BY_DECOMPOSITION
    axes = [
        Axis(dy.shape[i], factors[i], factors[i], outputs=x_shape[i])
        for i in spatial_axes(dy.ndim, first)
    ]
    return apply(EnlargeBackward(x_shape, dy.dtype, tuple(axes), first), dy)


@decomposition(EnlargeBackward)
def _window_sums(node: Pool, dy: Any) -> Any:
    for position, axis in enumerate(node.axes, 1 + node.channels_first):
        before, after = dy.shape[:position], dy.shape[position + 1 :]
        dy = reduce.sum(dy.reshape(*before, axis.outputs, axis.kernel, *after), position + 1)
    return dy


def _winners(x: Tensor, axes: tuple[Axis, ...], first: bool) -> Tensor:
    outputs = [axis.outputs for axis in axes]
    shape = (*x.shape[:2], *outputs) if first else (x.shape[0], *outputs, x.shape[-1])
    dtype = INT32 if math.prod(axis.size for axis in axes) < 1 << 31 else INT64
    x = x.astype(INT32) if x.dtype.kind in "biu" and x.itemsize < 4 else x
    return apply(MaxPoolWinners(shape, dtype, axes, first), x)


@decomposition(MaxPoolBackward)
def _max_pool(node: Pool, dy: Any, winners: Any) -> Any:
    """For second derivatives."""
    values, winners = _planes(dy, node.channels_first), _planes(winners, node.channels_first)
    pixels = math.prod(axis.size for axis in node.axes)
    dx = np.zeros_like(values, shape=(*values.shape[:2], pixels))
    batch, channels = (Tensor(iota(size, INT64)) for size in values.shape[:2])
    place = batch[:, None, None], channels[:, None], winners
    np.add.at(dx, place, np.where(winners < 0, 0, values))
    image = dx.reshape(*dx.shape[:2], *[axis.size for axis in node.axes])
    return image if node.channels_first else np.moveaxis(image, 1, -1)


@decomposition(SumPoolBackward)
def _sum_pool(node: Pool, dy: Any) -> Any:
    """For second derivatives. One axis at a time, as a window's sum is a sum of sums."""
    for position, axis in enumerate(node.axes, 2 if node.channels_first else 1):
        pixels, lines = _pixels(axis), np.moveaxis(dy, position, -1)
        nearest = np.clip(pixels, 0, _number(axis.size - 1))
        shares: Any = np.where(nearest == pixels, lines[..., None], 0)
        zeros: Any = np.zeros_like(lines, shape=(*lines.shape[:-1], axis.size))
        dy = scatter(zeros, nearest, shares, lines.ndim - 1, "add")
        dy = np.moveaxis(dy, -1, position)
    return dy


def _geometry(
    dy: Tensor | None,
    x_shape: Shape,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "channels_last",
) -> tuple[tuple[Axis, ...], bool]:
    first = is_channels_first(layout)
    shape, axes = pool_windows(x_shape, window, stride, padding, dilation, ceil_mode, first)
    if dy is not None and dy.shape != shape:
        raise ShapeError(f"dy has the shape {dy.shape}; expected the pool's result's, {shape}")
    return axes, first


def _planes(x: Any, channels_first: bool) -> Any:
    """`[batch, channels, pixels]`."""
    x = x if channels_first else np.moveaxis(x, -1, 1)
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _number(value: int) -> Any:
    return count_operand(value, INT64)


def _pixels(axis: Axis) -> Any:
    """For each output and tap, the pixel, which may lie outside the image."""
    outputs, taps = Tensor(iota(axis.outputs, INT64)), Tensor(iota(axis.kernel, INT64))
    return outputs[:, None] * _number(axis.stride) + (taps * axis.dilation - _number(axis.before))
