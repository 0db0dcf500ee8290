"""Max and average pooling."""

from __future__ import annotations

import math
from typing import Any

from lanewise.base.errors import DTypeError, ShapeError
from lanewise.graph.dtypes import BOOL, FLOAT32, FLOAT64, computed_in, is_float
from lanewise.graph.geometry import Axis, is_channels_first, per_axis, window_axes
from lanewise.graph.records import (
    AveragePool,
    MaxPool,
)
from lanewise.ops import reduce
from lanewise.ops.public import operation
from lanewise.ops.rules import apply
from lanewise.ops.tensor import Tensor, as_tensor, elementwise
from lanewise.runtime.memory.views import Shape

__all__ = ["avg_pool", "max_pool"]


@operation
def max_pool(
    x: Any,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "channels_last",
) -> Tensor:
    """The greatest element of each window of a 1-D to 3-D image. Padding never wins."""
    x, channels_first = as_tensor(x, "x"), is_channels_first(layout)
    shape, axes = pool_windows(
        x.shape, window, stride, padding, dilation, ceil_mode, channels_first
    )
    if _is_whole_image(axes):
        return as_tensor(reduce.max(x, _spatial_axes(x.ndim, channels_first), True), "x")
    return apply(MaxPool(shape, x.dtype, axes, channels_first), x)


@operation
def avg_pool(
    x: Any,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "channels_last",
    count_padding: bool = True,
) -> Tensor:
    """The mean of each window of a 1-D to 3-D image. That of integers is rounded half to even."""
    x, channels_first = as_tensor(x, "x"), is_channels_first(layout)
    if x.dtype == BOOL:
        raise DTypeError("x has the element type bool; expected floats or integers")
    shape, axes = pool_windows(
        x.shape, window, stride, padding, dilation, ceil_mode, channels_first
    )
    dtype = computed_in(x.dtype)
    if not is_float(dtype):
        # Where sums stay well within 24 bits, even the quotient's ties come out right in f32.
        is_small = math.prod(axis.kernel for axis in axes) << 8 * dtype.itemsize < 1 << 22
        dtype = FLOAT32 if is_small else FLOAT64
    if _is_whole_image(axes):
        mean = reduce.mean(x, _spatial_axes(x.ndim, channels_first), True, dtype=dtype)
    else:
        mean = apply(AveragePool(shape, dtype, axes, channels_first, bool(count_padding)), x)
    return elementwise("astype" if is_float(x.dtype) else "saturating_cast", mean, dtype=x.dtype)


def _spatial_axes(rank: int, channels_first: bool) -> tuple[int, ...]:
    return tuple(range(2, rank) if channels_first else range(1, rank - 1))


def _is_whole_image(axes: tuple[Axis, ...]) -> bool:
    return all(a.kernel == a.span == a.size and a.outputs == 1 and not a.before for a in axes)


def pool_windows(
    shape: Shape,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    channels_first: bool,
) -> tuple[Shape, tuple[Axis, ...]]:
    """The shape of a pool's result, and its geometry."""
    if not 3 <= len(shape) <= 5:
        raise ShapeError(
            f"x has the shape {shape}; expected a batch, channels and 1 to 3 spatial axes"
        )
    image = [shape[axis] for axis in _spatial_axes(len(shape), channels_first)]
    kernel = per_axis(window, "window", len(image))
    stride = kernel if stride is None else stride
    axes = window_axes(
        image, kernel, stride, padding, dilation, ceil_mode=bool(ceil_mode), kernel_name="window"
    )
    outputs = tuple(axis.outputs for axis in axes)
    return (*shape[:2], *outputs) if channels_first else (shape[0], *outputs, shape[-1]), axes
