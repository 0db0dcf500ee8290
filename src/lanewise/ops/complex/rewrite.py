"""The rewrite that turns a graph with complex values into one of reals.

A complex argument or result becomes a packed array on the same memory. All else that only moves or
adds up elements is done once for each part, so it needs no rule here: see `Operation.is_linear`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise.graph import shaping
from lanewise.graph.complex import imaginary_part, real_part, reals_only, zero
from lanewise.graph.control import Control, Loop
from lanewise.graph.dataflow import CallGraph, Dataflow
from lanewise.graph.dtypes import part_type
from lanewise.graph.nodes import SEVERAL, VIEWS, DType, Graph, Node, NodeKind, current_graph
from lanewise.graph.records import Matmul, Scan, Update
from lanewise.ops.complex.arithmetic import ARITHMETIC
from lanewise.ops.complex.elementary import ELEMENTARY
from lanewise.ops.complex.linear import by_parts
from lanewise.ops.complex.pairs import Pair, Value
from lanewise.ops.complex.products import matrix_product, running_product
from lanewise.ops.rules import result_nodes
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Shape, View

_FUNCTIONS = ARITHMETIC | ELEMENTARY


def with_reals(call: CallGraph) -> CallGraph:
    results = call.flow.results
    paired = frozenset(i for i, node in enumerate(results) if node.dtype.kind == "c")
    return call._replace(flow=_rewritten(call.flow, None, [True] * len(results)), paired=paired)


def _rewritten(flow: Dataflow, takes: Sequence[bool] | None, gives: Sequence[bool]) -> Dataflow:
    """A block `takes`, and any graph `gives`, each complex value packed or else as two."""
    new: dict[Node, Any] = {}  # a Value, or a list of them for an operation that has several
    parameters: list[Node] = []
    with Graph() as graph:
        for node, is_packed in zip(flow.parameters, takes or (), strict=False):
            new[node] = _declared(node, is_packed, parameters)
        for node in flow.nodes:
            if node not in new:
                graph.origin = node.origin
                new[node] = _translated(node, [new.get(each) for each in node.inputs])
        results = _flattened([new[node] for node in flow.results], gives)
    checks = [root for node in flow.checks for root in _roots(new[node])]
    if takes is None:
        parameters = [new[node] for node in flow.parameters]
    return Dataflow(graph.nodes, parameters, results, checks + graph.checks)


def _declared(parameter: Node, is_packed: bool, declared: list[Node]) -> Value:
    def add(shape: Shape) -> Node:
        dtype = part_type(parameter.dtype)
        declared.append(current_graph().add(NodeKind.PARAMETER, (), shape, dtype, len(declared)))
        return declared[-1]

    if parameter.dtype.kind != "c":
        return add(parameter.shape)
    if is_packed:
        return Pair(add((*parameter.shape, 2)))
    return Pair(add(parameter.shape), add(parameter.shape))


def _flattened(values: Sequence[Value], forms: Sequence[bool]) -> list[Node]:
    return [
        node
        for value, is_packed in zip(values, forms, strict=True)
        for node in (value.in_form(is_packed) if isinstance(value, Pair) else [value])
    ]


def _roots(value: Any) -> list[Node]:
    """The operations that give a value, or several."""
    if isinstance(value, Node):
        return [value.inputs[0] if value.kind is NodeKind.RESULT else value]
    return _roots(value.nodes[0] if isinstance(value, Pair) else value[0])


def _translated(node: Node, inputs: list[Any]) -> Any:
    is_complex, kind = node.dtype.kind == "c", node.kind
    if node.inputs and 0 in node.shape:  # its inputs may not be in the graph
        empty = shaping.broadcast(zero(part_type(node.dtype)), node.shape)
        return Pair(empty, empty) if is_complex else empty
    if kind is NodeKind.RESULT:
        return inputs[0][node.attr]
    if kind is NodeKind.OPERATION:
        results = _operated(node, inputs)
        return results if node.dtype is SEVERAL else results[0]
    if not is_complex and Pair not in map(type, inputs):
        return current_graph().add(kind, tuple(inputs), node.shape, node.dtype, node.attr)
    if kind is NodeKind.ELEMENTWISE:
        return _computed(node, inputs)
    if kind is NodeKind.CONCATENATE:
        is_packed = any(each.is_packed for each in inputs)
        columns = zip(*[each.in_form(is_packed) for each in inputs], strict=True)
        return Pair(*[shaping.concatenate(nodes, node.attr) for nodes in columns])
    return _viewed(node, inputs[0]) if kind in VIEWS else _leaf(node)


def _leaf(node: Node) -> Pair:
    if node.kind is NodeKind.LITERAL:
        return Pair(real_part(node), imaginary_part(node))
    shape, dtype, attr = (*node.shape, 2), part_type(node.dtype), node.attr
    if node.kind is NodeKind.CONSTANT:
        attr = View(attr.buffer, attr.offset, shape, (*attr.strides, dtype.itemsize), dtype)
    return Pair(current_graph().add(node.kind, (), shape, dtype, attr))


def _viewed(node: Node, z: Pair) -> Pair:
    if node.kind is NodeKind.BROADCAST:  # which element-wise work looks for in each part
        return Pair(*[shaping.broadcast(part, node.shape) for part in z.parts])
    if node.kind not in (NodeKind.RESHAPE, NodeKind.TRANSPOSE, NodeKind.SLICE):
        z = Pair(*z.parts)
    shape: Shape = (*node.shape, 2) if z.is_packed else node.shape
    if node.kind is NodeKind.RESHAPE:
        reshaped = Pair(*[shaping.reshape(each, shape) for each in z.nodes])
        reshaped.conjugate_of = z.conjugate_of
        return reshaped
    last = len(node.shape) if node.kind is NodeKind.TRANSPOSE else (0, 1)
    attr = (*node.attr, last) if z.is_packed else node.attr
    return Pair(*[current_graph().add(node.kind, (x,), shape, x.dtype, attr) for x in z.nodes])


def _computed(node: Node, inputs: Sequence[Value]) -> Value:
    if node.attr not in _FUNCTIONS:
        raise reals_only(node.attr)
    result = _FUNCTIONS[node.attr](
        *[x.tensors if isinstance(x, Pair) else Tensor(x) for x in inputs]
    )
    if node.dtype.kind != "c":
        return shaping.broadcast(result.node, node.shape)
    pair, first = Pair(*[shaping.broadcast(part.node, node.shape) for part in result]), inputs[0]
    if node.attr == "conjugate" and isinstance(first, Pair) and first.is_packed:
        pair.conjugate_of = first.packed
    return pair


def _operated(node: Node, inputs: list[Any]) -> Sequence[Value]:
    operation = node.attr
    if isinstance(operation, Control):
        return _controlled(operation, inputs)
    if Pair not in map(type, inputs):
        return result_nodes(operation, tuple(inputs))
    if isinstance(operation, Matmul):
        return [matrix_product(operation, *inputs)]
    if isinstance(operation, Scan) and not operation.is_linear:
        return [running_product(operation, *inputs)]
    return by_parts(operation, inputs, [each.type for each in node.inputs])


def _controlled(control: Control, inputs: list[Any]) -> list[Value]:
    """What a block updates stays packed from round to round, and what it computes is two arrays."""
    results = zip(*[block.results for block in control.blocks], strict=True)
    gives = [any(map(_is_updated, nodes)) for nodes in results]
    takes = [type(each) is Pair and each.is_packed for each in inputs]
    if isinstance(control, Loop):
        takes[: len(gives)] = gives
    blocks = tuple([_rewritten(block, takes, gives) for block in control.blocks])
    made = iter(result_nodes(replace(control, blocks=blocks), tuple(_flattened(inputs, takes))))

    def value(dtype: DType, is_packed: bool) -> Value:
        if dtype.kind != "c":
            return next(made)
        return Pair(next(made)) if is_packed else Pair(next(made), next(made))

    return list(map(value, [node.dtype for node in control.blocks[0].results], gives))


def _is_updated(node: Node) -> bool:
    index = 0
    while (node.kind in VIEWS or node.kind is NodeKind.RESULT) and 0 not in node.shape:
        index, node = node.attr if node.kind is NodeKind.RESULT else index, node.inputs[0]
    if isinstance(node.attr, Control):
        return any(_is_updated(block.results[index]) for block in node.attr.blocks)
    return isinstance(node.attr, Update)
