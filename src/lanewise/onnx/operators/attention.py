"""The Attention and RotaryEmbedding operators."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import BOOL, computed_in, is_float
from lanewise.graph.nodes import DType
from lanewise.onnx.operators.normalization import statistics_type
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value
from lanewise.ops.attention import attention as attend
from lanewise.ops.creation import positions
from lanewise.ops.matmul import matmul
from lanewise.ops.normalize import softmax
from lanewise.ops.take import take


def by_head(x: Value, heads: int, name: str) -> Value:
    """As `[batch, head, position, feature]`, from that or from `[batch, position, feature]`."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads <= 0 or x.shape[2] % heads:
        raise ShapeError(
            f"{name} has the shape {x.shape}; expected four axes, or three and a number of heads "
            f"that divides the last, which {heads} does not"
        )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def heads_joined(x: Value) -> Value:
    batch, heads, length, features = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * features)


def grouped(x: Value, groups: int) -> Value:
    """The heads that share their keys get an axis of their own."""
    batch, heads, rows, columns = (1, 1, 1, 1, *x.shape)[-4:]
    return x.reshape(batch, min(groups, heads), max(heads // groups, 1), rows, columns)


def restricted(mask: Value, allowed: Value) -> Value:
    if mask is None:
        return allowed
    return mask & allowed if mask.dtype == BOOL else np.where(allowed, mask, -math.inf)


def _padded_mask(mask: Value, keys: int, dtype: Any, opset: int) -> Value:
    """Keys beyond the mask's end are hidden. Before opset 24, one column broadcasts instead."""
    mask = mask if mask.dtype == BOOL or is_float(mask.dtype) else mask.astype(computed_in(dtype))
    if mask.ndim == 0 or (mask.shape[-1] == 1 and opset < 24):
        return mask
    widths = [(0, 0)] * (mask.ndim - 1) + [(0, max(keys - mask.shape[-1], 0))]
    return np.pad(mask, widths, constant_values=False if mask.dtype == BOOL else -math.inf)


@operator("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    lengths: Value = None,
    /,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,  # never below f32 here
    opset: int,
    outputs: list[str],
) -> tuple[Value, ...]:
    q = by_head(query, q_num_heads, "Q")
    k, v = by_head(key, kv_num_heads, "K"), by_head(value, kv_num_heads, "V")
    offset: Value = 0  # the position of the first query among the keys
    if past_key is not None:
        offset = past_key.shape[2]
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    (batch, heads, queries, depth), (groups, keys) = q.shape, k.shape[1:3]
    if groups == 0 or heads % groups:
        raise ShapeError(f"Q has {heads} heads; expected a multiple of K's {groups}")

    mask = None if mask is None else _padded_mask(mask, keys, q.dtype, opset)
    if lengths is not None:
        offset = lengths.reshape(-1, 1, 1, 1) - queries
        mask = restricted(mask, positions(keys) < lengths.reshape(-1, 1, 1, 1))
    real = statistics_type(q, softmax_precision)
    is_plain = not softcap and not any(outputs[3:]) and real == computed_in(q.dtype)
    skips_keys = is_plain and bool(is_causal) and past_key is None and lengths is None
    ahead = 0 if is_causal and not skips_keys else right_window_size
    if ahead >= 0:
        mask = restricted(mask, positions(keys) <= positions(queries)[:, None] + offset + ahead)
    if left_window_size >= 0:
        earliest = positions(queries)[:, None] + offset - left_window_size
        mask = restricted(mask, positions(keys) >= earliest)

    operands = [x if x is None else grouped(x, groups) for x in (q, k, v, mask)]
    scale = max(depth, 1) ** -0.5 if scale is None else scale
    if is_plain:
        y = attend(*operands[:3], mask=operands[3], scale=scale, causal=skips_keys)
        extra = []
    else:
        y, stages = in_stages(operands, scale, softcap, real)
        extra = [stages[qk_matmul_output_mode].reshape(batch, heads, queries, keys).astype(q.dtype)]
    y = y.reshape(batch, heads, queries, v.shape[3]).astype(q.dtype)
    return (heads_joined(y) if query.ndim == 3 else y, k, v, *extra)


def in_stages(
    operands: list[Value], scale: float, softcap: float, real: DType
) -> tuple[Value, list[Value]]:
    """The result, and the scores as they are after each stage."""
    q, k, v, mask = operands
    raw = matmul(q, k.mT, dtype=real) * scale
    masked = capped = np.tanh(raw / softcap) * softcap if softcap > 0 else raw
    if mask is not None:
        masked = np.where(mask, capped, -math.inf) if mask.dtype == BOOL else capped + mask
    weights = softmax(masked)
    if mask is not None:
        is_open = mask if mask.dtype == BOOL else mask != -math.inf
        weights = np.where(np.any(is_open, -1, keepdims=True), weights, 0)
    return matmul(weights, v), [raw, capped, masked, weights]


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cosines: Value,
    sines: Value,
    position_ids: Value = None,
    /,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = by_head(x, num_heads, "X")
    size = rotary_embedding_dim or heads.shape[3]
    if position_ids is not None:
        cosines, sines = take(cosines, position_ids), take(sines, position_ids)
    cosines, sines = cosines[:, None, :, : size // 2], sines[:, None, :, : size // 2]
    if interleaved:
        real, imaginary = heads[..., 0:size:2], heads[..., 1:size:2]
    else:
        real, imaginary = heads[..., : size // 2], heads[..., size // 2 : size]
    parts = [cosines * real - sines * imaginary, sines * real + cosines * imaginary]
    if interleaved:
        parts = [np.stack(parts, -1).reshape(*heads.shape[:3], size)]
    y = np.concatenate([*parts, heads[..., size:]], -1)
    return heads_joined(y) if x.ndim == 3 else y
