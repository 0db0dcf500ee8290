"""Looks for the patterns of ops/patterns once, at load, where they hold for any shape.

This only saves time: the rewrite stage finds them too, and what is missed here. But tracing and
matching a transformer's norms and activations in each trace takes half again as long.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lanewise.graph.dtypes import FLOAT64
from lanewise.graph.nodes import Graph, Node, NodeKind
from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode
from lanewise.onnx.values import Value
from lanewise.ops.patterns.matching import find_match, load_patterns
from lanewise.ops.tensor import Tensor
from lanewise.targets.options import current_options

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
            inputs = [names.get(each, "") for each in found.arrays] if found else [""]
            spelling = _Spelling(editor, inputs)
            if found is None or not all(inputs) or not spelling.add(node.outputs[0]):
                values[node.outputs[0]] = y
                continue
            function = spelling.unless_strict(found.replacement)
            editor.replace(node, OnnxNode("Pattern", inputs, node.outputs, function=function))


class _Spelling:
    """The nodes that a pattern replaces, for `strict_floats`, which may be set after loading."""

    def __init__(self, editor: Editor, inputs: list[str]) -> None:
        self._editor, self._inputs = editor, inputs
        self._nodes: dict[str, OnnxNode] = {}
        self._constants: dict[str, Value] = {"": None}

    def add(self, name: str) -> bool:
        """Adds what computes this value. False if that needs more than the inputs."""
        if name in self._inputs or name in self._nodes or name in self._constants:
            return True
        if (array := self._editor.constant(name)) is not None:
            self._constants[name] = array
            return True
        node = self._editor.producer(name, "ReduceMean", *_ELEMENTWISE)
        if node is None or not all(map(self.add, node.inputs)):
            return False
        self._nodes[name] = node
        return True

    def unless_strict(self, replacement: Callable[..., Value]) -> Callable[..., Value]:
        # It must not keep the editor, and so the weights, alive.
        opset = self._editor.graph.opset
        return _Replaced(self._inputs, self._nodes, self._constants, opset, replacement)


@dataclass(frozen=True)
class _Replaced:
    names: list[str]
    nodes: dict[str, OnnxNode]
    constants: dict[str, Value]
    opset: int
    replacement: Callable[..., Value]

    def __call__(self, *inputs: Value) -> Value:
        if not current_options().strict_floats:
            return self.replacement(*inputs)
        values = self.constants | dict(zip(self.names, inputs, strict=True))
        for name, node in self.nodes.items():
            (values[name],) = BoundNode(node, self.opset).trace([values[x] for x in node.inputs])
        return values[name]


def _is_row_mean(editor: Editor, mean: OnnxNode) -> bool:
    axes = editor.graph.constants.get(mean.input(1), mean.attributes.get("axes", ()))
    return np.array_equal(axes, [-1]) and mean.attributes.get("keepdims", 1) == 1
