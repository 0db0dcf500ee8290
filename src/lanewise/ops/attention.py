"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, ShapeError
from lanewise.graph.dtypes import BOOL, INT64, computed_in, is_float
from lanewise.graph.nodes import NodeKind
from lanewise.graph.records import BAD_KEY_LENGTH, Attention, AttentionBackward
from lanewise.graph.shaping import broadcast_shapes, iota
from lanewise.ops import reduce
from lanewise.ops.checks import check_broadcast, floats, require, scalar
from lanewise.ops.expressions import typed
from lanewise.ops.normalize import softmax
from lanewise.ops.operators import numpy_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.public import operation
from lanewise.ops.rules import BY_DECOMPOSITION, apply, apply_all, decomposition, gradient
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Shape
from lanewise.targets.options import current_options

__all__ = ["attention"]


@operation
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    scale: Any = None,
    causal: bool = False,
    key_lengths: Any = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v`, without ever holding all the scores.

    The shapes are `q[..., L, D]`, `k[..., S, D]` and `v[..., S, E]`, and `scale` defaults to
    `1 / sqrt(D)`. A boolean mask is true where a query may attend. With `causal`, query `i`
    attends to the keys up to `i`. A query that may attend to nothing gives zeros.

    `key_lengths` are integers that broadcast to the leading axes. Only that many keys are read,
    and with `causal` the last query lines up with the last of them.

    >>> q = k = np.zeros((3, 8))  # equal scores, so each query averages what it sees
    >>> lw.attention(q, k, np.array([[2.0], [4.0], [9.0]]), causal=True).ravel().round(3)
    array([2., 3., 5.])
    """
    masks = [] if mask is None else [mask]
    return attend(q, k, v, masks, scale, causal=bool(causal), key_lengths=key_lengths)


def attend(q: Any, k: Any, v: Any, masks: Sequence[Any], scale: Any, **options: Any) -> Tensor:
    """`attention`, with all that its record can say."""
    record, inputs, shape = attention_record(q, k, v, masks, scale, **options)
    return apply(record, *inputs).reshape(shape).astype(common_type(*[x.dtype for x in inputs[:3]]))


def attention_record(
    q: Any,
    k: Any,
    v: Any,
    masks: Sequence[Any],
    scale: Any,
    *,
    causal: bool = False,
    clears_nans: bool = False,
    key_lengths: Any = None,
) -> tuple[Attention, list[Tensor], Shape]:
    """The operation, its inputs, and the shape that the caller expects of its result."""
    q, k, v = _matrices(q, "q"), _matrices(k, "k"), _matrices(v, "v")
    (queries, depth), keys = q.shape[-2:], k.shape[-2]
    if k.shape[-1] != depth:
        raise ShapeError(f"k has the shape {k.shape}; expected a last axis of {depth}, as q has")
    if v.shape[-2] != keys:
        raise ShapeError(f"v has the shape {v.shape}; expected {keys} rows, as k has")
    try:
        batch = broadcast_shapes(broadcast_shapes(q.shape[:-2], k.shape[:-2]), v.shape[:-2])
    except ValueError:
        raise ShapeError(
            f"q, k and v have the shapes {q.shape}, {k.shape} and {v.shape}; "
            "expected leading axes that broadcast together"
        ) from None
    dtype = computed_in(common_type(q.dtype, k.dtype, v.dtype))
    inputs = [q, k, v, scalar(max(depth, 1) ** -0.5 if scale is None else scale, "scale", dtype)]
    for given in masks:
        mask = as_tensor(given, "mask")
        if mask.dtype != BOOL and not is_float(mask.dtype):
            raise DTypeError(f"mask has the element type {mask.dtype}; expected bool or a float")
        check_broadcast(mask, "mask", (*batch, queries, keys))
        inputs.append(mask)
    assert len(masks) < 2 or inputs[4].dtype == BOOL, "of two masks, the first is boolean"
    if key_lengths is not None:
        inputs.append(_lengths(key_lengths, batch))
    shape = (*batch, queries, v.shape[-1])
    grouped, repeats = shape, _repeats(k)
    if repeats > 1 and batch[-1] == k.shape[-3]:
        grouped = _in_groups(shape, repeats)
        inputs = [x.reshape(_in_groups(x.shape, repeats)) if x.ndim > 2 else x for x in inputs]
    flags = causal, clears_nans, key_lengths is not None
    record = Attention(grouped, dtype, depth, keys, *flags, current_options().precision)
    return record, inputs, shape


def _lengths(value: Any, batch: Shape) -> Tensor:
    lengths = Tensor(typed(numpy_operand(value, "key_lengths"), None))
    if lengths.dtype.kind not in "iu":
        raise DTypeError(f"key_lengths has the element type {lengths.dtype}; expected integers")
    check_broadcast(lengths, "key_lengths", batch)
    return lengths.reshape((*lengths.shape, 1, 1))


def _repeats(k: Tensor) -> int:
    """How many heads in a row are copies of one. With an axis for those, nothing is copied."""
    if k.ndim < 3 or k.node.kind is not NodeKind.RESHAPE or 0 in k.shape:
        return 1
    (spread,) = k.node.inputs
    if spread.kind is not NodeKind.BROADCAST:
        return 1
    source = spread.inputs[0].shape
    for axis in range(-len(source), -2):
        is_repeated = source[axis] == 1 != spread.shape[axis]
        if is_repeated and math.prod(spread.shape[axis + 1 :]) == math.prod(k.shape[-2:]):
            return spread.shape[axis] if k.shape[-3] % spread.shape[axis] == 0 else 1
    return 1


def _in_groups(shape: Shape, repeats: int) -> Shape:
    heads = (1, 1) if shape[-3] == 1 else (shape[-3] // repeats, repeats)
    return (*shape[:-3], *heads, *shape[-2:])


@decomposition(Attention)
def _attention(node: Attention, q: Any, k: Any, v: Any, scale: Any, *masks: Any) -> Any:
    """Unlike the kernel, this holds all the scores."""
    if not node.keys:
        return np.zeros_like(scale, shape=node.shape)
    k, v = _counted_keys(node, k, v, masks)
    return _weights(node, scores_of(node, q, k, scale, *masks)) @ v.astype(node.dtype)


@gradient(Attention)
def _gradient(node: Attention, g: Tensor, y: Tensor, *inputs: Tensor) -> Any:
    """A float mask's gradient is as large as all the scores, so no kernel gives it."""
    if len(inputs) - node.has_lengths > 5:  # two masks
        return [BY_DECOMPOSITION] * len(inputs)
    return *apply_all(AttentionBackward(node), *inputs, g), *[BY_DECOMPOSITION] * len(inputs[3:])


@decomposition(AttentionBackward)
def _backward(backward: AttentionBackward, *inputs: Any) -> Any:
    """Unlike the kernel, this holds all the scores."""
    node, (q, k, v, scale, *masks, dy) = backward.forward, inputs
    if not node.keys or 0 in node.shape:
        types = backward.result_types(*[each.node.type for each in inputs])
        return [np.zeros_like(scale, shape=each.shape) for each in types]
    q, k, v, dy = (x.astype(node.dtype) for x in (q, *_counted_keys(node, k, v, masks), dy))
    weights = _weights(node, scores_of(node, q, k, scale, *masks))
    by_weights = dy @ v.mT
    by_scores = weights * (by_weights - reduce.sum(weights * by_weights, -1, True))
    return (by_scores @ k) * scale, (by_scores.mT @ q) * scale, weights.mT @ dy


def _counted_keys(node: Attention, k: Any, v: Any, masks: Sequence[Any]) -> tuple[Any, Any]:
    """k and v, with zeros past the key lengths."""
    if not node.has_lengths:
        return k, v
    lengths = masks[-1].astype(INT64)
    require((lengths >= 0) & (lengths <= node.keys), BAD_KEY_LENGTH)
    is_counted = Tensor(iota(node.keys, INT64))[:, None] < lengths
    return np.where(is_counted, k, 0), np.where(is_counted, v, 0)


def scores_of(node: Attention, q: Any, k: Any, scale: Any, *masks: Any) -> Any:
    """Minus infinity where a query may not attend."""
    queries, keys = (Tensor(iota(size, INT64)) for size in (node.shape[-2], node.keys))
    visible = keys <= queries[:, None] if node.causal else None
    if node.has_lengths:
        masks, lengths = masks[:-1], masks[-1].astype(INT64)
        visible = keys < lengths - (queries[::-1, None] if node.causal else 0)
    scores = (q.astype(node.dtype) @ k.astype(node.dtype).mT) * scale
    for mask in masks:
        if mask.dtype == BOOL:
            scores = np.where(mask, scores, 0 if masks[1:] else -math.inf)
        else:
            scores = scores + mask.astype(node.dtype)
    return scores if visible is None else np.where(visible, scores, -math.inf)


def _weights(node: Attention, scores: Any) -> Any:
    sees_nothing = reduce.max(scores, -1, True) == -math.inf
    weights = np.where(sees_nothing, 0, softmax(np.where(sees_nothing, 0, scores)))
    return np.where(np.isnan(weights), 0, weights) if node.clears_nans else weights


def _matrices(value: Any, name: str) -> Tensor:
    x = floats(value, name)
    if x.ndim < 2:
        raise ShapeError(f"{name} has the shape {x.shape}; expected at least two axes")
    return x
