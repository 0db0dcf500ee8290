"""Writes a cluster as a `Nest`, in which axes have names. Folds of one size share a name where they
can, and thus their loops and the values that they have in common."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from lanewise.graph.formula import UNFUSED
from lanewise.graph.nests import FOLDS, Nest, NestOutput, NestValue, Subscript, ValueTable
from lanewise.graph.nodes import Node, NodeKind
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.nesting.clusters import Cluster
from lanewise.schedule.nesting.links import LinkedGraph


class NestWriter:
    def __init__(self, graph: LinkedGraph, cluster: Cluster, unfused: Collection[Node]) -> None:
        """`unfused` has the sums that must not become multiply-adds."""
        self._graph, self._cluster, self._unfused = graph, cluster, unfused
        first = cluster.outputs[0]
        self._sizes = [graph.readings[first].space[cluster.rows[first]]]
        self._table = ValueTable()
        self._numbers: dict[tuple[Node, Subscript], int] = {}
        self.inputs: dict[Node, int] = {}
        self.computed: dict[Node, None] = {}

    def nest(self, signs: Mapping[Node, int]) -> Nest:
        nodes, outputs = self._cluster.outputs, []
        for result, node in enumerate(nodes):
            subscript = self._extended((), node.shape, self._cluster.rows[node])
            outputs.append(NestOutput(self._value(node, subscript), result, subscript))
        types, held = tuple([n.type for n in nodes]), tuple([signs.get(n, 0) for n in nodes])
        return Nest(tuple(self._sizes), tuple(self._table.values), tuple(outputs), types, held)

    def _extended(self, known: Subscript, space: Shape, rows: int) -> Subscript:
        """With a name for each further dimension of the space."""
        names = list(known)
        for size in space[len(known) :]:
            if len(names) == rows or size == 1:
                names.append(0 if len(names) == rows else ~0)
                continue
            # `==` would tie a run-time size to the value of another.
            alike = (i for i, n in enumerate(self._sizes) if n is size or _are_equal_ints(n, size))
            names.append(next((i for i in alike if i and i not in names), len(self._sizes)))
            self._sizes += [size] * (names[-1] == len(self._sizes))
        return tuple(names)

    def _value(self, node: Node, subscript: Subscript, is_term: bool = False) -> int:
        """If it `is_term`, an element-wise node outside the cluster is computed in the nest."""
        if (node, subscript) not in self._numbers:
            axes = tuple(sorted([entry for entry in subscript if entry >= 0]))
            if node.kind is NodeKind.LITERAL:
                value = NestValue("literal", (), node.dtype, node.attr, ())
            elif node in self._cluster.rows or is_term:
                value = self._computed(node, subscript, axes)
            else:
                number = self.inputs.setdefault(node, len(self.inputs))
                value = NestValue("load", (), node.dtype, (number, subscript), axes)
            self._numbers[node, subscript] = self._table.add(value)
        return self._numbers[node, subscript]

    def _computed(self, node: Node, subscript: Subscript, axes: tuple[int, ...]) -> NestValue:
        function, space, edges = self._graph.readings[node]
        names = self._extended(subscript, space, self._cluster.rows.get(node, -1))
        self.computed[node] = None
        attr: Any = UNFUSED if node in self._unfused else None
        if function in FOLDS:
            attr = names[len(subscript) :]
        elif function == "choose" and (attr := names[node.attr]) < 0:
            function, edges, attr = "astype", [edges[~attr]], None
        operands = []
        for source, entries in edges:  # a comprehension would take a frame for each level
            inner = tuple([entry if entry < 0 else names[entry] for entry in entries])
            operands.append(self._value(source, inner, self._joins(source, node)))
        return NestValue(function, tuple(operands), node.dtype, attr, axes)

    def _joins(self, source: Node, reader: Node) -> bool:
        """Whether it is a product outside the cluster that becomes part of a multiply-add."""
        reading = self._graph.readings.get(source)
        if reading is None or source in self._cluster.rows or len(self._graph.readers[source]) > 1:
            return False
        if reader.kind is not NodeKind.ELEMENTWISE or source not in reader.inputs:
            return False
        return reading.function in ("multiply", "square") and reader.attr in ("add", "subtract")


def _are_equal_ints(a: int, b: int) -> bool:
    return type(a) is int and type(b) is int and a == b
