"""Layers that carry a state of fixed size from token to token."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import FLOAT32
from lanewise.graph.geometry import whole_number
from lanewise.onnx.operators.convolution import with_bias
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, one_of
from lanewise.ops.activations import silu
from lanewise.ops.control import fori_loop
from lanewise.ops.take import scatter, take
from lanewise.ops.widening import widened

_MOST_TAPS = 1024


@operator("CausalConvWithState")
def causal_conv(
    x: Value,
    weight: Value,
    bias: Value = None,
    past_state: Value = None,
    /,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> Value:
    (batch, channels, length), taps = x.shape, weight.shape[-1]
    if weight.shape != (channels, 1, taps) or not 1 <= taps <= _MOST_TAPS:
        raise ShapeError(f"expected weights of [{channels}, 1, taps], with 1 to {_MOST_TAPS} taps")
    state = (batch, channels, (taps - 1) * whole_number(dilation, "dilation", 1))
    past = np.zeros_like(x, shape=state) if past_state is None else past_state
    if past.shape != state:
        raise ShapeError(f"past_state has the shape {past.shape}; expected {state}")
    signal = np.concatenate([past, x], 2)
    terms = [
        widened(signal[..., k * dilation : k * dilation + length]) * widened(weight[..., k])
        for k in range(taps)
    ]
    y = with_bias(sum(terms[1:], terms[0]), bias)
    y = y if one_of(activation, "activation", "none", "silu", "swish") == "none" else silu(y)
    return y.astype(x.dtype), signal[..., length:]


@operator("LinearAttention")
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value = None,
    decay: Value = None,
    beta: Value = None,
    /,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    outputs: list[str],
) -> Value:
    one_of(update_rule, "update_rule", "linear", "gated", "delta", "gated_delta")
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise ArgumentError(f"expected decay just if {update_rule!r} is gated, and beta if delta")
    (batch, length, _), heads = query.shape, whole_number(v_num_heads or kv_num_heads, "heads", 1)
    depth, width = query.shape[2] // q_num_heads, value.shape[2] // heads
    if max(q_num_heads, heads) % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ShapeError("expected the heads of queries, or else of values, to share the keys'")

    def by_token(x: Value, own_heads: int, *rest: int) -> Value:
        """`[token, batch, head of the state, ...]`."""
        split = x.astype(FLOAT32).reshape(batch, length, own_heads, *rest).swapaxes(0, 1)
        return split if own_heads == heads else np.repeat(split, heads // own_heads, 2)

    sharing = q_num_heads // kv_num_heads
    q, k = by_token(query, kv_num_heads, sharing, depth, 1), by_token(key, kv_num_heads, depth, 1)
    v = by_token(value, heads, 1, width)
    kept = None if decay is None else np.exp(by_token(decay, heads, decay.shape[2] // heads, 1))
    rate = None if beta is None else by_token(beta, beta.shape[2], 1, 1)
    shape = (batch, heads, depth, width)
    first = np.zeros_like(query, shape=shape) if past_state is None else past_state
    if first.shape != shape:
        raise ShapeError(f"past_state has the shape {first.shape}; expected {shape}")

    def step(t: Value, carried: Any) -> Any:
        state, y, *history = carried
        state, k_now, update = (
            state if kept is None else state * take(kept, t),
            take(k, t),
            take(v, t),
        )
        if rate is not None:
            update = take(rate, t) * (update - np.sum(state * k_now, 2, keepdims=True))
        state = state + k_now * update
        y = scatter(y, t, np.sum(take(q, t) * state[:, :, None], 3), 0)
        return state, y, *(scatter(each, t, state, 0) for each in history)

    stacked = [(batch, heads, sharing, width), *[shape] * any(outputs[2:])]
    carried = first.astype(FLOAT32), *(np.zeros_like(v, shape=(length, *s)) for s in stacked)
    state, y, *history = fori_loop(0, length, step, carried) if length else carried
    y = y.swapaxes(0, 1).reshape(batch, length, heads * sharing * width)
    states = [state, *(each.swapaxes(0, 1) for each in history)]
    y = y * (scale or 1 / math.sqrt(depth))
    return y.astype(query.dtype), *(each.astype(first.dtype) for each in states)
