"""What `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL
from lanewise.ops import reduce
from lanewise.ops.activations import gelu, relu
from lanewise.ops.attention import attention
from lanewise.ops.matmul import matmul
from lanewise.ops.normalize import layer_norm, softmax
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, filled, lacks_floats

_PADDING = 1  # PyTorch's number for a mask of the shape [batch, keys]


def _linear(x: Value, weights: Value, bias: Value) -> Value:
    return matmul(x, weights.T, bias=bias)


def _heads(sources: list[Value], count: int, weights: Value, bias: Value) -> list[Value]:
    """The queries, keys and values, `[batch, heads, length, depth]`."""
    if all(x.node is sources[0].node for x in sources):
        parts = np.split(_linear(sources[0], weights, bias), 3, -1)
    else:
        parts = list(map(_linear, sources, np.split(weights, 3), np.split(bias, 3)))
    return [x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2) for x in parts]


def _visible(mask: Value, kind: int | None) -> Value:
    """Any entry but 0 hides a key, even in a mask of floats."""
    if mask is None:
        return None
    return ~(mask[:, None, None] if kind == _PADDING and mask.ndim == 2 else mask).astype(BOOL)


def _attended(heads: list[Value], visible: Value, weights: Value, bias: Value) -> Value:
    """A query that sees no key gives NaN."""
    y = attention(*heads, mask=visible)
    y = y if visible is None else np.where(np.any(visible, -1, keepdims=True), y, math.nan)
    return _linear(y.swapaxes(1, 2).reshape(y.shape[0], y.shape[2], -1), weights, bias)


@operator("_native_multi_head_attention", unless=lacks_floats)
def _multi_head(q: Value, k: Value, v: Value, *others: Any, used: list[bool]) -> Value:
    _, count, weights, bias, last_weights, last_bias, mask, has_weights, averages, kind = others
    heads, visible = _heads([q, k, v], count, weights, bias), _visible(mask, kind)
    y = _attended(heads, visible, last_weights, last_bias)
    if not has_weights or not used[1]:
        return y, filled(0, y.dtype, [0]) if used[1] else None
    scores = matmul(heads[0], heads[1].mT) * (q.shape[-1] // count) ** -0.5
    shares = softmax(scores if visible is None else np.where(visible, scores, -math.inf))
    return y, reduce.mean(shares, 1) if averages else shares


@operator("_transformer_encoder_layer_fwd", unless=lacks_floats)
def _encoder_layer(x: Value, width: int, count: int, *others: Any) -> Value:
    into, out_of, (has_gelu, is_norm_first, eps) = others[:2], others[2:4], others[4:7]
    first_norm, second_norm, up, down, mask = (others[i : i + 2] for i in range(7, 17, 2))

    def attend(x: Value) -> Value:
        return _attended(_heads([x] * 3, count, *into), _visible(*mask), *out_of)

    def feed_forward(x: Value) -> Value:
        return _linear((gelu if has_gelu else relu)(_linear(x, *up)), *down)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if is_norm_first:
            x = x + block(layer_norm(x, *norm, eps=eps))
        else:
            x = layer_norm(x + block(x), *norm, eps=eps)
    return x
