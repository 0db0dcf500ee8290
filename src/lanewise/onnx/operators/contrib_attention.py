"""The attention of encoders, as ONNX Runtime's optimiser and quantiser write it."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import computed_in
from lanewise.onnx.operators.attention import by_head, heads_joined, restricted
from lanewise.onnx.operators.contrib_fused import plus
from lanewise.onnx.operators.contrib_quantized import integer_matmul_to_float
from lanewise.onnx.operators.linear import product
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, integers, refuse_used
from lanewise.ops.attention import attention
from lanewise.ops.creation import positions
from lanewise.ops.matmul import matmul

_FILTER = -10000.0


def _visible(mask: Value, batch: int, queries: int, keys: int) -> Value:
    """As `[batch, head, query, key]`, from ends, from ends and then starts, or from flags."""
    if mask.shape == (3 * batch + 2,):  # the lengths, and then offsets that only GPUs use
        mask = mask[:batch]
    if mask.ndim == 1 and mask.shape[0] in (batch, 2 * batch):
        bounds = mask.reshape(-1, 1, 1, 1)
        visible = positions(keys) < bounds[:batch]
        return visible if mask.shape[0] == batch else visible & (positions(keys) >= bounds[batch:])
    if mask.ndim == 2 and mask.shape[0] in (batch, 1) and mask.shape[1] == keys:
        return mask[:, None, None] > 0
    if mask.ndim == 2 and mask.shape[0] in (batch, 1) and mask.shape[1] == 1:
        return None  # it would shift all scores alike
    if mask.shape == (batch, queries, keys):
        return mask[:, None] > 0
    raise ShapeError(
        f"the mask has the shape {mask.shape}; expected {(batch,)}, {(2 * batch,)}, "
        f"{(batch, keys)} or {(batch, queries, keys)}"
    )


def _offsets(q: Value, k: Value, mask: Value, bias: Value, filter_value: float) -> Value:
    """What is added to the scores, or None. It is finite: with only padding, that is attended."""
    visible = None if mask is None else _visible(mask, q.shape[0], q.shape[2], k.shape[2])
    real = computed_in(q.dtype).type
    return bias if visible is None else plus(np.where(visible, real(0), real(filter_value)), bias)


def _is_earlier(queries: int, keys: int, past: int) -> Value:
    """The last query sees all keys, however many they are."""
    rows = positions(queries)[:, None]
    return (positions(keys) <= rows + past) | (rows == queries - 1)


def _attended(
    q: Value, k: Value, v: Value, offsets: Value, scale: float, causal: int, past: int
) -> Value:
    """`past` keys come before the first query's own."""
    skips_keys = bool(causal) and q.shape[2] == k.shape[2]
    if causal and not skips_keys:
        offsets = restricted(offsets, _is_earlier(q.shape[2], k.shape[2], past))
    y = attention(q, k, v, mask=offsets, scale=scale or None, causal=skips_keys)
    return heads_joined(y.astype(q.dtype))


def _self_attention(
    packed: Value,
    sizes: Any,
    heads: int,
    past: Value,
    mask: Value,
    bias: Value,
    filter_value: float,
    scale: float,
    causal: int,
    wants_present: bool,
) -> tuple[Value, Value]:
    """`packed` has the queries, keys and values side by side."""
    sizes = sizes or [packed.shape[-1] // 3] * 3
    if packed.ndim != 3 or len(sizes) != 3 or sum(sizes) != packed.shape[2]:
        raise ShapeError(f"the projections have the shape {packed.shape}; expected parts {sizes}")
    parts = np.split(packed, [sizes[0], sizes[0] + sizes[1]], 2)
    q, k, v = (by_head(part, heads, "a projection") for part in parts)
    if past is not None:
        k, v = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    offsets = _offsets(q, k, mask, bias, filter_value)
    y = _attended(q, k, v, offsets, scale, causal, 0 if past is None else past.shape[3])
    return y, np.stack([k, v]) if wants_present else None


@operator("com.microsoft.Attention")
def projected_attention(
    x: Value,
    weights: Value,
    bias: Value = None,
    mask: Value = None,
    past: Value = None,
    attention_bias: Value = None,
    past_sequence_length: Value = None,
    /,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Any = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: list[str],
) -> tuple[Value, ...]:
    refuse_used(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    packed = plus(product(x, weights), bias)
    settings = mask_filter_value, scale, unidirectional, any(outputs[1:])
    return _self_attention(
        packed, qkv_hidden_sizes, num_heads, past, mask, attention_bias, *settings
    )


@operator("com.microsoft.QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value = None,
    x_zero: Value = None,
    weight_zero: Value = None,
    past: Value = None,
    /,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: list[str],
) -> tuple[Value, ...]:
    refuse_used(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    packed = integer_matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    settings = mask_filter_value, scale, unidirectional, any(outputs[1:])
    return _self_attention(packed, (), num_heads, past, mask, None, *settings)


def _heads_of(query: Value, key: Value, value: Value, bias: Value, heads: int) -> list[Value]:
    """Keys and values that come by head, as from a cache, already have their bias."""
    given = [query, key, value]
    if key is None or value is None:
        first = int(key is not None)  # the packed one has [batch, position, head, part, feature]
        if given[first].ndim != 5 or given[first].shape[3] != 3 - first:
            raise ShapeError("key or value is missing; expected it, or an input that packs it")
        given[first:] = [x.reshape(*x.shape[:2], -1) for x in np.unstack(given[first], axis=3)]
    if bias is not None:
        width = given[0].shape[2]
        parts = np.split(bias, [width, 2 * width])
        given = [x if x.ndim == 4 else x + part for x, part in zip(given, parts, strict=True)]
    return [by_head(x, heads, name) for x, name in zip(given, ("Q", "K", "V"), strict=True)]


def _from_buffer(buffer: Value, new: Value, past: int, beams: Value) -> tuple[Value, Value]:
    """The first `past` rows and the new ones; and the buffer with those written after them.

    `beams[batch, beam, position]` says in which beam's buffer each earlier row lies. As in ONNX
    Runtime, that holds only for a step of one token.
    """
    end = past + new.shape[2]
    if past < 0 or end > buffer.shape[2]:
        raise ShapeError(f"past_sequence_length is {past}; expected room in {buffer.shape[2]} rows")
    earlier = buffer[:, :, :past]
    present = np.concatenate([earlier, new, buffer[:, :, end:]], 2)
    if beams is not None and beams.shape[1] > 1 and new.shape[2] == 1:
        sources = beams[..., :past] + positions(beams.shape[0])[:, None, None] * beams.shape[1]
        rows = sources.reshape(buffer.shape[0], 1, past, 1)
        earlier = np.take_along_axis(earlier, rows, 0)
    return np.concatenate([earlier, new], 2), present


@operator("com.microsoft.MultiHeadAttention", sized="past_sequence_length")
def multi_head_attention(
    query: Value,
    key: Value = None,
    value: Value = None,
    bias: Value = None,
    mask: Value = None,
    attention_bias: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    past_sequence_length: Value = None,
    cache_indirection: Value = None,
    /,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: list[str],
) -> tuple[Value, ...]:
    q, k, v = _heads_of(query, key, value, bias, num_heads)
    past, keys, values = 0, k, v
    if past_key is not None and past_sequence_length is not None:
        (past,) = integers(past_sequence_length)
        k, keys = _from_buffer(past_key, k, past, cache_indirection)
        v, values = _from_buffer(past_value, v, past, cache_indirection)
    elif past_key is not None:
        past = past_key.shape[2]
        keys = k = np.concatenate([past_key, k], 2)
        values = v = np.concatenate([past_value, v], 2)
    offsets = _offsets(q, k, mask, attention_bias, mask_filter_value)
    y = _attended(q, k, v, offsets, scale, unidirectional, past)
    if not any(outputs[3:]):
        return y, keys, values
    real = computed_in(q.dtype)
    scores = plus(matmul(q, k.mT, dtype=real) * (scale or q.shape[3] ** -0.5), offsets)
    if unidirectional:
        scores = np.where(_is_earlier(q.shape[2], k.shape[2], past), scores, np.finfo(real).min)
    return y, keys, values, scores.astype(q.dtype)
