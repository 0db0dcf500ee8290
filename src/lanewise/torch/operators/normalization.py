"""Softmax and the norms, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.backward import LayerNormBackward
from lanewise.graph.dtypes import BOOL
from lanewise.graph.nodes import DType
from lanewise.ops import normalize, reduce
from lanewise.ops.axes import on_axis
from lanewise.ops.backward import channels, lines
from lanewise.ops.counts import count_operand
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import (
    Value,
    converted,
    filled,
    has_empty,
    only_wanted,
    with_axis,
)


@operator("_softmax")
def _softmax(x: Value, dim: int, half_to_float: bool, *, dtype: DType) -> Value:
    return normalize.softmax(*with_axis(converted(x, dtype), dim))


@operator("_log_softmax")
def _log_softmax(x: Value, dim: int, half_to_float: bool, *, dtype: DType) -> Value:
    return normalize.log_softmax(*with_axis(converted(x, dtype), dim))


@operator("_safe_softmax")
def _safe_softmax(x: Value, dim: int, *, dtype: DType) -> Value:
    """A line of nothing but minus infinity gives zeros."""
    x, axis = with_axis(converted(x, dtype), dim)
    return np.where(reduce.max(x, axis, True) == -math.inf, 0, normalize.softmax(x, axis))


@operator("_softmax_backward_data")
def _softmax_backward(g: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return lines.softmax_backward(with_axis(g, dim)[0], *with_axis(y, dim))


@operator("_log_softmax_backward_data")
def _log_softmax_backward(g: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return lines.log_softmax_backward(with_axis(g, dim)[0], *with_axis(y, dim))


def _merged(x: Value, count: int) -> Value:
    """With its last `count` axes as one."""
    return x if x is None else x.reshape(*x.shape[:-count], math.prod(x.shape[-count:]))


def _reciprocal_root(variance: Value, eps: Value) -> Value:
    return 1 / np.sqrt(variance + eps)


@operator("native_layer_norm", unless=has_empty)
def _layer_norm(
    x: Value, shape: Sequence[int], scale: Value, shift: Value, eps: Value, *, used: list[bool]
) -> Value:
    merged = [_merged(each, len(shape)) for each in (x, scale, shift)]
    y = normalize.layer_norm(*merged, eps).reshape(x.shape)
    if not any(used[1:]):
        return y, None, None
    mean, variance = channels.moments(x, range(x.ndim - len(shape), x.ndim))
    return y, mean, _reciprocal_root(variance, eps)


@operator("native_layer_norm_backward", unless=has_empty)
def _layer_norm_backward(g: Value, x: Value, shape: Sequence[int], *others: Any) -> Value:
    mean, rstd, scale, _, wanted = others
    rows, by_rows, scale, mean, rstd = (_merged(a, len(shape)) for a in (x, g, scale, mean, rstd))
    statistics = widened(mean), widened(rstd)
    if not any(wanted[1:]):
        by_x = lines.layer_norm_backward(by_rows, rows, scale, statistics=statistics)
        return only_wanted((by_x.reshape(x.shape), None, None), wanted)
    by_x, *vectors = lines.norm_gradients(
        LayerNormBackward, by_rows, rows, scale, statistics=statistics
    )
    return only_wanted((by_x.reshape(x.shape), *[v.reshape(shape) for v in vectors]), wanted)


@operator("native_group_norm", unless=has_empty)
def _group_norm(x: Value, scale: Value, shift: Value, *sizes: Any, used: list[bool]) -> Value:
    groups, eps = sizes[-2:]
    if not any(used[1:]):
        y = normalize.group_norm(x, groups, scale, shift, eps, layout="channels_first")
        return y, None, None
    mean, variance = _group_moments(widened(x), groups)
    rstd, kept = _reciprocal_root(variance, eps), x.shape[:2] + (1,) * (x.ndim - 2)
    centre, factor = (np.repeat(a, x.shape[1] // groups, 1).reshape(kept) for a in (mean, rstd))
    return _affine(x - centre, factor, scale, shift), mean, rstd


def _group_moments(x: Value, groups: int) -> tuple[Value, Value]:
    """By way of each channel's, which is fast whether channels come first or last."""
    grouped = x.shape[0], groups, x.shape[1] // groups
    moments = channels.channel_moments(x, range(2, x.ndim))
    means, variances = (each.reshape(grouped) for each in moments)
    mean, between = channels.moments(means, [2])
    return mean[..., 0], reduce.mean(variances, 2) + between[..., 0]


def _affine(centred: Value, factor: Value, scale: Value, shift: Value) -> Value:
    rank = centred.ndim
    y = centred * (factor if scale is None else factor * on_axis(widened(scale), 1, rank))
    return y if shift is None else y + on_axis(widened(shift), 1, rank)


@operator("native_group_norm_backward", unless=has_empty)
def _group_norm_backward(
    g: Value, x: Value, mean: Value, rstd: Value, scale: Value, *others: Any
) -> Value:
    return only_wanted(channels.group_norm_backward(g, x, scale, mean, rstd), others[-1])


@operator("_native_batch_norm_legit_no_training", unless=has_empty)
def _batch_norm_inference(
    x: Value, scale: Value, shift: Value, mean: Value, variance: Value, momentum: Any, eps: Value
) -> Value:
    mean, variance = (on_axis(widened(each), 1, x.ndim) for each in (mean, variance))
    nothing, factor = filled(0, x.dtype, [0]), _reciprocal_root(variance, eps)
    if scale is not None:
        factor = factor * on_axis(widened(scale), 1, x.ndim)
    # One multiply-add for each element, as in PyTorch's kernel.
    offset = -mean * factor
    if shift is not None:
        offset = offset + on_axis(widened(shift), 1, x.ndim)
    return widened(x) * factor + offset, nothing, nothing


@operator(
    "_native_batch_norm_legit.no_stats", unless=lambda *given: not given[3] or has_empty(*given)
)
def _batch_norm_alone(
    x: Value, scale: Value, shift: Value, is_training: bool, momentum: Any, eps: Value
) -> Value:
    y, mean, variance = channels.batch_norm_training(x, scale, shift, eps)
    return y, mean, _reciprocal_root(variance, eps)


@operator("_native_batch_norm_legit_functional", unless=has_empty)
def _batch_norm(x: Value, scale: Value, shift: Value, *others: Any) -> Value:
    *running, is_training, momentum, eps = others
    if not is_training:
        return *_batch_norm_inference(x, scale, shift, *others[:2], *others[3:]), *running
    y, mean, variance = channels.batch_norm_training(x, scale, shift, eps)
    count = count_operand(x.shape[0] * math.prod(x.shape[2:]), variance.dtype)
    pairs = zip(running, (mean, variance * (count / (count - 1))), strict=True)
    running = [momentum * new + (1 - momentum) * widened(old) for old, new in pairs]
    return y, mean, _reciprocal_root(variance, eps), *running


@operator("_batch_norm_with_update_functional", unless=has_empty)
def _batch_norm_with_update(*given: Any) -> Value:
    results = _batch_norm(*given[:5], True, *given[5:])
    return *results[:3], filled(0, BOOL, [0]), *results[3:]


@operator("native_batch_norm_backward batch_norm_backward", unless=lambda g, *_: has_empty(g))
def _batch_norm_backward(g: Value, x: Value, scale: Value, *others: Any) -> Value:
    running_mean, running_variance, mean, rstd, is_training, eps, wanted = others[:7]
    if not is_training:
        mean, rstd = running_mean, _reciprocal_root(widened(running_variance), eps)
    gradients = channels.batch_norm_backward(g, x, scale, mean, rstd, training=is_training)
    return only_wanted(gradients, wanted)


@operator("_weight_norm_interface_backward", unless=has_empty)
def _weight_norm_backward(g: Value, w: Value, length: Value, norm: Value, dim: int) -> Value:
    g, w, norm = widened(g), widened(w), widened(norm).reshape(length.shape)
    others = tuple(axis for axis in range(w.ndim) if axis != dim % w.ndim)
    by_length = reduce.sum(g * w, others).reshape(length.shape) / norm
    return (g - w * (by_length / norm)) * (length / norm), by_length
