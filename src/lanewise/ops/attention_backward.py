"""Attention's gradients and log-sum-exp, for front ends that bring their own backward graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.records import AttentionBackward
from lanewise.ops import reduce
from lanewise.ops.attention import attention_record, scores_of
from lanewise.ops.autodiff import summed_to
from lanewise.ops.checks import floats
from lanewise.ops.rules import apply_all
from lanewise.ops.tensor import Tensor


def attention_backward(
    dy: Any, q: Any, k: Any, v: Any, *, mask: Any = None, scale: Any = None, causal: bool = False
) -> tuple[Tensor, ...]:
    """The gradients of q, k and v from that of `attention`'s result, in f32 or f64."""
    dy, given = floats(dy, "dy"), [floats(q, "q"), floats(k, "k"), floats(v, "v")]
    masks = [] if mask is None else [mask]
    record, inputs, shape = attention_record(q, k, v, masks, scale, causal=bool(causal))
    if dy.shape != shape:
        raise ShapeError(f"dy has the shape {dy.shape}; expected the result's, {shape}")
    found = apply_all(AttentionBackward(record), *inputs, dy.reshape(record.shape))
    parts = zip(found, inputs, given, strict=False)
    return tuple(summed_to(part, own.shape).reshape(x.shape) for part, own, x in parts)


def attention_logsumexp(
    q: Any, k: Any, *, mask: Any = None, scale: Any = None, causal: bool = False
) -> Any:
    """For each query, the logarithm of its softmax's divisor. This holds all the scores."""
    masks = [] if mask is None else [mask]
    record, (q, k, _, *rest), shape = attention_record(q, k, k, masks, scale, causal=bool(causal))
    scores = scores_of(record, q, k, *rest)
    highest = reduce.max(scores, -1, True)
    level = np.where(np.isinf(highest), 0, highest)
    return (np.log(reduce.sum(np.exp(scores - level), -1, True)) + level).reshape(shape[:-1])
