"""Reads small parts of an array before an assignment to it, so that it can be changed in place.

To the graph `old = a[i].copy()` is a view, and an expression is computed where it is last used.
Either would keep the whole of the old array alive.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from lanewise.base.sizes import present
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import VIEWS, Graph, Node, NodeKind
from lanewise.graph.records import Update
from lanewise.schedule.strides import base_of

_LEAST_ELEMENTS = 256  # of an array that costs more to copy than a step does
_MOST_COPIES = 8


class Deadlines:
    """For small parts of arrays, the position of the update before which they should be read."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        operations = [node for node in reversed(nodes) if node.kind is NodeKind.OPERATION]
        updates = [node for node in operations if isinstance(node.attr, Update)]
        self._superseded = {base_of(node.inputs[0]): node.position for node in updates}
        self._of_terms: dict[Node, float] = {}
        for node in nodes if updates else ():
            if node.kind is NodeKind.ELEMENTWISE:
                inherited = [self._of_terms.get(each, math.inf) for each in node.inputs]
                later = [at for at in inherited if at > node.position]
                self._of_terms[node] = min([self.of_reading(node.inputs, node), *later])

    def of_reading(self, operands: Iterable[Node], reader: Node) -> float:
        deadline = math.inf
        for operand in operands if self._superseded else ():
            at = self._superseded.get(base := base_of(operand), -1)
            if reader.position < at < deadline and _are_small([piece_of(operand)], base):
                deadline = at
        return deadline

    def of_term(self, node: Node) -> float:
        return self._of_terms.get(node, math.inf)


def with_early_copies(flow: Dataflow) -> Dataflow:
    """Small parts of an array that are read after it has been updated are copied before."""
    updates: dict[Node, Node] = {}
    late: dict[Node, dict[Node, None]] = {}

    def note(operands: Sequence[Node]) -> None:
        for operand in operands:
            if (base := base_of(operand)) in updates:
                late.setdefault(base, {})[piece_of(operand)] = None

    for node in flow.nodes:
        if node.kind not in VIEWS and 0 not in node.shape:
            if updates:
                note(node.inputs)
            if node.kind is NodeKind.OPERATION and isinstance(node.attr, Update):
                updates.setdefault(base_of(node.inputs[0]), node)
    note(flow.results)
    copied = {updates[base]: list(each) for base, each in late.items() if _are_small(each, base)}
    return _copying(flow, copied) if copied else flow


def piece_of(node: Node, may_be: Callable[[Node], bool] = bool) -> Node:
    """The least part of its base that a view needs: a slice, or else the base."""
    piece = None
    while node.kind in VIEWS and 0 not in node.shape:
        if node.kind is NodeKind.BROADCAST:
            piece = None
        elif piece is None and node.kind is NodeKind.SLICE and may_be(node):
            piece = node
        node = node.inputs[0]
    return piece or node


def _are_small(pieces: Iterable[Node], array: Node) -> bool:
    size, *sizes = [math.prod(map(present, node.shape)) for node in (array, *pieces)]
    return size >= _LEAST_ELEMENTS and len(sizes) <= _MOST_COPIES and 4 * sum(sizes) <= size


def _copying(flow: Dataflow, copied: dict[Node, list[Node]]) -> Dataflow:
    graph, new = Graph(), dict[Node, Node]()

    def value(node: Node) -> Node:
        """Views are made anew for each reader, since a copy may have taken their place."""
        chain = []
        while node not in new:
            chain.append(node)
            node = node.inputs[0]
        node = new[node]
        for view in reversed(chain):
            node = graph.add(view.kind, (node,), view.shape, view.dtype, view.attr)
        return node

    for node in flow.nodes:
        if node.kind in VIEWS and 0 not in node.shape:
            continue
        graph.origin = node.origin
        inputs = node.inputs if 0 in node.shape else tuple(map(value, node.inputs))
        for piece in copied.get(node, ()):
            new[piece] = graph.add(NodeKind.ELEMENTWISE, (value(piece),), *piece.type, "astype")
        new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)
    kept = [list(map(value, nodes)) for nodes in (flow.parameters, flow.results, flow.checks)]
    return Dataflow(graph.nodes, *kept)
