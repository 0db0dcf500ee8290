"""A network that was converted to f16 inside, and takes and gives other types, runs in f32.

So does ONNX Runtime on CPUs, and to round each layer would cost a digit or two beside it. The
weights of products and the tables stay f16, which is what the conversion is for. For a GPU
it all stays f16, which its tensor cores need.
"""

from __future__ import annotations

import re

import numpy as np

from lanewise.dispatch.compiled import settings_of
from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxGraph, OnnxNode
from lanewise.targets.options import current_options

_F32, _F16 = 1, 10  # ONNX's numbers
_WEIGHT_POSITIONS = {"MatMul": 1, "Gemm": 1, "Conv": 1, "Gather": 0}
_MINDS_THE_TYPE = re.compile(r"BitCast|Quantize|QLinear|NBits|^custom\.")


def widen_activations(editor: Editor) -> None:
    graph = editor.graph
    halves = {name for name, array in graph.constants.items() if array.dtype == np.float16}
    if not any(graph.constants[name].ndim > 1 for name in halves) or not _may_widen(graph):
        return
    kept = {name for name in halves if _is_only_a_weight(editor, name)}
    for name in halves - kept:
        graph.constants[name] = graph.constants[name].astype(np.float32)
    for node in graph.nodes:
        node.attributes = {key: _widened(key, value) for key, value in node.attributes.items()}
        if node.operator == "Gather" and node.inputs[0] in kept:
            rows = OnnxNode("Gather", node.inputs, [editor.fresh_name()], node.attributes)
            editor.replace(node, rows, OnnxNode("Cast", rows.outputs, node.outputs, {"to": _F32}))


def _may_widen(graph: OnnxGraph) -> bool:
    ports = [*graph.inputs.values(), *graph.outputs.values()]
    casts_back = any(n.operator == "Cast" and n.attributes["to"] == _F32 for n in graph.nodes)
    return casts_back and not (
        current_options().strict_floats
        or settings_of(current_options()).target.is_gpu
        or any(port.dtype is None or port.dtype == np.float16 for port in ports)
        or any(_MINDS_THE_TYPE.search(node.operator) for node in graph.nodes)
    )


def _is_only_a_weight(editor: Editor, name: str) -> bool:
    return editor.graph.constants[name].ndim > 1 and all(
        [i for i, each in enumerate(node.inputs) if each == name]
        == [_WEIGHT_POSITIONS.get(node.operator)]
        for node in editor.readers(name)
    )


def _widened(key: str, value: object) -> object:
    if type(value) is np.ndarray:
        return value.astype(np.float32) if value.dtype == np.float16 else value
    return _F32 if key in ("to", "dtype", "output_datatype") and value == _F16 else value
