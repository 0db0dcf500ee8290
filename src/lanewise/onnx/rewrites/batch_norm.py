"""A batch norm behind a convolution goes into that convolution's weights and bias."""

from __future__ import annotations

import numpy as np

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode
from lanewise.ops.axes import on_axis


def fold_batch_norms(editor: Editor) -> None:
    for node in editor.nodes("BatchNormalization"):
        conv = editor.producer(node.inputs[0], "Conv")
        is_inference = len(node.outputs) == 1 and not node.attributes.get("training_mode")
        if conv is not None and is_inference and editor.sole_reader(node.inputs[0]) is node:
            _fold(editor, conv, node)


def _fold(editor: Editor, conv: OnnxNode, norm: OnnxNode) -> None:
    weights, epsilon = editor.constant(conv.inputs[1]), norm.attributes.get("epsilon", 1e-5)
    # 16-bit weights would be rounded again.
    if weights is None or weights.itemsize < 4 or not isinstance(epsilon, float):
        return
    given = [editor.constant(name) for name in [*norm.inputs[1:], *conv.inputs[2:]] if name]
    vectors = [
        v.astype(np.float64) for v in given if v is not None and v.shape == weights.shape[:1]
    ]
    if len(vectors) < len(given):
        return
    scale, shift, mean, variance, bias = [*vectors, np.zeros(1)][:5]
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        scaled = weights * on_axis(factor.astype(weights.dtype), 0, weights.ndim)
        shifted = ((bias - mean) * factor + shift).astype(weights.dtype)
    inputs = [conv.inputs[0], editor.add_constant(scaled), editor.add_constant(shifted)]
    editor.replace(norm, OnnxNode("Conv", inputs, norm.outputs, conv.attributes))
    if editor.sole_reader(conv.inputs[1]) is conv:
        del editor.graph.constants[conv.inputs[1]]
