"""Softmax, Hardmax and the norms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import FLOAT64, computed_in
from lanewise.graph.nodes import DType
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axes_of, axis_of, before_reshape, one_of
from lanewise.ops import normalize
from lanewise.ops.axes import on_axis
from lanewise.ops.creation import positions
from lanewise.ops.rules import apply
from lanewise.ops.widening import widened


def _from_axis(axis: int, x: Value) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


def statistics_type(x: Value, code: int) -> DType:
    """The type that an attribute such as `stash_type` asks for, if that is wider than our own."""
    return FLOAT64 if code and dtype_of(code) == FLOAT64 else computed_in(x.dtype)


def _softmax_operator(function: Any) -> Callable[..., Value]:
    def along_axis(x: Value, /, *, axis: int | None = None, opset: int) -> Value:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return normalize.over_axes(function, x, _from_axis(1 if axis is None else axis, x))

    return along_axis


def _hardmax(x: Value, axis: int = -1) -> Value:
    axis = axis_of(axis, x.ndim)
    places = on_axis(positions(x.shape[axis]), axis, x.ndim)
    return (np.argmax(x, axis, keepdims=True) == places).astype(x.dtype)


operator("Hardmax")(_softmax_operator(_hardmax))
operator("Softmax")(_softmax_operator(normalize.softmax))
operator("LogSoftmax")(_softmax_operator(normalize.log_softmax))


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    shift: Value = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: list[str],
) -> Value:
    axes, wide = _from_axis(axis, x), x.astype(statistics_type(x, stash_type))
    y = normalize.over_axes(partial(normalize.layer_norm, eps=epsilon), wide, axes) * scale
    y = (y if shift is None else y + shift).astype(x.dtype)
    if len(outputs) == 1:
        return y
    mean, variance = np.mean(wide, axes, keepdims=True), np.var(wide, axes, keepdims=True)
    stash = dtype_of(stash_type)
    return y, mean.astype(stash), (1 / np.sqrt(variance + epsilon)).astype(stash)


@operator("RMSNormalization")
def rms_norm(
    x: Value, scale: Value, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    wide = x.astype(statistics_type(x, stash_type))
    y = normalize.over_axes(partial(normalize.rms_norm, eps=epsilon), wide, _from_axis(axis, x))
    return (y * scale).astype(scale.dtype)


def _per_channel(vector: Value, x: Value) -> Value:
    return on_axis(widened(vector), 1, x.ndim) if x.ndim > 1 else vector


@operator("BatchNormalization", since=7)
def batch_norm(
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Value, ...]:
    if not spatial:  # before opset 9, each element of an item could have statistics of its own
        vectors = [each.reshape(-1) for each in (scale, shift, mean, variance)]
        (y,) = batch_norm(x.reshape(x.shape[0], scale.size), *vectors, epsilon=epsilon)
        return (y.reshape(x.shape),)
    statistics, running = [widened(mean), widened(variance)], []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        statistics = [np.mean(widened(x), axes), np.var(widened(x), axes)]
        pairs = zip((mean, variance), statistics, strict=True)
        running = [(old * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in pairs]
    factor = _per_channel(scale / np.sqrt(statistics[1] + epsilon), x)
    y = (x - _per_channel(statistics[0], x)) * factor + _per_channel(shift, x)
    return (y.astype(x.dtype), *running)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, shift: Value, /, *, epsilon: float = 1e-5) -> Value:
    image = before_reshape(x)
    has_groups = x.ndim == 3 and image.ndim > 3 and x.size > 0
    if (
        has_groups
        and surely_equal(image.shape[:1], x.shape[:1])
        and not image.shape[1] % x.shape[1]
    ):
        # PyTorch writes a group norm in this way, and the reshape would copy a channels-last image.
        groups = int(x.shape[1])
        vectors = [
            np.repeat(np.broadcast_to(widened(v), groups), image.shape[1] // groups)
            for v in (scale, shift)
        ]
        y = normalize.group_norm(image, groups, *vectors, epsilon, layout="channels_first")
        return y.reshape(x.shape)
    y = apply(normalize.InstanceNorm(epsilon), widened(x))
    return (y * _per_channel(scale, x) + _per_channel(shift, x)).astype(x.dtype)


@operator("GroupNormalization")
def group_norm(
    x: Value,
    scale: Value,
    shift: Value,
    /,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"X has the shape {x.shape}; expected channels in {num_groups} groups")
    wide = x.astype(statistics_type(x, stash_type))
    # Opset 18 has a value for each group, and later ones a value for each channel.
    grouped = (num_groups, x.shape[1] // num_groups)
    vectors = [np.broadcast_to(v.reshape(num_groups, -1), grouped).ravel() for v in (scale, shift)]
    y = normalize.group_norm(wide, num_groups, *vectors, epsilon, layout="channels_first")
    return y.astype(x.dtype)


@operator("MeanVarianceNormalization")
def standardize(x: Value, /, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    chosen = axes_of(axes, x.ndim) or tuple(range(x.ndim))
    centred = widened(x) - np.mean(widened(x), chosen, keepdims=True)
    deviation = np.sqrt(np.mean(centred * centred, chosen, keepdims=True))
    return (centred / (deviation + epsilon)).astype(x.dtype)


@operator("LpNormalization")
def unit_length(x: Value, /, *, axis: int = -1, p: int = 2) -> Value:
    length = np.linalg.norm(widened(x), one_of(p, "p", 1, 2), axis, keepdims=True)
    return np.where(length == 0, 0, x / length).astype(x.dtype)


@operator("LRN")
def local_response_norm(
    x: Value, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    widths = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    squares = np.pad(np.square(widened(x)), widths)
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return (x * np.power(bias + alpha / size * total, -beta)).astype(x.dtype)
