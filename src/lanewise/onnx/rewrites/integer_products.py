"""A product of dequantised 8-bit operands, as static quantisation writes it, runs on integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode
from lanewise.ops.axes import on_axis
from lanewise.runtime.memory.views import Array

_BYTES = np.dtype(np.int8), np.dtype(np.uint8)
_LONGEST_SUM = (1 << 31) // 255**2  # of products that cannot overflow int32


class _Operand(NamedTuple):
    values: str
    scale: Array
    zero_point: str
    axis: int  # along which the scale may vary


def use_integer_products(editor: Editor) -> None:
    for node in editor.nodes("MatMul", "Gemm", "Conv"):
        x, w = (_dequantized(editor, name) for name in node.inputs[:2])
        weights = editor.constant(w.values) if w else None
        if (
            x
            and w
            and weights is not None
            and x.scale.size == 1
            and _fits_integers(node, w, weights)
        ):
            _replace(editor, node, x, w, weights)


def _dequantized(editor: Editor, name: str) -> _Operand | None:
    node = editor.producer(name, "DequantizeLinear")
    if node is None or node.attributes.get("block_size") or node.attributes.get("output_dtype"):
        return None
    scale = editor.constant(node.inputs[1])
    typed = editor.constant(node.input(2) or node.inputs[0])  # a zero point has the values' type
    if scale is None or scale.dtype != np.float32 or typed is None or typed.dtype not in _BYTES:
        return None
    return _Operand(node.inputs[0], scale, node.input(2), node.attributes.get("axis", 1))


def _output_axis(node: OnnxNode) -> int:
    return 0 if node.operator == "Conv" or node.attributes.get("transB") else 1


def _fits_integers(node: OnnxNode, w: _Operand, weights: Array) -> bool:
    if weights.ndim < 2 or (weights.ndim > 2) != (node.operator == "Conv"):
        return False
    axis, given = _output_axis(node), node.attributes
    is_plain = given.get("alpha", 1) == given.get("beta", 1) == 1 and not given.get("transA")
    is_per_output = w.scale.size == 1 or w.axis in (axis, axis - weights.ndim)
    return is_plain and is_per_output and weights.size <= _LONGEST_SUM * weights.shape[axis]


def _replace(editor: Editor, node: OnnxNode, x: _Operand, w: _Operand, weights: Array) -> None:
    nodes: list[OnnxNode] = []

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(OnnxNode(operator, list(inputs), [editor.fresh_name()], attributes))
        return nodes[-1].outputs[0]

    zero_points, bias = (x.zero_point, w.zero_point), node.input(2)
    scale = on_axis(x.scale.reshape(()) * w.scale.reshape(-1), 1, weights.ndim)
    if node.operator == "Conv":
        sums = add("ConvInteger", x.values, w.values, *zero_points, **node.attributes)
        bias = bias and add("Unsqueeze", bias, axes=tuple(range(1, weights.ndim - 1)))
    else:
        matrix = w.values if _output_axis(node) else add("Transpose", w.values)
        sums = add("MatMulInteger", x.values, matrix, *zero_points)
    product = add("Mul", add("Cast", sums, to=1), editor.add_constant(scale))
    if bias:
        add("Add", product, bias)
    nodes[-1].outputs = node.outputs
    editor.replace(node, *nodes)
