"""A quantised activation is a function of one byte, so its 256 results become a table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.rewrites.requantization import coding_of
from lanewise.onnx.structure import OnnxNode
from lanewise.onnx.values import Value, traced

_COSTLY = {"Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Log", "Softplus", "Mish", "Elu", "Selu", "Pow"}
_CHEAP = {"Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish"}
_CODERS = {"QuantizeLinear", "DequantizeLinear"}
_COSTLY_CODERS = 4  # on a way from bytes to bytes, take longer than a pass with a table
_MOST_NODES = 64


class _Function(NamedTuple):
    source: str  # the bytes
    kind: str  # of their type: i or u
    nodes: dict[OnnxNode, None]  # in order


def tabulate(editor: Editor) -> None:
    functions: dict[str, _Function] = {}
    for node in editor.nodes(*_COSTLY, *_CHEAP, *_CODERS):
        if function := _extended(editor, node, functions):
            functions[node.outputs[0]] = function
            names = [each.operator for each in function.nodes]
            is_costly = sum(name in _CODERS for name in names) >= _COSTLY_CODERS
            if node.operator == "QuantizeLinear" and (is_costly or _COSTLY.intersection(names)):
                editor.replace(node, *_by_table(editor, function, node.outputs[0]))


def _extended(editor: Editor, node: OnnxNode, known: dict[str, _Function]) -> _Function | None:
    """The function of one array of bytes that ends with this node, if there is one."""
    varying, coding = node.reads(), None
    if node.guards or (node.operator in _CODERS and not (coding := coding_of(editor, node))):
        return None
    if coding:
        varying = varying[:1]
        if node.operator == "DequantizeLinear" and varying[0] not in known:
            return _Function(varying[0], coding[2], {node: None})
    varying = [name for name in varying if getattr(editor.constant(name), "ndim", None) != 0]
    parts = [known[name] for name in varying if name in known]
    if len(parts) < len(varying) or len({part.source for part in parts}) != 1:
        return None
    nodes = {each: None for part in parts for each in part.nodes} | {node: None}
    return parts[0]._replace(nodes=nodes) if len(nodes) <= _MOST_NODES else None


def _by_table(editor: Editor, function: _Function, result: str) -> list[OnnxNode]:
    """The same nodes compute the table, once, as all work on constants is done."""
    every_byte = np.arange(256, dtype=np.uint8).view(f"{function.kind}1")
    names, nodes = {function.source: editor.add_constant(every_byte)}, []
    for node in function.nodes:
        inputs = [names.get(name, name) for name in node.inputs]
        names[node.outputs[0]] = editor.fresh_name()
        nodes.append(OnnxNode(node.operator, inputs, [names[node.outputs[0]]], node.attributes))
    inputs = [names[result], function.source]
    return [*nodes, OnnxNode("Pattern", inputs, [result], function=_looked_up)]


def _looked_up(table: Value, codes: Value, /) -> Value:
    return np.take(traced(table), codes.astype(np.uint8))
