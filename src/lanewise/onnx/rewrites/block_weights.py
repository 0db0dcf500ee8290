"""Block-quantised weights are packed once, and never expanded to floats."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise.base.errors import Error
from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.onnx.operators import block_weights as blocks
from lanewise.onnx.operators.block_weights import GATHER, MATMUL
from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.rewrites.projections import is_read_in_place
from lanewise.onnx.structure import OnnxNode
from lanewise.runtime.memory.views import Array


def keep_blocks(editor: Editor) -> None:
    """What reads a blocked DequantizeLinear of constants reads the codes instead."""
    for node in editor.nodes("MatMul", "Gemm", "Gather"):
        name, given = node.inputs[node.operator != "Gather"], node.attributes
        is_transposed = bool(given.get("transB"))
        transpose = editor.producer(name, "Transpose")
        if transpose and transpose.attributes.get("perm", (1, 0)) == (1, 0):
            name, is_transposed = transpose.inputs[0], not is_transposed
        source = editor.producer(name, "DequantizeLinear")
        if source is None or not _is_blocked_matrix(editor, source):
            continue
        axis, block = source.attributes.get("axis", 1) % 2, source.attributes["block_size"]
        arrays = [editor.graph.constants[each] for each in source.inputs if each]
        parts = [editor.add_constant(x if axis else x.T) for x in arrays]
        columns, depth = arrays[0].shape[:: 1 if axis else -1]
        attributes = {"block_size": block, "unpacked": True}
        is_plain = given.get("alpha", 1) == given.get("beta", 1) == 1 and not given.get("transA")
        if node.operator == "Gather" and axis != is_transposed:
            inputs = [parts[0], node.inputs[1], *parts[1:]]
            attributes |= {"gather_axis": given.get("axis", 0), "checks_indices": True}
            editor.replace(node, OnnxNode(GATHER, inputs, node.outputs, attributes))
        elif node.operator != "Gather" and axis == is_transposed and is_plain:
            inputs = [node.inputs[0], *[*parts, ""][:3], "", node.input(2)]
            attributes |= {"K": depth, "N": columns}
            editor.replace(node, OnnxNode(MATMUL, inputs, node.outputs, attributes))


def _is_blocked_matrix(editor: Editor, node: OnnxNode) -> bool:
    arrays = [editor.constant(name) for name in node.inputs if name]
    if not all(x is not None and x.ndim == 2 and x.size for x in arrays):
        return False
    codes, scale, *zero_point = (x.dtype for x in arrays if x is not None)
    is_typed = codes.kind in "iu" and codes.itemsize == 1 and zero_point in ([], [codes])
    is_blocked = node.attributes.get("block_size") and -2 <= node.attributes.get("axis", 1) < 2
    has_its_type = is_float(scale) and scale != FLOAT64 and not node.attributes.get("output_dtype")
    return bool(is_typed and is_blocked and has_its_type)


def pack_blocks(editor: Editor) -> None:
    """A node whose inputs make no sense stays, and says so when it is traced."""
    packer = _BlockPacker(editor)
    for node in editor.nodes(GATHER):
        with suppress(Error):
            packer.pack_table(node)
    groups: dict[Hashable, list[OnnxNode]] = {}
    for node in editor.nodes(MATMUL):
        arrays = _constants(editor, node.inputs[1:4])
        if arrays is not None and arrays[0].size and not node.input(4):
            others = sorted((key, repr(x)) for key, x in node.attributes.items() if key != "N")
            key = node.inputs[0], *others, *[x.dtype for x in arrays]
            merges = (
                not node.input(5) and not node.guards and is_read_in_place(editor, node.outputs)
            )
            groups.setdefault(key if merges else node, []).append(node)
    for nodes in groups.values():
        with suppress(Error):
            packer.pack_products(nodes)


def _constants(editor: Editor, names: Sequence[str]) -> list[Array] | None:
    names = [name for name in names if name]
    constants = editor.graph.constants
    return [constants[name] for name in names] if all(n in constants for n in names) else None


class _BlockPacker:
    def __init__(self, editor: Editor) -> None:
        self._editor, self._done = editor, set[OnnxNode]()
        self._tables: list[tuple[Array, Any]] = []  # each after the data that it was made from

    def pack_table(self, node: OnnxNode) -> None:
        arrays = _constants(self._editor, [node.inputs[0], *node.inputs[2:]])
        if arrays is not None and arrays[0].ndim == 2:
            data, scales, zero_points = [*arrays, None][:3]
            weights = blocks.table(data, scales, zero_points, node.attributes)
            function = blocks.gather_from(weights, arrays[1].dtype, node.attributes)
            self._editor.replace(
                node, OnnxNode(GATHER, node.inputs[1:2], node.outputs, function=function)
            )
            self._tables.append((arrays[0], weights))

    def pack_products(self, nodes: list[OnnxNode]) -> None:
        """Those of one input, as for queries, keys and values, become one."""
        editor, first = self._editor, nodes[0]
        inputs: list[Any] = [[editor.constant(node.input(i)) for i in (1, 2, 3)] for node in nodes]
        each = [
            blocks.matrix_parts(b, scales, zero_points, node.attributes)
            for (b, scales, zero_points), node in zip(inputs, nodes, strict=True)
        ]
        parts = each[0] if len(each) == 1 else map(np.concatenate, zip(*each, strict=True))
        codes, scales, zero_points = parts
        weights = blocks.matrix(codes, scales, zero_points, first.attributes["block_size"])
        weights = self._shared(inputs[0][0], weights)
        function = blocks.product_with(weights, first.attributes.get("accuracy_level", 0))
        new = [
            OnnxNode(MATMUL, [first.inputs[0], first.input(5)], first.outputs, function=function)
        ]
        if len(nodes) > 1:
            new[0].outputs = [editor.fresh_name()]
            split = {"axis": -1, "split": tuple([node.attributes["N"] for node in nodes])}
            new.append(OnnxNode("Split", new[0].outputs, [n.outputs[0] for n in nodes], split))
        for node in nodes:
            editor.replace(node, *new * (node is first))
        self._release(nodes)

    def _shared(self, data: Any, weights: Any) -> Any:
        """The table that a head is tied to, if there is one."""
        for source, table in self._tables:
            is_alike = getattr(table.T, "layout", 0) == getattr(weights, "layout", 1)
            if is_alike and np.may_share_memory(source, data):
                packed = (each.panels.view.array() for each in (table, weights))
                if np.array_equal(*packed):
                    return table.T
        return weights

    def _release(self, nodes: Sequence[OnnxNode]) -> None:
        """Drops the plain weights at once, so that both forms of all are not held together."""
        graph = self._editor.graph
        self._done.update(nodes)
        for name in {node.inputs[1] for node in nodes} - graph.outputs.keys():
            if self._done.issuperset(self._editor.readers(name)):
                del graph.constants[name]
