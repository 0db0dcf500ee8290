"""Grows a cluster around a reduction: the nodes that can be computed row by row along with it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from lanewise.graph.nests import FOLDS
from lanewise.graph.nodes import Node, NodeKind
from lanewise.schedule.nesting.edges import Edge
from lanewise.schedule.nesting.limits import is_wide_product, rank_of
from lanewise.schedule.nesting.links import LinkedGraph

_REACH = 500  # nodes before and after the seed, which bounds the time for a long program
_MOST_NODES = 200
_MOST_FOLDS = 16  # each may be a loop of its own


class Cluster:
    """`rows` has its nodes, each with the dimension of its space along which the rows lie."""

    def __init__(
        self, graph: LinkedGraph, seed: Node, dimension: int, banned: Collection[Node]
    ) -> None:
        self._graph, self._banned = graph, banned
        self._reach = range(graph.places[seed] - _REACH, graph.places[seed] + _REACH)
        self._least_rank = min(graph.readings[seed].rank, 2)
        self._earlier: set[Node] = set()  # what its inputs need, which must run before it
        self.rows: dict[Node, int] = {}
        self.outputs: list[Node] = []
        self.repeated: set[Node] = set()  # which others read, and compute again for themselves
        pending = {(graph.places[seed], dimension)}
        while pending:  # in order, so that a node is asked after those that it reads
            pending.remove(first := min(pending))
            node, along = graph.order[first[0]], first[1]
            if node not in self.rows and self._admits(node, along):
                for source, at in self._add(node, along):
                    pending |= {
                        (graph.places[n], e.subscript[at]) for n, e in graph.edges_from(source)
                    }
        self._settle()

    @property
    def folds(self) -> list[Node]:
        return [node for node in self.rows if self._graph.readings[node].function in FOLDS]

    def reduces_rows(self, node: Node) -> bool:
        return self.rows[node] >= len(node.shape)

    def expands(self, node: Node) -> bool:
        """Whether its space has more dimensions than any array that it is computed from."""
        graph, rank, pending = self._graph, self._graph.readings[node].rank, [node]
        for each in pending:
            for source, subscript in graph.readings[each].edges:
                if source in self.rows and source not in pending:
                    pending.append(source)
                elif source not in self.rows and sum([entry >= 0 for entry in subscript]) >= rank:
                    return False
        return True

    def _admits(self, node: Node, dimension: int) -> bool:
        reading = self._graph.readings.get(node)
        if reading is None or dimension < 0 or self._graph.places[node] not in self._reach:
            return False
        if node in self._banned or node in self._earlier:
            return False
        if dimension >= len(node.shape):  # its pieces' results are combined afterwards
            return not reading.function.startswith("arg") and not is_wide_product(node)
        return reading.function != "choose" or dimension != node.attr

    def _add(self, start: Node, dimension: int) -> list[tuple[Node, int]]:
        """Takes in a node, and what only rows of it need. Gives the arrays whose readers may
        follow, each with the dimension of its rows."""
        graph, new, inputs = self._graph, {start: dimension}, []
        pending = [start]
        for node in pending:
            for edge in graph.readings[node].edges:
                source, at = edge.source, _dimension_of(edge, new[node])
                if source not in new and source not in self.rows and self._pulls(source, at):
                    new[source] = at
                    pending.append(source)
                if at < 0 or new.get(source, self.rows.get(source)) != at:
                    inputs.append((source, at))
        earlier = self._ancestors([source for source, _ in inputs])
        if start in earlier or not earlier.isdisjoint(self.rows):
            return []
        inputs += [(node, at) for node, at in new.items() if node in earlier]
        new = {node: at for node, at in new.items() if node not in earlier}
        folds = sum([graph.readings[node].function in FOLDS for node in new])
        if len(self.rows) + len(new) > _MOST_NODES or (folds and len(self.folds) >= _MOST_FOLDS):
            return []
        self.rows |= new
        self._earlier |= earlier
        large = [(n, at) for n, at in inputs if at >= 0 and rank_of(n.shape) >= self._least_rank]
        return [(node, at) for node, at in new.items() if at < len(node.shape)] + large

    def _pulls(self, node: Node, dimension: int) -> bool:
        """A small value with other readers stays outside, where those may read all its rows."""
        is_own = len(self._graph.readers[node]) == 1 or rank_of(node.shape) >= self._least_rank
        return self._admits(node, dimension) and is_own

    def _ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        """With the nodes themselves, and without those that are known to be earlier."""
        graph, found, pending = self._graph, set(), list(nodes)
        for node in pending:
            is_new = node not in found and node not in self._earlier
            if is_new and graph.places[node] >= self._reach.start:
                found.add(node)
                pending += graph.inputs(node)
        return found

    def _settle(self) -> None:
        """Finds the outputs. What must be stored anyway, and needs no fold, stays outside."""
        graph = self._graph
        order = sorted(self.rows, key=graph.places.__getitem__)
        after_folds: set[Node] = set()
        for node in order:
            function, _, edges = graph.readings[node]
            if function in FOLDS or any(edge.source in after_folds for edge in edges):
                after_folds.add(node)
        for node in reversed(order):
            outside = [
                reader
                for reader in graph.readers[node]
                if reader is node or reader not in self.rows or reader in self.repeated
            ]
            if not outside:
                continue
            if node in after_folds:
                self.outputs.insert(0, node)
            elif node not in outside and self._is_repeatable(node, outside):
                self.repeated.add(node)
            else:
                del self.rows[node]
        self.rows = {node: self.rows[node] for node in order if node in self.rows}

    def _is_repeatable(self, node: Node, readers: Iterable[Node]) -> bool:
        """A table of differences, which has the same bits wherever it is computed."""
        function, _, edges = self._graph.readings[node]
        is_table = all(rank_of(edge.source.shape) < rank_of(node.shape) for edge in edges)
        has_product = any(
            each.kind is NodeKind.ELEMENTWISE and each.attr in ("multiply", "square")
            for each in node.inputs
        )
        is_plain = function in ("add", "subtract") and is_table and not has_product
        return is_plain and all(reader in self._graph.readings for reader in readers)


def _dimension_of(edge: Edge, dimension: int) -> int:
    """That of the source which runs along this one of the reader's space, or -1."""
    return edge.subscript.index(dimension) if dimension in edge.subscript else -1
