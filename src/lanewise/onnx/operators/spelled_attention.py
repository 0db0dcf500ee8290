"""Recognises attention in `softmax(...) @ v`, however the exporter spelled the scores.

This looks at the traced graph and not at the file's, because scales are often computed from
shapes, and because only here are ranks and types known.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import Matmul, Softmax
from lanewise.onnx.values import Value, known_number, traced
from lanewise.ops.attention import attention
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Shape

_DEEPEST = 8  # steps between the product and the softmax
# Adding a score to a number below this leaves the number, so a fill can be added instead.
_ABSORBING = -1e30


class _Scores(NamedTuple):
    """`queries @ keys * scale + bias`."""

    queries: Value
    keys: Value
    scale: float
    bias: Value = None

    def times(self, factor: float) -> _Scores:
        bias = None if self.bias is None else self.bias * factor
        return self._replace(scale=self.scale * factor, bias=bias)

    def rebatched(self, old: Shape, new: Shape) -> _Scores:
        def reshaped(x: Value) -> Value:
            matrix = (1, 1, *x.shape)[-2:]
            return np.broadcast_to(x, old[:-2] + matrix).reshape(new[:-2] + matrix)

        bias = None if self.bias is None else reshaped(self.bias)
        return _Scores(reshaped(self.queries), reshaped(self.keys), self.scale, bias)


def recognized_attention(weights: Tensor, values: Tensor) -> Value:
    """`weights @ values` as one attention, or None."""
    if weights.ndim < 2 or values.ndim < 2 or 0 in weights.shape:
        return None
    node = weights.node
    while (inner := _same_weights(node)) is not None:
        node = inner
    if type(node.attr) is not Softmax or node.attr.axis != len(node.shape) - 1:
        return None
    scores = _scores(node.inputs[0], _DEEPEST)
    if scores is None or node.dtype == FLOAT64 != scores.queries.dtype:  # attention would be in f32
        return None
    if node.shape != weights.shape:
        scores = scores.rebatched(node.shape, weights.shape)
    scale = traced(np.array(scores.scale, node.dtype))
    result = attention(scores.queries, scores.keys.mT, values, mask=scores.bias, scale=scale)
    return result.astype(values.dtype)


def _function(node: Node) -> str:
    return node.attr if node.kind is NodeKind.ELEMENTWISE else ""


def _converts_floats(node: Node) -> bool:
    is_conversion = _function(node) in ("astype", "promote")
    return is_conversion and is_float(node.dtype) and is_float(node.inputs[0].dtype)


def _changes_batch(node: Node) -> bool:
    return node.kind is NodeKind.RESHAPE and node.shape[-2:] == node.inputs[0].shape[-2:]


def _same_weights(node: Node) -> Node | None:
    """What this only converts or reshapes, or clears of the NaNs of wholly masked rows."""
    if _converts_floats(node) or _changes_batch(node):
        return node.inputs[0]
    if _function(node) == "where":
        test, fill, weights = node.inputs
        if _function(test) == "isnan" and test.inputs[0] is weights and known_number(fill) == 0:
            return weights if weights.shape == node.shape else None
    return None


def _scaled(node: Node) -> tuple[Node, float] | None:
    """The operand and the factor, if this multiplies or divides by a known positive number."""
    function = _function(node)
    if function not in ("multiply", "divide"):
        return None
    orders = [node.inputs] if function == "divide" else [node.inputs, node.inputs[::-1]]
    for operand, other in orders:
        number = known_number(other)
        if number is not None and 0 < number < math.inf and operand.shape == node.shape:
            return operand, number if function == "multiply" else 1 / number
    return None


def _without_detour(keys: Node) -> Tensor:
    """PyTorch's exporter transposes the keys as a flat batch, which would copy them."""
    if _changes_batch(keys) and (swap := keys.inputs[0]).kind is NodeKind.TRANSPOSE:
        flat = swap.inputs[0]
        if swap.attr == (0, 2, 1) and _changes_batch(flat):
            return Tensor(flat).reshape(keys.shape[:-2] + flat.shape[-2:]).mT
    return Tensor(keys)


def _scores(node: Node, depth: int) -> _Scores | None:
    if type(node.attr) is Matmul and is_float(node.dtype):
        (queries, left), (keys, right) = (_scaled(each) or (each, 1.0) for each in node.inputs)
        return _Scores(Tensor(queries), _without_detour(keys), left * right)
    if depth == 0:
        return None
    if _converts_floats(node):
        return _scores(node.inputs[0], depth - 1)
    if _changes_batch(node):
        scores = _scores(node.inputs[0], depth - 1)
        return scores and scores.rebatched(node.inputs[0].shape, node.shape)
    if (scaled := _scaled(node)) is not None:
        scores = _scores(scaled[0], depth - 1)
        return scores and scores.times(scaled[1])
    if _function(node) == "add":
        for operand, bias in (node.inputs, node.inputs[::-1]):
            if operand.shape == node.shape and (scores := _scores(operand, depth - 1)):
                added = Tensor(bias)
                return scores._replace(bias=added if scores.bias is None else scores.bias + added)
    return _filled_scores(node, depth) if _function(node) == "where" else None


def _filled_scores(node: Node, depth: int) -> _Scores | None:
    test = node.inputs[0]
    for operand, fill in (node.inputs[1:], node.inputs[:0:-1]):
        is_absorbing = (known_number(fill) or 0) < _ABSORBING
        if is_absorbing and operand.shape == node.shape and (scores := _scores(operand, depth - 1)):
            choices = [0 if scores.bias is None else scores.bias, Tensor(fill)]
            ordered = choices if operand is node.inputs[1] else choices[::-1]
            return scores._replace(bias=np.where(Tensor(test), *ordered))
    return None
