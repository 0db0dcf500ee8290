"""Attention and its gradients, for a block of queries at a time.

`q` is [..., heads of a group, L, D]; `k` is [..., 1, D, S] and `v` is [..., 1, S, E].
Query `i` sees the keys up to `i + diagonal`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.cli.bench.reference.compare import Near
from lanewise.cli.bench.reference.sampling import Array

_MOST_SCORES = 1 << 22


def _blocks(q: Array, k: Array, mask: Any, diagonal: int) -> Iterator[tuple[Any, Array, Array]]:
    """The index of some queries, their weights, and those times the roundings that they meet."""
    (queries, depth), keys = q.shape[-2:], k.shape[-1]
    step = max(1, _MOST_SCORES // (math.prod(q.shape[:-2]) * keys))
    for start in range(0, queries, step):
        rows = ..., slice(start, start + step), slice(None)
        scores = q[rows] @ k / math.sqrt(depth)
        if mask is not None:
            scores += np.broadcast_to(mask, (*q.shape[:-1], keys))[rows]
        is_seen = np.arange(keys) <= np.arange(queries)[rows[1], None] + diagonal
        weights = np.exp(scores - scores.max(-1, keepdims=True)) * is_seen
        weights /= np.maximum(weights.sum(-1, keepdims=True), np.finfo(float).tiny)
        yield rows, weights, weights * (16 + 4 * math.sqrt(depth))


def attention(diagonal: int, q: Array, k: Array, v: Array, mask: Any) -> Near:
    y, size = np.empty((2, *q.shape[:-1], v.shape[-1]))
    for rows, weights, errors in _blocks(q, k, mask, diagonal):
        y[rows], size[rows] = weights @ v, errors @ np.abs(v)
    return Near(y, size)


def attention_gradients(
    diagonal: int, q: Array, k: Array, v: Array, mask: Any, dy: Array
) -> tuple[Near, ...]:
    dq, dk, dv = (np.zeros((2, *each.shape)) for each in (q, k, v))  # values, and sizes
    for rows, weights, errors in _blocks(q, k, mask, diagonal):
        for part, (p, taken) in enumerate([(weights, np.positive), (errors, np.abs)]):
            by_weights = taken(dy[rows]) @ taken(v).mT
            common = (weights * by_weights).sum(-1, keepdims=True)
            by_scores = p * (by_weights + taken(-common)) / math.sqrt(q.shape[-1])
            dq[part][rows] = by_scores @ taken(k).mT
            dk[part] += (taken(q[rows]).mT @ by_scores).sum(-3, keepdims=True)
            dv[part] += (p.mT @ taken(dy[rows])).sum(-3, keepdims=True)
    return Near(*dq), Near(*dk), Near(*dv)
