"""Finished graphs: that of a whole call, and those inside a loop or a branch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.graph.nodes import DType, Graph, Node, NodeKind
from lanewise.runtime.memory.layouts import NO_WRITES, Layout, Writes
from lanewise.runtime.memory.views import Shape


class Dataflow:
    """The nodes that some results depend on, in order. Those of equal structure are equal."""

    def __init__(
        self,
        nodes: Sequence[Node],
        parameters: Sequence[Node],
        results: Sequence[Node],
        checks: Sequence[Node] = (),
    ) -> None:
        """`parameters` are the leaves that are known by their position in that list. `checks` run
        for the error that they may raise."""
        self.parameters, self.results, self.checks = parameters, results, checks
        self.nodes = live_nodes(nodes, [*results, *checks], parameters)
        self._structure: Hashable = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataflow) and self.structure() == other.structure()

    def __hash__(self) -> int:
        return hash(self.structure())

    def structure(self) -> Hashable:
        if self._structure is None:
            index = {node: position for position, node in enumerate(self.nodes)}
            slots = {node: position for position, node in enumerate(self.parameters)}
            nodes = [
                (n.kind, n.shape, n.dtype, slots.get(n, n.attr), *map(index.get, n.inputs))
                for n in self.nodes
            ]
            self._structure = tuple(nodes), tuple([index[result] for result in self.results])
        return self._structure


class CallGraph(NamedTuple):
    """A call's arguments are its arrays, then its run-time floats, and then its results."""

    flow: Dataflow  # its parameters are the floats
    arrays: tuple[Layout, ...]
    allows_inexact: bool  # whether rewrites may change the last bits and the NaNs
    written: tuple[int, ...] = ()  # the arrays that the last results are stored in, in place
    is_final: bool = False  # whether it has been rewritten for its target, and its loops rolled
    # The results that were complex before the rewrite, and now have a last axis for their parts.
    paired: frozenset[int] = frozenset()

    @property
    def writes(self) -> Writes:
        if not self.written:
            return NO_WRITES
        live = {node.attr for node in self.flow.nodes if node.kind is NodeKind.ARRAY}
        return Writes(self.written, tuple(sorted(live.difference(self.written))))


def live_nodes(
    nodes: Sequence[Node], results: Sequence[Node], kept: Sequence[Node] = ()
) -> list[Node]:
    """Those of `nodes` that the results depend on, in order. An empty one depends on nothing."""
    live = {*results, *kept}
    for node in reversed(nodes):
        if node in live and 0 not in node.shape:
            live.update(node.inputs)
    return [node for node in nodes if node in live]


class NestedGraph(Graph):
    """Records a loop's body or a branch. What it uses of the outer graphs becomes a parameter."""

    def __init__(self, outer: Graph) -> None:
        super().__init__(outer.state)
        self._outer, self.origin = outer, outer.origin
        self._parameters: list[Node] = []
        self._stand_ins: dict[Node, Node] = {}  # by the outer node
        self._captured: dict[Node, Node] = {}  # the outer nodes, by their parameter

    def parameter(self, shape: Shape, dtype: DType) -> Node:
        node = super().add(NodeKind.PARAMETER, (), shape, dtype, len(self._parameters))
        self._parameters.append(node)
        return node

    def sees(self, graph: Graph) -> bool:
        return graph is self or self._outer.sees(graph)

    def own(self, node: Node) -> Node:
        if node.position < len(self.nodes) and self.nodes[node.position] is node:
            return node
        if node not in self._stand_ins:
            if node.is_constant:  # as a parameter, it could be neither folded nor packed
                self._copy_constant(node)
            else:
                self._stand_ins[node] = parameter = self.parameter(node.shape, node.dtype)
                self._captured[parameter] = self._outer.own(node)
        return self._stand_ins[node]

    def add(
        self, kind: NodeKind, inputs: tuple[Node, ...], shape: Shape, dtype: DType, attr: Any = None
    ) -> Node:
        if kind is NodeKind.ARRAY or kind is NodeKind.NUMBER:  # only the whole call has arguments
            return self.own(self._outer.add(kind, inputs, shape, dtype, attr))
        return super().add(kind, tuple(map(self.own, inputs)), shape, dtype, attr)

    def finish(self, results: Sequence[Node]) -> tuple[Dataflow, list[Node]]:
        """Also the outer nodes that it reads, whose parameters follow those that were declared."""
        results = list(map(self.own, results))
        live = set(live_nodes(self.nodes, [*results, *self.checks]))
        declared = [node for node in self._parameters if node not in self._captured]
        read = [node for node in self._captured if node in live]
        flow = Dataflow(self.nodes, declared + read, results, self.checks)
        return flow, [self._captured[node] for node in read]

    def _copy_constant(self, root: Node) -> None:
        pending = [root]
        while pending:
            node = pending[-1]
            if missing := [each for each in node.inputs if each not in self._stand_ins]:
                pending += missing
            else:
                inputs = tuple([self._stand_ins[each] for each in pending.pop().inputs])
                self._stand_ins[node] = super().add(
                    node.kind, inputs, node.shape, node.dtype, node.attr
                )
