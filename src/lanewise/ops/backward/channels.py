"""Batch norm in training, and the gradients of the norms that have a scale for each channel.

They are sums over pixels, some work on small arrays, and one pass over the image.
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
from lanewise.ops.derivatives import zero_kept
from lanewise.ops.moments import guessed_mean, sums
from lanewise.ops.tensor import Tensor


def moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """The mean and the biased variance over `axes`, which are kept, in f32 or f64."""
    x, axes = _wide(x, "x"), tuple(axes)
    mean = reduce.mean(x, axes, True)
    return mean, reduce.mean(np.square(x - mean), axes, True)


def channel_moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """As `moments`, for an image that may outgrow the caches: it is read little more than once."""
    x, count = _wide(x, "x"), math.prod(x.shape[axis] for axis in axes)
    guess = guessed_mean(x, axes)
    error, squares = (divided_by_count(each, count) for each in _sums(x - guess, x, guess, axes))
    return guess + error, np.maximum(squares - error * error, 0)


def batch_norm_training(
    x: Any, scale: Any = None, shift: Any = None, eps: Any = 1e-5, *, axis: int = 1
) -> tuple[Any, Any, Any]:
    """The result in x's type, and each channel's mean and biased variance in f32 or f64."""
    x = floats(x, "x")
    axis = checked_axis(x, axis)
    mean, variance = channel_moments(x, _others(x, axis))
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
    x, dy = floats(x, "x"), floats(dy, "dy")
    axis = checked_axis(x, axis)
    axes, kept = _others(x, axis), [n if i == axis else 1 for i, n in enumerate(x.shape)]
    mean, rstd = (_like(each, x).reshape(kept) for each in (mean, rstd))
    (total, along), x, dy = _sums(dy, x, mean, axes), _like(x, x), _like(dy, x)
    if training:
        count = math.prod(x.shape[i] for i in axes)
        slope = divided_by_count(along, count) * (rstd * rstd)
        dy = dy - divided_by_count(total, count) - (x - mean) * slope
    return dy * _scaled(rstd, scale, kept), (along * rstd).reshape(-1), total.reshape(-1)


def group_norm_backward(
    dy: Any, x: Any, scale: Any, mean: Any, rstd: Any, *, keeps_zeros: bool = False
) -> tuple[Any, Any, Any]:
    """The gradients of `x[N, C, ...]`, the scale and the shift, in f32 or f64. The statistics
    have the shape `[N, groups]`. With `keeps_zeros`, a group whose dy is all 0 adds no NaN."""
    x, dy = floats(x, "x"), floats(dy, "dy")
    mean, rstd = _like(mean, x), _like(rstd, x)
    (batch, channels, *image), groups = x.shape, mean.shape[1]
    grouped, kept = (batch, groups, channels // groups), (batch, channels, *[1] * len(image))

    def spread(values: Any) -> Any:
        return np.broadcast_to(values.reshape(batch, groups, 1), grouped).reshape(kept)

    def group_mean(totals: Any) -> Any:
        total = reduce.sum(_scaled(totals, scale, kept[1:]).reshape(grouped), 2)
        return spread(divided_by_count(total, grouped[2] * math.prod(image)))

    mean, rstd = spread(mean), spread(rstd)
    total, along = _sums(dy, x, mean, tuple(range(2, x.ndim)))
    slope, offset = group_mean(along) * (rstd * rstd * rstd), group_mean(total) * rstd
    dx = _like(dy, x) * _scaled(rstd, scale, kept[1:]) - offset - (_like(x, x) - mean) * slope
    along = along * rstd
    if keeps_zeros:
        sizes = reduce.sum(
            abs(np.broadcast_to(_like(dy, x), x.shape)), tuple(range(2, x.ndim)), True
        )
        dx = zero_kept(spread(reduce.sum(sizes.reshape(grouped), 2)), dx)
        along = zero_kept(sizes, along)
    return dx, reduce.sum(along, 0).reshape(-1), reduce.sum(total, 0).reshape(-1)


def _sums(weights: Any, x: Any, centre: Any, axes: Sequence[int]) -> tuple[Any, ...]:
    weights = np.broadcast_to(_like(weights, x), x.shape)
    return sums([weights, weights * (_like(x, x) - centre)], axes)


def _others(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(i for i in range(x.ndim) if i != axis)


def _scaled(values: Any, scale: Any, shape: Sequence[int]) -> Any:
    return values if scale is None else values * _wide(scale, "scale").reshape(shape)


def _like(value: Any, x: Tensor) -> Any:
    return floats(value, "an operand").astype(computed_in(x.dtype))


def _wide(value: Any, name: str) -> Any:
    x = floats(value, name)
    return x.astype(computed_in(x.dtype))
