"""The operators that ONNX Runtime's tools write for language models."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import INT64, computed_in
from lanewise.onnx.operators.attention import (
    by_head,
    grouped,
    heads_joined,
    in_stages,
    restricted,
    rotary_embedding,
)
from lanewise.onnx.operators.normalization import rms_norm, statistics_type
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axis_of, integers, refuse_used, traced
from lanewise.ops.attention import attention
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.widening import widened


def _inverse_rms(x: Value, axis: int, epsilon: float) -> Value:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    return 1 / np.sqrt(np.mean(x * x, axes, keepdims=True) + epsilon)


@operator("SimplifiedLayerNormalization")
def simplified_norm(
    x: Value,
    scale: Value,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: list[str],
) -> Value:
    y = rms_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if not any(outputs[1:]):
        return y
    return y, _inverse_rms(x.astype(statistics_type(x, stash_type)), axis, epsilon)


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_norm(
    x: Value, skip: Value, scale: Value, bias: Value = None, /, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = widened(x) + skip if bias is None else widened(x) + skip + bias
    inverse = _inverse_rms(total, -1, epsilon)
    y = rms_norm(total, scale, epsilon=epsilon).astype(x.dtype)
    return y, np.zeros_like(inverse), inverse, total.astype(x.dtype)


@operator("com.microsoft.RotaryEmbedding")
def rotation(
    x: Value,
    position_ids: Value,
    cosines: Value,
    sines: Value,
    /,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse_used(is_packed_batching=is_packed_batching != 0, scale=scale != 1)
    if position_ids.ndim < 2:  # the first token's
        position_ids = position_ids.reshape(1, 1) + positions(x.shape[-2])
    if x.ndim == 3 and not num_heads:
        num_heads = x.shape[2] // max(2 * cosines.shape[-1], 1)
    settings = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, cosines, sines, position_ids, num_heads=num_heads, **settings)


@operator("com.microsoft.GroupQueryAttention", sized="total")
def group_query_attention(
    query: Value,
    key: Value = None,
    value: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    last_positions: Value = None,
    total: Value = None,
    cosines: Value = None,
    sines: Value = None,
    position_ids: Value = None,
    bias: Value = None,
    /,
    *others: Value,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    causal: int = 1,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> tuple[Value, ...]:
    """The past may be a buffer with room to spare, and each sequence has a length of its own."""
    refuse_used(
        **{f"input {i}": each is not None for i, each in enumerate(others, 11)},
        causal=causal != 1,
        smooth_softmax=smooth_softmax == 1,
        qk_output=qk_output != 0,
    )
    if last_positions is None or total is None or (do_rotary and sines is None):
        raise ShapeError("an input is missing; expected both lengths, and tables for a rotation")
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise ShapeError(f"num_heads is {num_heads}; expected a multiple of {kv_num_heads}")
    if key is None:
        packed = by_head(query, num_heads + 2 * kv_num_heads, "query")
        q, k, v = np.split(packed, [num_heads, num_heads + kv_num_heads], 1)
    else:
        q = by_head(query, num_heads, "query")
        k, v = by_head(key, kv_num_heads, "key"), by_head(value, kv_num_heads, "value")
    count, depth = q.shape[2:]
    (keys,) = integers(total)
    if past_key is not None and past_key.shape[2] > keys:
        keys = past_key.shape[2]

    # A first prompt may be padded at its end, and is then longer than its length says.
    lengths = np.maximum(
        last_positions.reshape(-1, 1).astype(INT64) + 1, count_operand(count, INT64)
    )
    require(last_positions >= 0, "seqlens_k has a negative entry; expected each length less 1")
    starts = lengths - count_operand(count, INT64)
    places = starts + positions(count)
    if do_rotary:
        tables = cosines, sines, places if position_ids is None else position_ids
        settings = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * sines.shape[-1]}
        q, k = (rotary_embedding(x, *tables, **settings) for x in (q, k))
    k, v = _present(past_key, k, places, keys), _present(past_value, v, places, keys)

    mask, rows = bias, places[:, None, :, None]
    if bias is not None and bias.shape[-1] < keys:
        mask = np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, keys - bias.shape[-1])])
    if local_window_size > 0:
        mask = restricted(mask, positions(keys) > rows - local_window_size)
    if softcap > 0:
        mask = restricted(mask, positions(keys) <= rows)
    operands = [x if x is None else grouped(x, kv_num_heads) for x in (q, k, v, mask)]
    scale = scale or max(depth, 1) ** -0.5
    if softcap > 0:
        y = in_stages(operands, scale, softcap, computed_in(q.dtype))[0]
    else:
        lengths = lengths[:, :, None]
        y = attention(
            *operands[:3], mask=operands[3], scale=scale, causal=True, key_lengths=lengths
        )
    return heads_joined(y.reshape(*q.shape[:3], v.shape[3])).astype(query.dtype), k, v


def _present(past: Value, new: Value, places: Value, keys: int) -> Value:
    """The past up to the first of `places`, the new rows at them, and zeros after them."""
    batch, heads, _, depth = new.shape
    present: Any = np.zeros_like(traced(new), shape=(batch, heads, keys, depth))
    if past is not None and past.shape[2]:
        is_kept = positions(past.shape[2])[:, None] < places[:, None, :1, None]
        present[:, :, : past.shape[2]] = np.where(is_kept, past, 0)
    present[positions(batch)[:, None], :, places] = new.transpose(0, 2, 1, 3)
    return present
