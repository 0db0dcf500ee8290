"""Keeps float arithmetic on an int32 product in f32, where NumPy's promotion would choose f64."""

from __future__ import annotations

from lanewise.graph.dtypes import FLOAT32, FLOAT64
from lanewise.graph.nodes import Node, NodeKind, current_graph
from lanewise.ops.expressions import convert


def without_implied_f64(source: Node, result: Node) -> Node:
    """`result` again, with each promotion to f64 of an integer made from `source` going to f32."""
    graph = current_graph()
    dependent, narrowed = {source}, dict[Node, Node]()
    for node in graph.nodes[source.position + 1 : result.position + 1]:
        if not dependent.intersection(node.inputs):
            continue
        dependent.add(node)
        inputs = [narrowed.get(each, each) for each in node.inputs]
        function = node.attr if node.kind is NodeKind.ELEMENTWISE else None
        if function == "promote" and node.dtype == FLOAT64:
            narrowed[node] = convert(inputs[0], FLOAT32, "promote")
        elif inputs != list(node.inputs):
            stays_wide = function in (None, "astype", "bitcast", "byteswap") or any(
                each in dependent and each.dtype == FLOAT64 for each in inputs
            )
            goal = FLOAT64 if stays_wide else FLOAT32
            if function != "astype":
                inputs = [
                    convert(new, goal, "promote") if old.dtype == FLOAT64 else new
                    for old, new in zip(node.inputs, inputs, strict=True)
                ]
            dtype = goal if node.dtype == FLOAT64 else node.dtype
            narrowed[node] = graph.add(node.kind, tuple(inputs), node.shape, dtype, node.attr)
    return narrowed.get(result, result)
