"""Looks for the patterns of ops/patterns once, at load, where they hold for any shape.

This only saves time: the rewrite stage finds them too, and what is missed here. But tracing and
matching a transformer's norms and activations for each new shape takes half again as long.
"""

from __future__ import annotations

import numpy as np

from lanewise.graph.dtypes import FLOAT64
from lanewise.graph.nodes import Graph, Node, NodeKind
from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode
from lanewise.onnx.values import Value
from lanewise.ops.patterns.matching import find_match, load_patterns
from lanewise.ops.tensor import Tensor

_ELEMENTWISE = "Add", "Sub", "Mul", "Div", "Pow", "Reciprocal", "Sqrt", "Erf", "Tanh", "Sigmoid"


def apply_patterns(editor: Editor) -> None:
    """Traces the arithmetic alone, with a vector standing for any other value."""
    values: dict[str, Value] = {}
    names: dict[Node, str] = {}

    def value_of(name: str) -> Value:
        array = editor.constant(name)
        if array is not None and array.ndim == 0:
            return np.array(array, FLOAT64)
        if name not in values:
            values[name] = Tensor(graph.add(NodeKind.PARAMETER, (), (2,), FLOAT64, name))
        names[values[name].node] = name
        return values[name]

    load_patterns()
    with Graph() as graph:
        for node in editor.nodes("ReduceMean", *_ELEMENTWISE):
            if node.guards or (node.operator == "ReduceMean" and not _is_row_mean(editor, node)):
                continue
            if node.operator == "ReduceMean":
                y = np.mean(value_of(node.inputs[0]), -1, keepdims=True)
            else:
                (y,) = BoundNode(node, editor.graph.opset).trace([*map(value_of, node.inputs)])
            found = find_match(y.node)
            if found is None or not names.keys() >= set(found.arrays):
                values[node.outputs[0]] = y
                continue
            inputs, function = [names[each] for each in found.arrays], found.replacement
            editor.replace(node, OnnxNode("Pattern", inputs, node.outputs, function=function))


def _is_row_mean(editor: Editor, mean: OnnxNode) -> bool:
    axes = editor.graph.constants.get(mean.input(1), mean.attributes.get("axes", ()))
    return np.array_equal(axes, [-1]) and mean.attributes.get("keepdims", 1) == 1
