"""Softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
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
from lanewise.ops.counts import divided_by_count
from lanewise.ops.expressions import typed
from lanewise.ops.operands import to_operand
from lanewise.ops.public import operation
from lanewise.ops.rules import (
    BY_DECOMPOSITION,
    GRADIENTS,
    GRADIENTS_OF_DROPPED,
    apply,
    decomposition,
    gradient,
)
from lanewise.ops.tensor import Tensor, elementwise

__all__ = ["group_norm", "layer_norm", "log_softmax", "rms_norm", "softmax"]


@operation
def softmax(x: Any, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow.

    >>> lw.softmax(np.array([1000.0, 1001.0])).round(3)
    array([0.269, 0.731])
    """
    x = floats(x, "x")
    return apply(Softmax(x.shape, computed_in(x.dtype), checked_axis(x, axis)), x).astype(x.dtype)


@decomposition(Softmax)
def _softmax(softmax: Softmax, x: Tensor) -> Any:
    weights = np.exp(_below_highest(x, softmax.axis))
    return weights / reduce.sum(weights, softmax.axis, True)


@gradient(Softmax)
def _softmax_gradient(softmax: Softmax, g: Tensor, y: Tensor, x: Tensor) -> Any:
    return [_backward().softmax_backward(g, y, softmax.axis)]


@operation
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`, without overflow.

    >>> lw.log_softmax(np.array([1000.0, 1001.0])).round(3)
    array([-1.313, -0.313])
    """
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
    return [_backward().log_softmax_backward(g, y, softmax.axis)]


@operation
def layer_norm(x: Any, scale: Any = None, shift: Any = None, eps: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + shift`, over the last axis.

    >>> lw.layer_norm(np.array([1.0, 2.0, 6.0])).round(3)
    array([-0.926, -0.463,  1.389])
    """
    return _normalized(LayerNorm, floats(x, "x"), scale, shift, eps)


@decomposition(LayerNorm)
def _layer_norm(norm: LayerNorm, x: Tensor, epsilon: Tensor) -> Any:
    """The second mean takes off the rounding error of the first."""
    rough = x.astype(norm.dtype) - reduce.mean(x, norm.axis, True, dtype=norm.dtype)
    return _rms_norm(norm, rough - reduce.mean(rough, norm.axis, True), epsilon)


@gradient(LayerNorm)
def _layer_norm_gradient(norm: LayerNorm, g: Tensor, y: Tensor, x: Tensor, epsilon: Tensor) -> Any:
    return _backward().layer_norm_backward(g, x, None, epsilon, axis=norm.axis), BY_DECOMPOSITION


@operation
def rms_norm(x: Any, scale: Any = None, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * scale`, over the last axis.

    >>> lw.rms_norm(np.array([3.0, 4.0])).round(3)
    array([0.849, 1.131])
    """
    return _normalized(RmsNorm, floats(x, "x"), scale, None, eps)


@decomposition(RmsNorm)
def _rms_norm(norm: Normalize, x: Tensor, epsilon: Tensor) -> Any:
    x = x.astype(norm.dtype)
    return x / np.sqrt(reduce.mean(x * x, norm.axis, True) + epsilon)


@gradient(RmsNorm)
def _rms_norm_gradient(norm: RmsNorm, g: Tensor, y: Tensor, x: Tensor, epsilon: Tensor) -> Any:
    return _backward().rms_norm_backward(g, x, None, epsilon, axis=norm.axis), BY_DECOMPOSITION


def _gradient_of_dropped(node: Normalize, g: Tensor, *values: Tensor) -> Any:
    dx, *others = GRADIENTS[type(node)](node, g, *values)
    return _backward().unused_lines_cleared(g, dx, node.axis), *others


GRADIENTS_OF_DROPPED.update(
    dict.fromkeys((Softmax, LogSoftmax, LayerNorm, RmsNorm), _gradient_of_dropped)
)


def _backward() -> Any:
    from lanewise.ops.backward import lines  # which only gradients need

    return lines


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
    from lanewise.ops.moments import squares_around  # which softmax and layer norm do not need

    axes = tuple(range(2, x.ndim))
    mean = reduce.mean(x, axes, True)
    variance = divided_by_count(squares_around(x, mean, axes), math.prod(x.shape[2:]))
    return (x - mean) * (1 / np.sqrt(variance + norm.epsilon))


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
    have a value for each channel.

    >>> x = np.array([[[1.0, 3.0, 50.0, 10.0]]])  # one pixel with four channels
    >>> lw.group_norm(x, groups=2).round(3)
    array([[[-1.,  1.,  1., -1.]]])
    """
    x, channels_first = floats(x, "x"), is_channels_first(layout)
    groups, dtype = whole_number(groups, "groups", 1), computed_in(x.dtype)
    if x.ndim < 2 or x.shape[1 if channels_first else -1] % groups:
        raise ShapeError(
            f"x has the shape {x.shape}; expected a batch, and channels in {groups} equal groups"
        )
    planes: Any = (x if channels_first else np.moveaxis(x, -1, 1)).astype(dtype)
    channels = planes.shape[1]

    def vector(value: Any, name: str) -> Any:
        operand = Tensor(typed(to_operand(value, name), dtype))
        check_broadcast(operand, name, (channels,))
        return np.broadcast_to(operand.astype(dtype), (channels,))

    given = [vector(v, name) for v, name in ((scale, "scale"), (shift, "shift")) if v is not None]
    norm = GroupNorm(groups, scale is not None, shift is not None)
    y: Any = apply(norm, planes, scalar(eps, "eps", dtype).astype(dtype), *given).astype(x.dtype)
    return y if channels_first else np.moveaxis(y, 1, -1)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class GroupNorm(Operation):
    """Its inputs are `x[N, C, ...]`, a scalar epsilon, and the vectors that it has. All are f32,
    or all f64."""

    name: ClassVar[str] = "group_norm"

    groups: int
    has_scale: bool
    has_shift: bool

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return inputs[:1]

    def spread(self, statistic: Any, x: Tensor) -> Any:
        """From `[N, groups, 1]` to a value for each channel, which broadcasts to x."""
        each = np.broadcast_to(statistic, (x.shape[0], self.groups, x.shape[1] // self.groups))
        return each.reshape(*x.shape[:2], *[1] * (x.ndim - 2))

    def statistics(self, x: Any, epsilon: Tensor) -> tuple[Any, Any]:
        """Each group's mean and variance plus epsilon, by way of each channel's, which is fast
        whether channels come first or last."""
        from lanewise.ops.moments import squares_around  # which softmax and layer norm do not need

        axes, channels = tuple(range(2, x.ndim)), x.shape[1] // self.groups

        def group_mean(totals: Any) -> Any:
            total = reduce.sum(totals.reshape(x.shape[0], self.groups, channels), 2, True)
            return divided_by_count(total, channels * math.prod(x.shape[2:]))

        mean = group_mean(reduce.sum(x, axes, True))
        return mean, group_mean(squares_around(x, self.spread(mean, x), axes)) + epsilon


@decomposition(GroupNorm)
def _group_norm(norm: GroupNorm, x: Any, epsilon: Tensor, *vectors: Any) -> Any:
    mean, variance = (norm.spread(each, x) for each in norm.statistics(x, epsilon))
    given = [each.reshape(mean.shape[1:]) for each in vectors]
    factor = 1 / np.sqrt(variance)
    y = (x - mean) * (factor * given[0] if norm.has_scale else factor)
    return y + given[-1] if norm.has_shift else y


@gradient(GroupNorm)
def _group_norm_gradient(
    norm: GroupNorm, g: Any, y: Any, x: Any, epsilon: Any, *given: Any, keeps_zeros: bool = False
) -> Any:
    from lanewise.ops.backward.channels import group_norm_backward  # which only gradients need

    (mean, variance), scale = norm.statistics(x, epsilon), given[0] if norm.has_scale else None
    rstd = 1 / np.sqrt(variance[..., 0])
    dx, *others = group_norm_backward(g, x, scale, mean[..., 0], rstd, keeps_zeros=keeps_zeros)
    return dx, BY_DECOMPOSITION, *compress(others, (norm.has_scale, norm.has_shift))


GRADIENTS_OF_DROPPED[GroupNorm] = partial(_group_norm_gradient, keeps_zeros=True)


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
