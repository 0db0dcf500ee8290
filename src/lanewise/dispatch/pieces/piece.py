"""A part of a trace's graph, compiled by itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.base.sizes import Size, replaced_sizes
from lanewise.dispatch import cache
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.pieces.expressions import Expression, expression_of
from lanewise.dispatch.sized import SizedCompiled
from lanewise.dispatch.symbols import Symbols
from lanewise.dispatch.tracing import NumberProgram, Trace, TracedCall
from lanewise.dispatch.varying import can_bind
from lanewise.dispatch.writes import Written
from lanewise.graph.control import Control
from lanewise.graph.dataflow import CallGraph, Dataflow
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.pytrees import TreeDef
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Array, dense_strides
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.options import Options

_MOST_VARIANTS = 8
_BYTES_PER_NODE = 3000
# For a profile: each piece that runs, with its inputs and its symbols.
watched_runs: ContextVar[list[Any] | None] = ContextVar("lanewise_pieces", default=None)


class Excerpt:
    """The nodes that some results need beyond the values that are known, as a graph of its own.

    Its sizes are Expressions, and all is numbered anew, so equal parts of traces are equal.
    """

    def __init__(
        self,
        results: Sequence[Node],
        checks: Sequence[Node],
        known: Mapping[Node, int],
        arrays: Sequence[Any],
        written: Sequence[int] = (),
    ) -> None:
        """`known` values, and the `written` ones, are given by their position among `arrays`."""
        self._symbols: dict[int, int] = {}
        inputs = {position: i for i, position in enumerate(written)}
        shapes: dict[int, Any] = {}
        new: dict[Node, Node] = {}
        self.floats: list[int] = []  # their positions among the trace's numbers
        parameters = []
        for node in _needed([*results, *checks], known):
            shape = replaced_sizes(node.shape, self._expression)
            if node in known or node.kind is NodeKind.ARRAY:
                position = known.get(node, node.attr)
                shapes[position], index = shape, inputs.setdefault(position, len(inputs))
                new[node] = Node(NodeKind.ARRAY, (), shape, node.dtype, index, len(new))
            elif node.kind is NodeKind.NUMBER:
                new[node] = Node(node.kind, (), (), node.dtype, len(self.floats), len(new))
                self.floats.append(node.attr)
                parameters.append(new[node])
            else:
                new[node] = _changed(node, new, self._expression, Size)
        for position, result in zip(written[::-1], results[::-1], strict=False):
            shapes[position] = new[result].shape
        self.inputs = list(inputs)
        self.has_all_inputs = all(arrays[position] is not None for position in inputs)
        layouts = [_layout(arrays[at], shapes.get(at)) for at in inputs if arrays[at] is not None]
        ends = ([new[node] for node in nodes] for nodes in (results, checks))
        flow = Dataflow(list(new.values()), parameters, *ends)
        self.graph = CallGraph(flow, tuple(layouts), False, tuple(range(len(written))))
        self.symbols = list(self._symbols)  # the trace's numbers for them

    def _expression(self, size: Size) -> Any:
        return expression_of(size, lambda n: self._symbols.setdefault(n, len(self._symbols)))


def _needed(wanted: Iterable[Node], known: Mapping[Node, int]) -> list[Node]:
    found, pending = set(), list(wanted)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if node not in known and 0 not in node.shape:
                pending += node.inputs
    return sorted(found, key=lambda node: node.position)


def _layout(array: Array, shape: Any) -> Layout:
    """An array with a run-time size is passed in C's order, and has no strides here."""
    is_sized = shape is not None and Expression in map(type, shape)
    return Layout(shape, (), array.dtype) if is_sized else Layout.of(array)


def _changed(
    node: Node, new: Mapping[Node, Node], change: Callable[[Any], Any], kind: type
) -> Node:
    attr, inputs = node.attr, tuple(map(new.get, node.inputs, node.inputs))
    if isinstance(attr, Control):
        attr = replace(attr, blocks=tuple([_changed_flow(b, change, kind) for b in attr.blocks]))
    elif node.kind is not NodeKind.CONSTANT:
        attr = replaced_sizes(attr, change, kind)
    if node.kind is NodeKind.SIZE and type(attr) is int:
        return Node(NodeKind.LITERAL, (), (), node.dtype, np.int64(attr).tobytes(), len(new))
    shape = replaced_sizes(node.shape, change, kind)
    return Node(node.kind, inputs, shape, node.dtype, attr, len(new), node.origin)


def _changed_flow(flow: Dataflow, change: Callable[[Any], Any], kind: type) -> Dataflow:
    new: dict[Node, Node] = {}
    for node in flow.nodes:
        new[node] = _changed(node, new, change, kind)
    ends = ([new[node] for node in nodes] for nodes in (flow.parameters, flow.results, flow.checks))
    return Dataflow(list(new.values()), *ends)


class Piece(cache.PartialKey):
    """An excerpt's graph with its compiled code."""

    def __init__(
        self, graph: CallGraph, options: Options, lifetimes: Iterable[Lifetime], *device: Hashable
    ) -> None:
        super().__init__()
        self.graph, self._options = graph, options
        self.nbytes = len(graph.flow.nodes) * _BYTES_PER_NODE
        self._reordered = [
            i for i, each in enumerate(graph.arrays) if each.shape and not each.strides
        ]
        self._sized: list[SizedCompiled] = []
        self._plain: tuple[Sequence[int], Compiled] | None = None
        cache.keep((Piece, options, graph, *device), self, lifetimes)

    @staticmethod
    def of(graph: CallGraph, options: Options, lifetimes: Iterable[Lifetime]) -> Piece:
        found = cache.find((Piece, options, graph))
        return found if type(found) is Piece else Piece(graph, options, lifetimes)

    def run(self, arrays: list[Any], floats: list[float], symbols: list[int]) -> list[Any]:
        given = arrays[: len(self.graph.written)]
        for i in self._reordered:
            arrays[i] = np.ascontiguousarray(arrays[i])
        if (runs := watched_runs.get()) is not None:
            runs.append((self, [*arrays, *floats], symbols))
        results = self._results(arrays, floats, symbols)
        for array, copy in zip(given, arrays, strict=False):
            if copy is not array:
                array[...] = copy
        return results

    def _results(self, arrays: list[Any], floats: list[float], symbols: list[int]) -> list[Any]:
        if symbols and can_bind(self._options):
            # The binder reads symbols from shapes, so each comes as an array without memory.
            carriers = [np.ndarray((n,), bool, b"\0", 0, (0,)) for n in symbols]
            inputs = [*arrays, *carriers, *floats]
            for compiled in self._sized:
                if (results := compiled.run(inputs, None)) is not None:
                    return results
            with compile_lock:
                found = self._ready(inputs, carriers)
            if found is not None and (results := found.run(inputs, None)) is not None:
                return results
        return self.compiled(symbols).run([*arrays, *floats], None)

    def compiled(self, symbols: Sequence[int], arrays: Sequence[Any] | None = None) -> Compiled:
        """For these very sizes. Only a GPU's piece depends on the `arrays`."""
        plain = self._plain
        if plain is None or plain[0] != symbols:
            with compile_lock:
                plain = self._plain = symbols, Compiled(self._trace(symbols), self._options, None)
        return plain[1]

    def _ready(self, inputs: Sequence[Any], carriers: Sequence[Any]) -> SizedCompiled | None:
        found = next((each for each in self._sized if each.complete(inputs)), None)
        if found is not None or len(self._sized) >= _MOST_VARIANTS:
            return found
        symbols, first = Symbols(is_public=False), len(self.graph.arrays)
        layouts = [symbols.layout(i, each, [i + 1]) for i, each in enumerate(carriers, first)]
        trace = self._trace([layout.shape[0] for layout in layouts], layouts)
        traced = TracedCall(trace, [], set(), 0, [], 0, ())
        self._sized.append(made := SizedCompiled(traced, self._options, symbols, None))
        return made if made.complete(inputs) else None

    def _trace(self, symbols: Sequence[int], carriers: Sequence[Layout] = ()) -> Trace:
        graph = self.graph
        if symbols:

            def evaluate(size: Expression) -> Any:
                return size.at(symbols)

            arrays = list(graph.arrays)
            for i in self._reordered:
                shape, dtype = (
                    replaced_sizes(arrays[i].shape, evaluate, Expression),
                    arrays[i].dtype,
                )
                arrays[i] = Layout(shape, dense_strides(shape, dtype.itemsize), dtype)
            flow = _changed_flow(graph.flow, evaluate, Expression)
            graph = graph._replace(flow=flow, arrays=(*arrays, *carriers))
        written = Written(graph.writes, ["an array"] * len(graph.arrays))
        return Trace(graph, TreeDef(tuple), NumberProgram([], [], []), (), written)
