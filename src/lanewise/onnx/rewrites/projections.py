"""Products of one input with several weights, as for queries, keys and values, become one."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode

# These read a slice of the merged result in place. Anything else would lose its fusion.
_IN_PLACE_READERS = ("Reshape", "Shape", "Attention", "com.microsoft.GroupQueryAttention")


def merge_projections(editor: Editor) -> None:
    groups: dict[Hashable, list[OnnxNode]] = {}
    for node in editor.nodes("MatMul", "MatMulInteger"):
        weights = editor.constant(node.inputs[1])
        if weights is not None and weights.ndim == 2 and weights.size and not node.guards:
            key = node.operator, node.inputs[0], node.input(2), weights.dtype, len(weights)
            groups.setdefault(key, []).append(node)
    for products in groups.values():
        if len(products) > 1:
            _Merger(editor, products).merge()


def is_read_in_place(editor: Editor, names: list[str]) -> bool:
    return all(node.operator in _IN_PLACE_READERS for n in names for node in editor.readers(n))


class _Merger:
    """Merges products of one input, with the casts, scales and biases that follow all of them."""

    def __init__(self, editor: Editor, products: list[OnnxNode]) -> None:
        self._editor, self._products = editor, products
        self._weights = [editor.graph.constants[node.inputs[1]] for node in products]
        self._widths = [weights.shape[1] for weights in self._weights]
        self._nodes: list[OnnxNode] = []

    def merge(self) -> None:
        editor, first, ends = self._editor, self._products[0], self._products
        zero_points = [node.input(3) for node in ends]
        zero_point = self._joined(zero_points) if any(zero_points) else ""
        if zero_point is None:
            return
        weights = editor.fresh_name()
        inputs = [first.inputs[0], weights, first.input(2), zero_point]
        result = self._add(first, inputs[: len(first.inputs) if not zero_point else None])
        while (step := self._next(ends, result)) is not None:
            ends, result = step
        names = [node.outputs[0] for node in ends]
        if not is_read_in_place(editor, names):
            return
        editor.graph.constants[weights] = np.concatenate(self._weights, 1)
        split = OnnxNode("Split", [result], names, {"axis": -1, "split": tuple(self._widths)})
        for node in ends:
            editor.replace(node)
        editor.replace(first, *self._nodes, split)

    def _add(self, like: OnnxNode, inputs: list[str]) -> str:
        self._nodes.append(
            OnnxNode(like.operator, inputs, [self._editor.fresh_name()], like.attributes)
        )
        return self._nodes[-1].outputs[0]

    def _next(self, ends: list[OnnxNode], result: str) -> tuple[list[OnnxNode], str] | None:
        """Merges the readers of these nodes too, if all of them do alike."""
        nodes = list(filter(None, (self._editor.sole_reader(end.outputs[0]) for end in ends)))
        if len(nodes) < len(ends) or any(node.guards for node in nodes):
            return None
        first = nodes[0]
        if any(node.operator != first.operator for node in nodes):
            return None
        if first.operator == "Cast" and all(node.attributes == first.attributes for node in nodes):
            return nodes, self._add(first, [result])
        if first.operator not in ("Add", "Mul"):
            return None
        pairs = zip(nodes, ends, strict=True)
        operand = self._joined([n.inputs[n.inputs[0] == end.outputs[0]] for n, end in pairs])
        return None if operand is None else (nodes, self._add(first, [result, operand]))

    def _joined(self, names: list[str]) -> str | None:
        """One value for each merged column, from those of each product."""
        editor = self._editor
        arrays = [array for array in map(editor.constant, names) if array is not None]
        if len(arrays) < len(names):
            return self._joined_scales(names)
        pairs = list(zip(arrays, self._widths, strict=True))
        if any(array.shape not in ((), (1,), (width,)) for array, width in pairs):
            return None
        return editor.add_constant(np.concatenate([np.broadcast_to(*pair) for pair in pairs]))

    def _joined_scales(self, names: list[str]) -> str | None:
        """Each is the scale of the dynamically quantised input times a constant."""
        editor = self._editor
        quantizer = editor.producer(self._products[0].inputs[0], "DynamicQuantizeLinear")
        nodes = list(filter(None, (editor.producer(name, "Mul") for name in names)))
        if quantizer is None or len(quantizer.outputs) < 2 or len(nodes) < len(names):
            return None
        scale = quantizer.outputs[1]
        if any(scale not in node.inputs for node in nodes):
            return None
        constants = self._joined([node.inputs[node.inputs[0] == scale] for node in nodes])
        return None if constants is None else self._add(nodes[0], [scale, constants])
