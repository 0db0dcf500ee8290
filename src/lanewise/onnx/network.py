"""A model that is ready to be traced for the shapes of a call."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.half_floats import UnroundedValues
from lanewise.onnx.structure import OnnxGraph
from lanewise.onnx.values import Value, as_constant, traced
from lanewise.ops.tensor import Tensor

# Constants of these types are positions and masks, which get sliced to the inputs' sizes, so they
# stay NumPy arrays. Others are weights, and become a Constant that all plans share.
_TABLE_TYPES = np.dtype(bool), np.dtype(np.int64)
_LARGEST_TABLE = 1 << 20


class Network:
    def __init__(self, graph: OnnxGraph) -> None:
        """Takes the graph's constants away from it, so that packing them can free them."""
        self._nodes = [BoundNode(node, graph.opset) for node in graph.nodes]
        self._at_plan_time = _needed_to_plan(self._nodes)
        self._constants: dict[str, Value] = {"": None}
        while graph.constants:
            name, array = graph.constants.popitem()
            is_table = array.dtype in _TABLE_TYPES
            stays = array.size <= (_LARGEST_TABLE if is_table else 1) or name in self._at_plan_time
            self._constants[name] = array if stays else as_constant(array)
        # The inputs whose values, and not only their shapes, a plan depends on.
        self.planning_inputs = tuple(name for name in graph.inputs if name in self._at_plan_time)

    @property
    def nodes(self) -> list[BoundNode]:
        return self._nodes

    def first(self, count: int) -> Network:
        """With only that many of its nodes."""
        part = copy.copy(self)
        part._nodes = self._nodes[:count]
        return part

    def trace(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> dict[str, Tensor]:
        values, unrounded = {**self._constants, **inputs}, UnroundedValues()
        with np.errstate(all="ignore"):
            for bound in self._nodes:
                node = bound.node
                if node.guards and any(bool(values[name]) != taken for name, taken in node.guards):
                    continue
                given = [*map(values.get, node.inputs)]
                is_needed_now = not self._at_plan_time.isdisjoint(node.outputs)
                results = bound.compute(given) if is_needed_now else unrounded.trace(bound, given)
                values.update(zip(node.outputs, results, strict=False))
                values[""] = None
        return {name: traced(values[name]) for name in outputs}


def _needed_to_plan(nodes: Sequence[BoundNode]) -> frozenset[str]:
    """The values that decide a shape or a branch, and all that they are computed from."""
    needed: set[str] = set()
    for bound in reversed(nodes):
        node = bound.node
        passes_on = not needed.isdisjoint(node.outputs)
        needed.update(name for name, _ in node.guards)
        for position, name in enumerate(node.inputs):
            is_read = passes_on and position not in bound.shape_only
            if name and (is_read or position in bound.known):
                needed.add(name)
    return frozenset(needed)
