"""Static quantisation wraps each node in DequantizeLinear and QuantizeLinear. Nodes that only move
or select elements run on the bytes instead, with the same results."""

from __future__ import annotations

import numpy as np

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode
from lanewise.runtime.memory.views import Array

_SELECTING = (
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Tile",
    "Gather", "DepthToSpace", "SpaceToDepth", "MaxPool", "Pad",
)  # fmt: skip
_SAFE_SCALES = 2.0**-100, 2.0**100  # between which a byte survives the way through floats


def quantize_before_joins(editor: Editor) -> None:
    for node in editor.nodes("QuantizeLinear"):
        join = editor.producer(node.inputs[0], "Concat")
        if join and editor.sole_reader(node.inputs[0]) is node and coding_of(editor, node):
            parts = [
                OnnxNode(node.operator, [x, *node.inputs[1:]], [editor.fresh_name()])
                for x in join.inputs
            ]
            names = [part.outputs[0] for part in parts]
            editor.replace(node, *parts, OnnxNode("Concat", names, node.outputs, join.attributes))


def keep_bytes(editor: Editor) -> None:
    for node in editor.nodes("QuantizeLinear"):
        between = editor.producer(node.inputs[0], *_SELECTING)
        if between and (len(between.outputs) > 1 or _pads_with_a_number(editor, between)):
            continue
        source = editor.producer((between or node).inputs[0], "DequantizeLinear")
        if source and (coding := coding_of(editor, node)) and coding == coding_of(editor, source):
            move = between or OnnxNode("Identity", [], [])
            inputs = [source.inputs[0], *move.inputs[1:]]
            if move.operator == "Pad":
                inputs[2:3] = [node.inputs[2]]
            editor.replace(node, OnnxNode(move.operator, inputs, node.outputs, move.attributes))


def _pads_with_a_number(editor: Editor, node: OnnxNode) -> bool:
    """One that may not be 0, for which the zero point stands."""
    if node.operator != "Pad":
        return False
    fill = _number(editor, node.input(2))
    return len(node.inputs) < 2 or (bool(node.input(2)) and (fill is None or fill.item() != 0))


def coding_of(editor: Editor, node: OnnxNode) -> tuple[float, int, str] | None:
    """The scale, the zero point and the type, if they are the same for all of an array's bytes."""
    scale, zero = (_number(editor, node.input(position)) for position in (1, 2))
    if scale is None or zero is None or node.attributes.keys() - {"axis", "saturate"}:
        return None
    is_safe = scale.dtype == np.float32 and _SAFE_SCALES[0] < scale.item() < _SAFE_SCALES[1]
    is_byte = zero.dtype in (np.int8, np.uint8)
    return (scale.item(), zero.item(), zero.dtype.kind) if is_safe and is_byte else None


def _number(editor: Editor, name: str) -> Array | None:
    array = editor.constant(name)
    return array if array is not None and array.size == 1 else None
