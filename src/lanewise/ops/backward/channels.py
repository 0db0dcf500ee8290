"""Batch norm in training, and the gradients of the norms that have a scale for each channel.

They are sums over pixels, some work on small arrays, and one pass over the image. The sums take
`mean - x` and that pass `x - mean`, since a difference that both read would be stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.dtypes import computed_in
from lanewise.ops import reduce
from lanewise.ops.checks import checked_axis, floats
from lanewise.ops.counts import divided_by_count
from lanewise.ops.tensor import Tensor


def moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """The mean and the biased variance over `axes`, which are kept, in f32 or f64."""
    x, axes = _wide(x, "x"), tuple(axes)
    mean = reduce.mean(x, axes, True)
    return mean, reduce.mean(np.square(mean - x), axes, True)


def batch_norm_training(
    x: Any, scale: Any = None, shift: Any = None, eps: Any = 1e-5, *, axis: int = 1
) -> tuple[Any, Any, Any]:
    """The result in x's type, and each channel's mean and biased variance in f32 or f64."""
    x = floats(x, "x")
    axis = checked_axis(x, axis)
    mean, variance = moments(x, _others(x, axis))
    factor = _scaled(1 / np.sqrt(variance + eps), scale, mean.shape)
    y = (_wide(x, "x") - mean) * factor
    if shift is not None:
        y = y + _wide(shift, "shift").reshape(mean.shape)
    return y.astype(x.dtype), mean.reshape(-1), variance.reshape(-1)


def batch_norm_backward(
    dy: Any, x: Any, scale: Any, mean: Any, rstd: Any, *, axis: int = 1, training: bool = True
) -> tuple[Any, Any, Any]:
    """The gradients of x, the scale and the shift, in f32 or f64. `rstd` is the reciprocal
    standard deviation. Unless `training`, the statistics do not depend on x."""
    x, dy = _wide(x, "x"), _wide(dy, "dy")
    axis = checked_axis(x, axis)
    axes, kept = _others(x, axis), [n if i == axis else 1 for i, n in enumerate(x.shape)]
    mean, rstd = _wide(mean, "mean").reshape(kept), _wide(rstd, "rstd").reshape(kept)
    total, along = _sums(dy, x, mean, axes)
    if training:
        count = math.prod(x.shape[i] for i in axes)
        slope = divided_by_count(along, count) * (rstd * rstd)
        dy = dy - divided_by_count(total, count) - (x - mean) * slope
    return dy * _scaled(rstd, scale, kept), (along * rstd).reshape(-1), total.reshape(-1)


def group_norm_backward(dy: Any, x: Any, scale: Any, mean: Any, rstd: Any) -> tuple[Any, Any, Any]:
    """The gradients of `x[N, C, ...]`, the scale and the shift, in f32 or f64. The statistics
    have the shape `[N, groups]`."""
    x, dy, mean, rstd = _wide(x, "x"), _wide(dy, "dy"), _wide(mean, "mean"), _wide(rstd, "rstd")
    (batch, channels, *image), groups = x.shape, mean.shape[1]
    grouped, kept = (batch, groups, channels // groups), (batch, channels, *[1] * len(image))

    def spread(values: Any) -> Any:
        return np.broadcast_to(values.reshape(batch, groups, 1), grouped).reshape(kept)

    def group_mean(sums: Any) -> Any:
        total = reduce.sum(_scaled(sums, scale, kept[1:]).reshape(grouped), 2)
        return spread(divided_by_count(total, grouped[2] * math.prod(image)))

    mean, rstd = spread(mean), spread(rstd)
    total, along = _sums(dy, x, mean, tuple(range(2, x.ndim)))
    slope, offset = group_mean(along) * (rstd * rstd * rstd), group_mean(total) * rstd
    dx = dy * _scaled(rstd, scale, kept[1:]) - offset - (x - mean) * slope
    return dx, reduce.sum(along * rstd, 0).reshape(-1), reduce.sum(total, 0).reshape(-1)


def _sums(dy: Any, x: Any, mean: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    return reduce.sum(dy, axes, True), -reduce.sum(dy * (mean - x), axes, True)


def _others(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(i for i in range(x.ndim) if i != axis)


def _scaled(values: Any, scale: Any, shape: Sequence[int]) -> Any:
    return values if scale is None else values * _wide(scale, "scale").reshape(shape)


def _wide(value: Any, name: str) -> Any:
    x = floats(value, name)
    return x.astype(computed_in(x.dtype))
