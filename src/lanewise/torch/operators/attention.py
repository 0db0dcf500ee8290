"""Scaled dot-product attention, on `[batch, heads, length, depth]`."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lanewise.ops.attention import attention
from lanewise.ops.attention_backward import attention_backward, attention_logsumexp
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, has_empty, is_number


def _grouped(x: Value, q: Value, k: Value) -> Value:
    """Where queries have more heads than keys, those that share one get an axis."""
    if x is None or x.ndim < 3 or q.shape[1] == k.shape[1]:
        return x
    heads = x.shape[-3]
    groups = k.shape[1] if heads != 1 else 1
    return x.reshape(*x.shape[:-3], groups, heads // groups, *x.shape[-2:])


def _drops_out(q: Any, k: Any, v: Any, dropout: Any, *_: Any) -> bool:
    return has_empty(q, k, v) or not is_number(dropout, 0)


@operator("_scaled_dot_product_flash_attention_for_cpu", unless=_drops_out)
def _attention(q: Value, k: Value, v: Value, *options: Any, used: list[bool]) -> Value:
    _, is_causal, mask, scale = options
    *operands, mask = (_grouped(x, q, k) for x in (q, k, v, mask))
    y = attention(*operands, mask=mask, scale=scale, causal=is_causal)
    y = y.reshape(*q.shape[:-1], v.shape[-1])
    if not used[1]:
        return y, None
    totals = attention_logsumexp(*operands[:2], mask=mask, scale=scale, causal=is_causal)
    return y, np.where(totals == -np.inf, 0, totals).reshape(q.shape[:-1])


def _is_unlike_flash(q: Any, k: Any, v: Any, dropout: Any, is_causal: bool, *_: Any) -> bool:
    """Its causal mask ends at the last key, and ours starts at the first."""
    is_square = not is_causal or statically_known_true(q.shape[2] == k.shape[2])
    return _drops_out(q, k, v, dropout) or not is_square


# For CUDA tensors. Their gradients read what these save, so in training PyTorch runs them.
@operator("_scaled_dot_product_flash_attention", unless=_is_unlike_flash, gives=1)
def _flash_attention(q: Value, k: Value, v: Value, *options: Any) -> Value:
    dropout, is_causal, _, scale = options
    return _attention(q, k, v, dropout, is_causal, None, scale, used=[True, False])[:1]


@operator(
    "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
    unless=lambda q, k, v, bias, totals, dropout, *_: _drops_out(q, k, v, dropout),
    gives=1,
)
def _biased_attention(q: Value, k: Value, v: Value, *options: Any) -> Value:
    bias, _, dropout, is_causal, *_, scale = options
    return _attention(q, k, v, dropout, is_causal, bias, scale, used=[True, False])[:1]


@operator("lanewise::attention_backward")
def _attention_backward(g: Value, q: Value, k: Value, v: Value, *options: Any) -> Value:
    is_causal, mask, scale = options
    *operands, mask = (_grouped(x, q, k) for x in (g, q, k, v, mask))
    gradients = attention_backward(*operands, mask=mask, scale=scale, causal=is_causal)
    return [each.reshape(x.shape) for each, x in zip(gradients, (q, k, v), strict=True)]
