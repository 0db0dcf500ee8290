"""Records a graph anew, with a `Repeat` for each of its loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.graph import shaping
from lanewise.graph.control import Control, Repeat
from lanewise.graph.dataflow import Dataflow, NestedGraph
from lanewise.graph.nodes import SEVERAL, VIEWS, DType, Graph, Node, NodeKind
from lanewise.graph.spans import Span, whole
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.rolling.levels import Level, RolledLoop, Tree
from lanewise.schedule.strides import moves_by_round
from lanewise.schedule.superseded import with_early_copies

_FEWEST_MERGED = 3


def with_loops(flow: Dataflow, first_float: int, depth: int = 0) -> Dataflow:
    """`first_float` is its first parameter's position among a call's arguments, if it is a call's
    graph. `depth` loops lie around it."""
    flow = with_early_copies(flow)
    tree = Tree({node: at for at, node in enumerate(flow.parameters, first_float)})
    root = tree.root = Level(tree, flow.nodes, depth)
    root.find_loops(flow.results, flow.checks)
    if not root.loops and not any(isinstance(node.attr, Control) for node in root.statements):
        return flow
    root.find_needed(flow.results)
    graph, recorder = Graph(), _LoopRecorder(tree)
    recorder.graphs[root] = graph
    parameters = list(map(recorder.value, flow.parameters))
    recorder.record(root)
    results = list(map(recorder.value, flow.results))
    return Dataflow(graph.nodes, parameters, results, graph.checks)


class _LoopRecorder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.graphs: dict[Level, Graph] = {}
        self._new: dict[Node, Node] = {}
        self._rows: dict[Node, tuple[Node, int]] = {}  # of the values that a loop has collected

    def record(self, level: Level) -> None:
        """Statements keep their order, which decides what may be overwritten."""
        at = 0
        while at < len(level.statements):
            loop = level.loop_at(at)
            if loop is not None:
                self._record_loop(loop)
            elif level.statements[at] in level.needed:
                self.value(level.statements[at])
            at = at + 1 if loop is None else loop.body.run.stop
        for check in level.checks:
            if level.loop_at(level.index.get(check, -1)) is None:
                self.graphs[level].checks.append(self.value(check))

    def value(self, node: Node) -> Node:
        chain = [node]
        while self._is_open_view(chain[-1]):
            chain.append(chain[-1].inputs[0])
        for each in reversed(chain):
            if each not in self._new:
                self._new[each] = self._made(each)
        return self._new[node]

    def _is_open_view(self, node: Node) -> bool:
        is_known = node in self._new or node in self._rows
        return node.kind in VIEWS and not is_known and 0 not in node.shape

    def _made(self, node: Node) -> Node:
        level = self._tree.level_of(node)
        graph, attr = self.graphs[level], node.attr
        if node in self._rows:
            with graph:
                return _rows_of(*self._rows[node], 1, 1, node.shape, 0)
        if node.inputs and 0 in node.shape:
            return _zeros(graph, node.shape, node.dtype)
        if node.kind is NodeKind.CONCATENATE:
            with graph:
                parts, graph.origin = self._parts(node), node.origin
                return shaping.concatenate(parts, attr)
        if node.kind is NodeKind.OPERATION and isinstance(attr, Control):
            attr = replace(attr, blocks=tuple([with_loops(b, 0, level.depth) for b in attr.blocks]))
        inputs, graph.origin = tuple(map(self.value, node.inputs)), node.origin
        new = graph.add(node.kind, inputs, node.shape, node.dtype, attr)
        if new.is_constant and moves_by_round(node):
            new.is_constant = False
        return new

    def _parts(self, join: Node) -> list[Node]:
        """The inputs of a join. Evenly spaced rows that a loop has collected make one."""
        sources = [
            self._rows.get(part.inputs[0] if _is_reshape(part) else part) for part in join.inputs
        ]
        parts, at = [], 0
        while at < len(sources):
            count, step = _evenly_spaced(sources, join.inputs, at)
            if (source := sources[at]) is not None and count >= _FEWEST_MERGED:
                parts.append(_rows_of(*source, count, step, join.inputs[at].shape, join.attr))
                at += count
            else:
                parts.append(self.value(join.inputs[at]))
                at += 1
        return parts

    def _record_loop(self, loop: RolledLoop) -> None:
        if loop.inner is None:
            return
        outer, body = self.graphs[loop.outer], loop.body
        inner = self.graphs[loop.inner] = NestedGraph(outer)
        for each in loop.parameters:
            self._new[each] = inner.parameter(each.shape, each.dtype)
        self.record(loop.inner)
        block, captured = inner.finish(list(map(self.value, loop.results)))
        first = [self.value(state.first) for state in body.states]
        first += [_zeros(outer, *each.type) for each in loop.parameters[len(first) :]]
        repeat, inputs = Repeat((block,), body.run.count, len(body.states)), (*first, *captured)
        types = [each.type for each in first]
        only = types[0] if len(types) == 1 else ((), SEVERAL)
        results = [node := outer.add(NodeKind.OPERATION, inputs, only[0], only[1], repeat)]
        if len(types) != 1:
            results = [outer.add(NodeKind.RESULT, (node,), *t, i) for i, t in enumerate(types)]
        if block.checks:
            outer.checks.append(node)
        for piece, (number, row) in loop.places.items():
            if row is None:
                self._new[piece] = results[number]
            else:
                self._rows[piece] = results[number], row


def _is_reshape(node: Node) -> bool:
    return node.kind is NodeKind.RESHAPE and 0 not in node.shape


def _zeros(graph: Graph, shape: Shape, dtype: DType) -> Node:
    zero = graph.add(NodeKind.LITERAL, (), (), dtype, bytes(dtype.itemsize))
    return graph.add(NodeKind.BROADCAST, (zero,), shape, dtype)


def _evenly_spaced(
    sources: Sequence[tuple[Node, int] | None], parts: Sequence[Node], at: int
) -> tuple[int, int]:
    """How many parts from this one on are, and the step between their rows."""
    first, second = [*sources[at : at + 2], None][:2]
    if first is None or second is None or first[1] == second[1]:
        return 1, 1
    count, step = 1, second[1] - first[1]
    while (
        at + count < len(sources)
        and sources[at + count] == (first[0], first[1] + count * step)
        and len({parts[at + count].shape, parts[at].shape}) == 1
    ):
        count += 1
    return count, step


def _rows_of(array: Node, row: int, count: int, step: int, shape: Shape, axis: int) -> Node:
    """Rows of an array, each reshaped, and then joined along an axis."""
    rows = shaping.sliced(array, [Span(row, count, step), *map(whole, array.shape[1:])])
    if count == 1:
        return shaping.reshape(rows, shape)
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    rows = shaping.transpose(shaping.reshape(rows, (count, *shape)), order)
    return shaping.reshape(rows, (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))
