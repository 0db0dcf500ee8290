"""A model that is ready to be traced for the shapes of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.graph.nodes import current_graph
from lanewise.onnx.evaluation import Application
from lanewise.onnx.structure import OnnxGraph
from lanewise.onnx.values import Value, handed_over, traced
from lanewise.ops.tensor import Tensor

# Constants of these types are positions and masks, which arithmetic on shapes slices, so they stay
# arrays. Others are weights, which all plans should share.
_TABLE_TYPES = np.dtype(bool), np.dtype(np.int64)
_LARGEST_TABLE = 1 << 20


class Network:
    def __init__(self, graph: OnnxGraph) -> None:
        """Takes the graph's constants away from it, so that packing them can free them."""
        self._applications = [Application(node, graph.opset) for node in graph.nodes]
        self._settled = _needed_to_plan(self._applications)
        self._constants: dict[str, Value] = {"": None}
        while graph.constants:
            name, array = graph.constants.popitem()
            is_table = array.dtype in _TABLE_TYPES
            stays = array.size <= (_LARGEST_TABLE if is_table else 1) or name in self._settled
            self._constants[name] = array if stays else handed_over(array)
        # The inputs whose values, and not only their shapes, a plan depends on.
        self.planning_inputs = tuple(name for name in graph.inputs if name in self._settled)

    def trace(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> dict[str, Tensor]:
        current_graph().state.allows_inexact = True
        values = {**self._constants, **inputs}
        with np.errstate(all="ignore"):
            for application in self._applications:
                node = application.node
                if node.guards and any(bool(values[name]) != taken for name, taken in node.guards):
                    continue
                given = [*map(values.get, node.inputs)]
                is_settled = not self._settled.isdisjoint(node.outputs)
                results = application.compute(given) if is_settled else application.trace(given)
                values.update(zip(node.outputs, results, strict=False))
                values[""] = None
        return {name: traced(values[name]) for name in outputs}


def _needed_to_plan(applications: Sequence[Application]) -> frozenset[str]:
    """The values that decide a shape or a branch, and all that they are computed from."""
    needed: set[str] = set()
    for application in reversed(applications):
        node = application.node
        passes_on = not needed.isdisjoint(node.outputs)
        needed.update(name for name, _ in node.guards)
        for position, name in enumerate(node.inputs):
            is_read = passes_on and position not in application.measured
            if name and (is_read or position in application.known):
                needed.add(name)
    return frozenset(needed)
