"""Which values of a model decide a shape or a branch, and which of those depend on data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise.onnx.data_values import FEW_SIZES
from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.randomness import draws
from lanewise.onnx.size_arrays import MOVING
from lanewise.onnx.structure import OnnxGraph, Port

_ARITHMETIC = "Add Sub Mul Div Mod Neg Abs Min Max Where Floor Ceil Cast CastLike ReduceProd"
_LOGIC = "Equal Less LessOrEqual Greater GreaterOrEqual Not And Or Xor If"
# Their results on run-time sizes are run-time sizes.
_KEEP_SIZES = frozenset({*MOVING, *_ARITHMETIC.split()} - {"Gather", "Slice", "Split"})
_CHEAP = frozenset({*MOVING, *_KEEP_SIZES, *_LOGIC.split()})


class Dependence:
    """Sets of the values' names."""

    def __init__(self, graph: OnnxGraph, nodes: Sequence[BoundNode]) -> None:
        fixed = {"", *graph.constants}  # what follows from constants and shapes alone
        for bound in nodes:
            is_plain = not bound.is_structural or bound.node.operator == "If"
            if is_plain and not draws(bound.node, graph) and fixed.issuperset(_read(bound)):
                fixed.update(bound.node.outputs)
        self.deciding: set[str] = set()  # a shape or a branch, or is a step on the way to those
        self.counted: set[str] = set()  # best made run-time sizes, if they are a few integers
        direct: set[str] = set()
        for bound in reversed(nodes):
            node = bound.node
            known = {node.input(position) for position in bound.known}
            if node.operator in _KEEP_SIZES and not self.counted.isdisjoint(node.outputs):
                self.counted.update(_read(bound))
            passes_on = node.operator in _CHEAP or fixed.issuperset(node.outputs)
            if passes_on and not self.deciding.isdisjoint(filter(None, node.outputs)):
                self.deciding.update(_read(bound))
            direct |= known
            self.counted |= known
            self.deciding |= known | ({node.input(0)} if node.operator == "If" else set())
        self.computed = self.deciding & fixed - {""}  # by NumPy, while the model is traced
        # The inputs whose values, and not only their shapes, a plan depends on.
        self.planning_inputs = tuple(
            name
            for name, port in graph.inputs.items()
            if name in direct or (name in self.deciding and _is_a_few_integers(port))
        )


def _read(bound: BoundNode) -> Iterator[str]:
    return (name for i, name in enumerate(bound.node.inputs) if i not in bound.shape_only)


def _is_a_few_integers(port: Port) -> bool:
    if port.dtype is None or port.dtype.kind not in "biu" or port.shape is None:
        return False
    sizes = [size for size in port.shape if type(size) is int]
    return len(sizes) == len(port.shape) and math.prod(sizes) <= FEW_SIZES
