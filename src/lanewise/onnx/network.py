"""A model that is ready to be traced for the shapes of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.graph.nodes import current_graph
from lanewise.onnx.blocks import NodeBlock
from lanewise.onnx.dependence import Dependence
from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.randomness import SEEDS, drawing_from, draws
from lanewise.onnx.structure import OnnxGraph
from lanewise.onnx.subgraphs import ModelTrace
from lanewise.onnx.values import Value, as_constant, traced
from lanewise.ops.tensor import Tensor

# Constants of these types are positions and masks, which get sliced to the inputs' sizes, so they
# stay NumPy arrays. Others are weights, and become a Constant that all plans share.
_TABLE_TYPES = np.dtype(bool), np.dtype(np.int64)
_LARGEST_TABLE = 1 << 20


class Network:
    def __init__(self, graph: OnnxGraph) -> None:
        """Takes the graph's constants away from it, so that packing them can free them."""
        self.nodes = nodes = [BoundNode(node, graph.opset) for node in graph.nodes]
        self._producers = {
            name: each for each in enumerate(nodes) for name in each[1].node.outputs if name
        }
        self._dependence = Dependence(graph, nodes)
        self.planning_inputs = self._dependence.planning_inputs
        self.draws = any(draws(node, graph) for node in graph.nodes)  # it then takes SEEDS too
        self.is_cut = False  # whether a trace has needed a value that depends on data
        self._constants: dict[str, Value] = {}
        while graph.constants:
            name, array = graph.constants.popitem()
            is_small = array.size <= (_LARGEST_TABLE if array.dtype in _TABLE_TYPES else 1)
            stays = is_small or name in self._dependence.deciding
            self._constants[name] = array if stays else as_constant(array)

    def trace(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> dict[str, Tensor]:
        block, tracing = (
            NodeBlock(outputs, self._producers),
            ModelTrace(self._dependence, self._constants),
        )
        origin = current_graph().origin  # each node sets its own
        with np.errstate(all="ignore"), drawing_from([inputs[SEEDS]] if self.draws else ()):
            results = block.trace({**self._constants, **inputs}, tracing)
        current_graph().origin = origin
        self.is_cut |= current_graph().state.is_cut
        return dict(zip(outputs, map(traced, results), strict=True))
