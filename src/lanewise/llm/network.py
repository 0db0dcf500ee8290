"""The forward pass of Llama, Qwen2 and Qwen3."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import lanewise as lw


class Linear(NamedTuple):
    """`weights` are constant `[outputs, inputs]` matrices, whose outputs are joined."""

    weights: tuple[Any, ...]
    bias: Any = None


class DecoderLayer(NamedTuple):
    attention_norm: Any
    qkv: Linear
    qk_norm: Any  # a row for each head of q and then of k, or None
    output: Linear
    mlp_norm: Any
    gate_up: Linear
    down: Linear


class Transformer(NamedTuple):
    embedding: Any
    layers: tuple[DecoderLayer, ...]
    norm: Any
    head: Linear
    heads: int
    kv_heads: int
    eps: Any
    frequencies: Any  # of the rotation, one for each pair of a head's features
    rotation_gain: Any


def forward(net: Transformer, tokens: Any, positions: Any, cache: Any) -> Any:
    """The logits after the last token. `cache` is `[layers, 2 * kv_heads, context, depth]`."""
    x = lw.take(net.embedding, tokens).astype(np.float32)
    angles = positions.astype(np.float32)[:, None, None, None] * net.frequencies
    cos = np.cos(angles) * net.rotation_gain
    sin = np.sin(angles) * net.rotation_gain * np.array([[-1], [1]], np.float32)
    length, depth = positions[-1] + 1, 2 * len(net.frequencies)

    for i, layer in enumerate(net.layers):
        qkv = linear(lw.rms_norm(x, layer.attention_norm, net.eps), layer.qkv)
        qkv = qkv.reshape(x.shape[0], net.heads + 2 * net.kv_heads, depth)
        qk, v = qkv[:, : -net.kv_heads], qkv[:, -net.kv_heads :]
        if layer.qk_norm is not None:
            qk = lw.rms_norm(qk, layer.qk_norm, net.eps)
        halves = qk.reshape(x.shape[0], net.heads + net.kv_heads, 2, depth // 2)
        qk = (halves * cos + halves[:, :, ::-1] * sin).reshape(qk.shape)
        q, k = qk[:, : net.heads], qk[:, net.heads :]
        cache[i, : net.kv_heads, positions] = k
        cache[i, net.kv_heads :, positions] = v
        if i == len(net.layers) - 1:  # nothing reads the other tokens' results
            x, q = x[-1:], q[-1:]

        q = q.reshape(x.shape[0], net.kv_heads, -1, depth).transpose(1, 2, 0, 3)
        keys, values = cache[i, : net.kv_heads, None], cache[i, net.kv_heads :, None]
        mixed = lw.attention(q, keys, values, causal=True, key_lengths=length)
        x = x + linear(mixed.transpose(2, 0, 1, 3).reshape(x.shape[0], -1), layer.output)

        gate, up = np.split(linear(lw.rms_norm(x, layer.mlp_norm, net.eps), layer.gate_up), 2, 1)
        x = x + linear(lw.silu(gate) * up, layer.down)
    return linear(lw.rms_norm(x, net.norm, net.eps), net.head)[0]


def linear(x: Any, layer: Linear) -> Any:
    y = np.concatenate([x @ weights.T for weights in layer.weights], 1)
    return y if layer.bias is None else y + layer.bias
