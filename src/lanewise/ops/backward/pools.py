"""The gradients of max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.backward import AveragePoolBackward, MaxPoolBackward
from lanewise.graph.dtypes import INT64, computed_in
from lanewise.graph.geometry import Axis, is_channels_first, pool_windows
from lanewise.graph.records import MaxPool, Pool
from lanewise.graph.shaping import iota
from lanewise.ops import reduce
from lanewise.ops.checks import floats
from lanewise.ops.counts import count_operand
from lanewise.ops.rules import apply, decomposition
from lanewise.ops.take import scatter, take, take_along_axis
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Shape


def max_pool_backward(dy: Any, x: Any, window: Any, **options: Any) -> Tensor:
    """The gradient of x from that of `max_pool(x, window, **options)`, in f32 or f64."""
    dy, x = floats(dy, "dy"), floats(x, "x")
    axes, first = _geometry(dy, x.shape, window, **options)
    return apply(MaxPoolBackward(x.shape, computed_in(x.dtype), axes, first), dy, x)


def max_pool_indices(x: Any, window: Any, **options: Any) -> Any:
    """For each result of `max_pool`, the int64 number of its pixel in the flattened image."""
    x = as_tensor(x, "x")
    axes, first = _geometry(None, x.shape, window, **options)
    planes = _planes(x, first)
    found = _winners(planes, axes).reshape(*planes.shape[:2], *[axis.outputs for axis in axes])
    return found if first else np.moveaxis(found, 1, -1)


def avg_pool_backward(
    dy: Any, x_shape: Shape, window: Any, *, count_padding: bool = True, **options: Any
) -> Tensor:
    """The gradient of x from that of `avg_pool(x, window, **options)`, in f32 or f64."""
    dy, x_shape = floats(dy, "dy"), tuple(x_shape)
    axes, first = _geometry(dy, x_shape, window, **options)
    dtype = computed_in(dy.dtype)
    return apply(AveragePoolBackward(x_shape, dtype, axes, first, bool(count_padding)), dy)


def pool_gradient(pool: Pool, dy: Tensor, x: Tensor) -> Tensor:
    geometry = x.shape, x.dtype, pool.axes, pool.channels_first, pool.counts_padding
    if isinstance(pool, MaxPool):
        return apply(MaxPoolBackward(*geometry), dy, x)
    return apply(AveragePoolBackward(*geometry), dy)


@decomposition(MaxPoolBackward)
def _max_pool(node: Pool, dy: Any, x: Any) -> Any:
    planes = _planes(x, node.channels_first)
    winners = _winners(planes, node.axes)
    values = _planes(dy, node.channels_first).astype(node.dtype)
    _, is_inside = _taps(node.axes)
    dx = np.zeros_like(planes, node.dtype)
    batch, channels = (Tensor(iota(size, INT64)) for size in planes.shape[:2])
    place = batch[:, None, None], channels[:, None], winners
    np.add.at(dx, place, np.where(np.any(is_inside, -1), values, 0))
    return _image(dx, node)


@decomposition(AveragePoolBackward)
def _avg_pool(node: Pool, dy: Any) -> Any:
    """One axis at a time, as a window's mean is a mean of means."""
    dx: Any = dy.astype(node.dtype)
    for position, axis in enumerate(node.axes, 2 if node.channels_first else 1):
        pixels, is_inside = _taps([axis])
        counted = (
            _pixels(axis) < _number(axis.size + axis.after) if node.counts_padding else is_inside
        )
        count = reduce.sum(counted, -1, True, dtype=node.dtype)
        lines = np.moveaxis(dx, position, -1)
        shares: Any = np.where(is_inside, lines[..., None] / count, 0)
        zeros: Any = np.zeros_like(lines, shape=(*lines.shape[:-1], axis.size))
        dx = scatter(zeros, pixels, shares, lines.ndim - 1, "add")
        dx = np.moveaxis(dx, -1, position)
    return dx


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


def _image(planes: Any, node: Pool) -> Any:
    image = planes.reshape(*planes.shape[:2], *[axis.size for axis in node.axes])
    return image if node.channels_first else np.moveaxis(image, 1, -1)


def _number(value: int) -> Any:
    return count_operand(value, INT64)


def _pixels(axis: Axis) -> Any:
    """For each output and tap, the pixel, which may lie outside the image."""
    outputs, taps = Tensor(iota(axis.outputs, INT64)), Tensor(iota(axis.kernel, INT64))
    return outputs[:, None] * _number(axis.stride) + (taps * axis.dilation - _number(axis.before))


def _taps(axes: Sequence[Axis]) -> tuple[Any, Any]:
    """For each window and tap, the nearest pixel's number, and whether the tap is no padding."""
    numbers: Any = 0
    is_inside: Any = True
    for i, axis in enumerate(axes):
        shape = [1] * (2 * len(axes))
        shape[i], shape[len(axes) + i] = axis.outputs, axis.kernel
        pixels = _pixels(axis).reshape(shape)
        nearest = np.clip(pixels, 0, _number(axis.size - 1))
        numbers = nearest + numbers * _number(axis.size) if i else nearest
        is_inside = (nearest == pixels) & is_inside
    windows = math.prod(axis.outputs for axis in axes)
    return numbers.reshape(windows, -1), is_inside.reshape(windows, -1)


def _winners(planes: Any, axes: Sequence[Axis]) -> Any:
    numbers, is_inside = _taps(axes)
    values = take(planes, numbers, 2)
    lowest = -math.inf if values.dtype.kind not in "iub" else reduce.min(values, -1, True)
    highest = reduce.max(np.where(is_inside, values, lowest), -1, True)
    taps = Tensor(iota(numbers.shape[1], INT64))
    first = reduce.min(np.where(is_inside & (values == highest), taps, len(taps) - 1), -1, True)
    last_nan = reduce.max(np.where(is_inside & (values != values), taps, -1), -1, True)
    winners = np.where(last_nan < 0, first, last_nan)
    return take_along_axis(numbers[None, None], winners, -1)[..., 0]
