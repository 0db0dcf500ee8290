"""The gradients of attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.backward import AttentionBackward
from lanewise.graph.dtypes import BOOL
from lanewise.ops import reduce
from lanewise.ops.attention import attention_record, counted_keys, scores_of, weights_of
from lanewise.ops.autodiff import summed_to
from lanewise.ops.backward.lines import softmax_backward
from lanewise.ops.checks import floats
from lanewise.ops.rules import apply_all, decomposition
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


def score_gradients(node: AttentionBackward, *inputs: Any) -> tuple[Any, Any]:
    """All the weights, and the gradient of the masked scores."""
    forward, (q, k, v, scale, *masks, dy) = node.forward, inputs
    k, v = counted_keys(forward, k, v, masks)
    weights = weights_of(forward, scores_of(forward, q, k, scale, *masks))
    by_weights = dy.astype(forward.dtype) @ v.astype(forward.dtype).mT
    return weights, softmax_backward(by_weights, np.broadcast_to(weights, by_weights.shape))


@decomposition(AttentionBackward)
def _decomposed(node: AttentionBackward, *inputs: Any) -> Any:
    """Unlike the kernel, this holds all the scores."""
    forward, (q, k, v, scale, *masks, dy) = node.forward, inputs
    if not forward.keys or not math.prod(forward.shape):
        types = node.result_types(*[each.node.type for each in inputs])
        return [np.zeros_like(scale, shape=each.shape) for each in types]
    weights, by_scores = score_gradients(node, *inputs)
    if len(masks) - forward.has_lengths == 2 and masks[0].dtype == BOOL:
        by_scores = np.where(masks[0], by_scores, 0)
    q, k, dy = (x.astype(forward.dtype) for x in (q, counted_keys(forward, k, v, masks)[0], dy))
    return (by_scores @ k) * scale, (by_scores.mT @ q) * scale, weights.mT @ dy
