"""Attention: `softmax(scores) @ v`, where the scores are a product with any scales and masks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import BOOL, FLOAT64, is_float
from lanewise.graph.known import known_number
from lanewise.graph.nodes import DType, Node, NodeKind
from lanewise.graph.records import Matmul, Softmax
from lanewise.ops.attention import attend
from lanewise.ops.patterns.matching import operation_pattern
from lanewise.ops.patterns.terms import function_of
from lanewise.ops.rules import with_precision_of
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Shape

_DEEPEST = 8  # the most nodes between the product and the softmax
_HIDING = -1e30  # a fill below this is a mask's


class _Scores(NamedTuple):
    """`where(kept, queries @ keys * scale, 0) + bias`. Without a bias, the scores that are not
    kept are minus infinity."""

    queries: Any
    keys: Any
    scale: float
    bias: Any = None
    kept: Any = None

    def addend(self, dtype: DType) -> Any:
        """The bias, spelled out if `kept` implies it."""
        if self.bias is None and self.kept is not None:
            return np.where(self.kept, np.zeros((), dtype), -math.inf)
        return self.bias

    def times(self, factor: float) -> _Scores:
        bias = None if self.bias is None else self.bias * factor
        return self._replace(scale=self.scale * factor, bias=bias)

    def rebatched(self, old: Shape, new: Shape) -> _Scores:
        def reshaped(x: Any) -> Any:
            matrix = (1, 1, *x.shape)[-2:]
            return np.broadcast_to(x, old[:-2] + matrix).reshape(new[:-2] + matrix)

        bias, kept = (x if x is None else reshaped(x) for x in (self.bias, self.kept))
        return _Scores(reshaped(self.queries), reshaped(self.keys), self.scale, bias, kept)


@operation_pattern(Matmul)
def _attention(product: Matmul, weights: Node, values: Node) -> Tensor | None:
    if weights.kind is NodeKind.BROADCAST and weights.shape[-2:] == weights.inputs[0].shape[-2:]:
        weights = weights.inputs[0]
    node, clears_nans = weights, False
    while (inner := _same_weights(node)) is not None:
        node, clears_nans = inner, clears_nans or function_of(node) == "where"
    if type(node.attr) is not Softmax or node.attr.axis != len(node.shape) - 1:
        return None
    scores = (
        _scores(node.inputs[0], _DEEPEST) if is_float(values.dtype) and node.shape[-1] else None
    )
    if scores is None or node.dtype == FLOAT64 != scores.queries.dtype:  # attention would be in f32
        return None
    if node.shape != weights.shape:
        scores = scores.rebatched(node.shape, weights.shape)
    scale = np.array(scores.scale, node.dtype)
    masks = [mask for mask in (scores.kept, scores.bias) if mask is not None]
    with with_precision_of(product):
        y = attend(
            scores.queries, scores.keys.mT, Tensor(values), masks, scale, clears_nans=clears_nans
        )
    # Like the product's result, ours must not be rounded to a 16-bit float yet.
    return Tensor(y.node.inputs[0] if _converts_floats(y.node) else y.node)


def _converts_floats(node: Node) -> bool:
    is_conversion = function_of(node) in ("astype", "promote")
    return is_conversion and is_float(node.dtype) and is_float(node.inputs[0].dtype)


def _changes_batch(node: Node) -> bool:
    return node.kind is NodeKind.RESHAPE and surely_equal(
        node.shape[-2:], node.inputs[0].shape[-2:]
    )


def _same_weights(node: Node) -> Node | None:
    """What this only converts or reshapes, or clears of NaNs."""
    if _converts_floats(node) or _changes_batch(node):
        return node.inputs[0]
    if function_of(node) == "where":
        test, fill, weights = node.inputs
        if function_of(test) == "isnan" and test.inputs[0] is weights and known_number(fill) == 0:
            return weights if weights.shape == node.shape else None
    return None


def _scaled(node: Node) -> tuple[Node, float] | None:
    """The operand and the factor, if this multiplies or divides by a known positive number."""
    function = function_of(node)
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
    if type(node.attr) is Matmul and all(is_float(each.dtype) for each in node.inputs):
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
    if function_of(node) == "add":
        for operand, bias in (node.inputs, node.inputs[::-1]):
            if operand.shape == node.shape and (scores := _scores(operand, depth - 1)):
                before, added = scores.addend(node.dtype), Tensor(bias)
                return scores._replace(bias=added if before is None else before + added)
    return _filled_scores(node, depth) if function_of(node) == "where" else None


def _filled_scores(node: Node, depth: int) -> _Scores | None:
    """`where(test, scores, fill)`, or the other way round, with a fill that hides a key."""
    test = Tensor(node.inputs[0]).astype(BOOL)
    for operand, fill in (node.inputs[1:], node.inputs[:0:-1]):
        hides = (known_number(fill) or 0) < _HIDING
        if hides and operand.shape == node.shape and (scores := _scores(operand, depth - 1)):
            passes = test if operand is node.inputs[1] else ~test
            kept = passes if scores.kept is None else scores.kept & passes
            if scores.bias is None and known_number(fill) == -math.inf:
                return scores._replace(kept=kept)
            before = scores.addend(node.dtype)
            bias = np.where(passes, 0 if before is None else before, Tensor(fill))
            return scores._replace(bias=bias, kept=kept)
    return None
