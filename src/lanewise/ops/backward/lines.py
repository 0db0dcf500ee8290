"""The gradients of softmax and of the norms that work along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.backward import (
    LayerNormBackward,
    LogSoftmaxBackward,
    NormGradients,
    RmsNormBackward,
    SoftmaxBackward,
)
from lanewise.graph.dtypes import computed_in
from lanewise.graph.formula import Formula
from lanewise.graph.records import Normalize
from lanewise.ops import reduce
from lanewise.ops.checks import check_broadcast, checked_axis, floats, scalar
from lanewise.ops.derivatives import zero_kept
from lanewise.ops.rules import apply, apply_all, decomposition
from lanewise.ops.tensor import Tensor


def softmax_backward(dy: Any, y: Any, axis: int = -1) -> Tensor:
    """The gradient of x from that of `y = softmax(x, axis)`, in f32 or f64."""
    return _along(SoftmaxBackward, dy, floats(y, "y"), axis)


@decomposition(SoftmaxBackward)
def _softmax(node: Normalize, dy: Any, y: Any) -> Any:
    dy, y = dy.astype(node.dtype), y.astype(node.dtype)
    return y * (dy - reduce.sum(dy * y, node.axis, True))


def log_softmax_backward(dy: Any, y: Any, axis: int = -1) -> Tensor:
    """The gradient of x from that of `y = log_softmax(x, axis)`, in f32 or f64."""
    return _along(LogSoftmaxBackward, dy, floats(y, "y"), axis)


@decomposition(LogSoftmaxBackward)
def _log_softmax(node: Normalize, dy: Any, y: Any) -> Any:
    dy, y = dy.astype(node.dtype), y.astype(node.dtype)
    return dy - np.exp(y) * reduce.sum(dy, node.axis, True)


def layer_norm_backward(
    dy: Any, x: Any, scale: Any = None, eps: Any = 1e-5, *, statistics: Any = None, axis: int = -1
) -> Tensor:
    """The gradient of x from that of `layer_norm(x, scale, shift, eps)`, in f32 or f64.

    `statistics`, each line's mean and reciprocal standard deviation with the axis kept, take the
    place of `eps`.
    """
    x = floats(x, "x")
    return _along(LayerNormBackward, dy, x, axis, _scale(scale, x), *_last(x, eps, statistics))


@decomposition(LayerNormBackward)
def _layer_norm(node: Normalize, dy: Any, x: Any, scale: Any, *last: Any) -> Any:
    g, (normalized, factor) = _scaled(node, dy, scale), _normalized(node, x, *last)
    return _across(g - reduce.mean(g, node.axis, True), g, normalized, node.axis) * factor


def rms_norm_backward(
    dy: Any, x: Any, scale: Any = None, eps: Any = 1e-5, *, axis: int = -1
) -> Tensor:
    """The gradient of x from that of `rms_norm(x, scale, eps)`, in f32 or f64."""
    x = floats(x, "x")
    epsilon = scalar(eps, "eps", computed_in(x.dtype))
    return _along(RmsNormBackward, dy, x, axis, _scale(scale, x), epsilon)


@decomposition(RmsNormBackward)
def _rms_norm(node: Normalize, dy: Any, x: Any, scale: Any, epsilon: Any) -> Any:
    g, (normalized, factor) = _scaled(node, dy, scale), _normalized(node, x, epsilon)
    return _across(g, g, normalized, node.axis) * factor


def norm_gradients(
    kind: type[LayerNormBackward | RmsNormBackward],
    dy: Any,
    x: Tensor,
    scale: Any,
    eps: Any = 1e-5,
    *,
    statistics: Any = None,
    keeps_zeros: bool = False,
) -> tuple[Tensor, ...]:
    """The gradients of x, and of a scale and a shift along its last axis, in f32 or f64. With
    `keeps_zeros`, a dy of 0 adds 0 beside a NaN or an infinity."""
    backward = kind(x.shape, computed_in(x.dtype), x.ndim - 1)
    record = NormGradients(backward, keeps_zeros, Formula.identity(backward.dtype))
    return apply_all(record, dy, x, _scale(scale, x), *_last(x, eps, statistics))


@decomposition(NormGradients)
def _norm_gradients(node: NormGradients, dy: Any, x: Any, scale: Any, *last: Any) -> Any:
    backward, outer = node.backward, tuple(range(x.ndim - 1))
    products = _scaled(backward, dy, _normalized(backward, x, *last)[0])
    if node.keeps_zeros:
        products = zero_kept(dy, products)
        dx = apply(backward, zero_kept(dy, dy * scale), x, _scale(None, x), *last)
    else:
        dx = apply(backward, dy, x, scale, *last)
    return dx, reduce.sum(products, outer), reduce.sum(dy, outer, dtype=backward.dtype)


def unused_lines_cleared(dy: Any, dx: Any, axis: int) -> Tensor:
    """`dx` with 0 for the NaNs of the lines whose `dy` is all 0."""
    return zero_kept(reduce.sum(abs(dy), axis, True), dx)


def _last(x: Tensor, eps: Any, statistics: Any) -> list[Tensor]:
    if statistics is None:
        return [scalar(eps, "eps", computed_in(x.dtype))]
    return [floats(each, "a statistic").astype(computed_in(x.dtype)) for each in statistics]


def _scaled(node: Normalize, dy: Any, scale: Any) -> Any:
    return dy.astype(node.dtype) * scale.astype(node.dtype)


def _normalized(node: Normalize, x: Any, *last: Any) -> tuple[Any, Any]:
    """The lines, and their reciprocal standard deviations."""
    x = x.astype(node.dtype)
    if len(last) == 2:
        return (x - last[0]) * last[1], last[1]
    if type(node) is LayerNormBackward:
        rough = x - reduce.mean(x, node.axis, True)
        x = rough - reduce.mean(rough, node.axis, True)
    factor = 1 / np.sqrt(reduce.mean(x * x, node.axis, True) + last[0])
    return x * factor, factor


def _across(start: Any, g: Any, normalized: Any, axis: int) -> Any:
    """`start` without the part of `g` that points along the normalised line."""
    return start - normalized * reduce.mean(g * normalized, axis, True)


def _scale(scale: Any, x: Tensor) -> Tensor:
    return scalar(1, "scale", computed_in(x.dtype)) if scale is None else floats(scale, "scale")


def _along(kind: type[Normalize], dy: Any, x: Tensor, axis: int, *others: Tensor) -> Tensor:
    dy = floats(dy, "dy")
    for each in (dy, *others):
        check_broadcast(each, "dy" if each is dy else "a parameter", x.shape)
    record = kind(x.shape, computed_in(x.dtype), checked_axis(x, axis))
    return apply(record, np.broadcast_to(dy, x.shape), x, *others)
