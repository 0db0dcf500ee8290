"""Softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import computed_in
from lanewise.graph.geometry import is_channels_first, whole_number
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.records import (
    LayerNorm,
    LogSoftmax,
    Normalize,
    RmsNorm,
    Softmax,
)
from lanewise.graph.shaping import checked_axes
from lanewise.ops import reduce
from lanewise.ops.checks import check_broadcast, checked_axis, floats, scalar
from lanewise.ops.expressions import typed
from lanewise.ops.operands import to_operand
from lanewise.ops.public import operation
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.tensor import Tensor, elementwise

__all__ = ["group_norm", "layer_norm", "log_softmax", "rms_norm", "softmax"]


@operation
def softmax(x: Any, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    x = floats(x, "x")
    return apply(Softmax(x.shape, computed_in(x.dtype), checked_axis(x, axis)), x).astype(x.dtype)


@decomposition(Softmax)
def _softmax(softmax: Softmax, x: Tensor) -> Any:
    weights = np.exp(_below_highest(x, softmax.axis))
    return weights / reduce.sum(weights, softmax.axis, True)


@gradient(Softmax)
def _softmax_gradient(softmax: Softmax, g: Tensor, y: Tensor, x: Tensor) -> Any:
    return [y * (g - reduce.sum(g * y, softmax.axis, True))]


@operation
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`, without overflow."""
    x = floats(x, "x")
    node = LogSoftmax(x.shape, computed_in(x.dtype), checked_axis(x, axis))
    return apply(node, x).astype(x.dtype)


@decomposition(LogSoftmax)
def _log_softmax(softmax: LogSoftmax, x: Tensor) -> Any:
    """The highest elements' ones are summed apart, so that the others are not lost beside them."""
    gaps, axis = _below_highest(x, softmax.axis), softmax.axis
    others = reduce.sum(np.where(gaps == 0, 0, np.exp(gaps)), axis, True)
    ones = reduce.sum(gaps == 0, axis, True, dtype=gaps.dtype)
    return gaps - np.log1p(others + (ones - 1))


@gradient(LogSoftmax)
def _log_softmax_gradient(softmax: LogSoftmax, g: Tensor, y: Tensor, x: Tensor) -> Any:
    return [g - np.exp(y) * reduce.sum(g, softmax.axis, True)]


@operation
def layer_norm(x: Any, scale: Any = None, shift: Any = None, eps: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + shift`, over the last axis."""
    return _normalized(LayerNorm, floats(x, "x"), scale, shift, eps)


@decomposition(LayerNorm)
def _layer_norm(norm: LayerNorm, x: Tensor, epsilon: Tensor) -> Any:
    """The second mean takes off the rounding error of the first."""
    rough = x.astype(norm.dtype) - reduce.mean(x, norm.axis, True, dtype=norm.dtype)
    return _rms_norm(norm, rough - reduce.mean(rough, norm.axis, True), epsilon)


@operation
def rms_norm(x: Any, scale: Any = None, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * scale`, over the last axis."""
    return _normalized(RmsNorm, floats(x, "x"), scale, None, eps)


@decomposition(RmsNorm)
def _rms_norm(norm: Normalize, x: Tensor, epsilon: Tensor) -> Any:
    x = x.astype(norm.dtype)
    return x / np.sqrt(reduce.mean(x * x, norm.axis, True) + epsilon)


@dataclass(frozen=True)
class InstanceNorm(Operation):
    """A layer norm over all axes but the first two, of f32 or f64. It is made of reductions, which
    work on any order of axes in memory, so a channels-last image is not copied."""

    name: ClassVar[str] = "instance_norm"

    epsilon: float

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return inputs


@decomposition(InstanceNorm)
def _instance_norm(norm: InstanceNorm, x: Tensor) -> Any:
    axes = tuple(range(2, x.ndim))
    centred = x - reduce.mean(x, axes, True)
    return centred * (1 / np.sqrt(reduce.mean(centred * centred, axes, True) + norm.epsilon))


@operation
def group_norm(
    x: Any,
    groups: int,
    scale: Any = None,
    shift: Any = None,
    eps: float = 1e-5,
    *,
    layout: str = "channels_last",
) -> Tensor:
    """A layer norm over all pixels of each group of neighbouring channels. `scale` and `shift`
    have a value for each channel."""
    x, channels_first = floats(x, "x"), is_channels_first(layout)
    groups, dtype = whole_number(groups, "groups", 1), computed_in(x.dtype)
    if x.ndim < 2 or x.shape[1 if channels_first else -1] % groups:
        raise ShapeError(
            f"x has the shape {x.shape}; expected a batch, and channels in {groups} equal groups"
        )
    planes: Any = (x if channels_first else np.moveaxis(x, -1, 1)).astype(dtype)
    batch, channels, *image = planes.shape
    pixels, per_channel = tuple(range(2, x.ndim)), (channels,) + (1,) * len(image)

    def group_mean(values: Any) -> Any:
        """By way of each channel's mean, which is fast whether channels come first or last."""
        means = reduce.mean(values, pixels).reshape(batch, groups, channels // groups)
        spread = np.broadcast_to(reduce.mean(means, 2, True), means.shape)
        return spread.reshape(batch, *per_channel)

    def vector(value: Any, name: str) -> Any:
        operand = Tensor(typed(to_operand(value, name), dtype))
        check_broadcast(operand, name, (channels,))
        return np.broadcast_to(operand.astype(dtype), (channels,)).reshape(per_channel)

    centred = planes - group_mean(planes)
    factor = 1 / np.sqrt(group_mean(centred * centred) + scalar(eps, "eps", dtype))
    y = centred * (factor if scale is None else factor * vector(scale, "scale"))
    y = (y if shift is None else y + vector(shift, "shift")).astype(x.dtype)
    return y if channels_first else np.moveaxis(y, 1, -1)  # type: ignore[no-any-return]


def over_axes(function: Callable[[Any], Any], x: Any, axes: Sequence[int]) -> Any:
    """A function of the last axis, applied to these axes together."""
    axes = sorted(checked_axes(axes, x.ndim))
    if axes == [x.ndim - 1]:
        return function(x)
    ends = range(x.ndim - len(axes), x.ndim)
    moved = np.moveaxis(x, axes, ends)
    lines = moved.reshape((*moved.shape[: ends[0]], math.prod(moved.shape[ends[0] :])))
    return np.moveaxis(function(lines).reshape(moved.shape), ends, axes)


def _below_highest(x: Tensor, axis: int) -> Tensor:
    return elementwise("subtract", x.astype(computed_in(x.dtype)), reduce.max(x, axis, True))


def _normalized(kind: type[Normalize], x: Tensor, scale: Any, shift: Any, eps: Any) -> Tensor:
    axis, dtype = checked_axis(x, -1), computed_in(x.dtype)
    y = apply(kind(x.shape, dtype, axis), x, scalar(eps, "eps", dtype))
    for function, value, name in (("multiply", scale, "scale"), ("add", shift, "shift")):
        if value is not None:
            operand = Tensor(typed(to_operand(value, name), dtype))
            check_broadcast(operand, name, y.shape)
            y = elementwise(function, y, operand)
    return y.astype(x.dtype)
