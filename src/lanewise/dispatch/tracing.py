"""Runs a function on traced values, and keeps what it did."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.dispatch.borrowing import settle
from lanewise.dispatch.freshness import arguments as inventory
from lanewise.dispatch.freshness.arguments import Inventory
from lanewise.dispatch.outputs import Template, check_outs, flatten_results
from lanewise.graph.nodes import Graph, Kind, Node, live_nodes
from lanewise.graph.numbers import Number
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.expressions import convert
from lanewise.ops.operands import array_node
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.layouts import Layout
from lanewise.schedule.lowering import Dataflow


class NumberProgram(NamedTuple):
    """Computes the floats that kernels take from those that a call reaches."""

    tail: list[Any]  # the values of the numbers after those; the steps fill in the computed ones
    steps: list[tuple[int, Callable[..., Any], tuple[int, ...]]]
    passed: list[int]

    def __call__(self, numbers: Sequence[Any]) -> list[float]:
        values = [*numbers, *self.tail]
        for position, function, operands in self.steps:
            values[position] = function(*[values[operand] for operand in operands])
        try:
            return [float(values[position]) for position in self.passed]
        except TypeError:
            raise ArgumentError(
                f"arithmetic on the floats {list(numbers)} gives a complex number; expected a real"
            ) from None


class Trace(NamedTuple):
    flow: Dataflow
    template: Template  # how the results are nested
    numbers: NumberProgram
    fixed: tuple[int, ...]  # the call's floats for whose values alone the trace holds

    def signature(self) -> Hashable:
        """Equal for traces that can share a program."""
        index = {node: position for position, node in enumerate(self.flow.nodes)}
        slots = {node: position for position, node in enumerate(self.flow.numbers)}
        nodes = [
            (n.kind, n.shape, n.dtype, slots.get(n, n.attr), *map(index.get, n.inputs))
            for n in self.flow.nodes
        ]
        results = tuple(index[result] for result in self.flow.results)
        return tuple(nodes), results, tuple(self.flow.arrays), self.template


class Traced(NamedTuple):
    """A trace, and what of the call it must not keep."""

    trace: Trace
    arrays: list[Any]
    lifetimes: set[Lifetime]
    refusals: int  # how many calls could not be traced, although the function went on


def trace(
    found: Inventory,
    names: Sequence[str],
    run: Callable[[list[Any]], Any],
    outs: Sequence[Any] | None,
) -> Traced:
    """`run` gets a stand-in for each value that was added to the inventory, under these names."""
    graph = Graph(is_repeated=not found.follows)
    graph.numbers += found.numbers
    try:
        with graph:
            stand_ins = _StandIns(found, graph)
            template, results = flatten_results(run([stand_ins.next(name) for name in names]))
            settle(graph)
            if outs is not None:
                check_outs(outs, results)
                results = list(map(_in_byte_order, results, outs))
        return Traced(
            _finished(graph, results, template, len(found.numbers)),
            graph.arrays,
            graph.lifetimes,
            graph.refusals,
        )
    finally:
        graph.clear()


def called(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str = ""
) -> Any:
    """Arguments that do not fit the signature give our own error."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        given = f"{name} was given {len(args)} arguments: " if name else ""
        raise DTypeError(f"{given}{error}") from None


def _in_byte_order(result: Node, out: Any) -> Node:
    if out.dtype.isnative:
        return result
    bits = np.dtype(f"u{out.dtype.itemsize}")
    return convert(convert(result, bits, "bitcast"), bits, "byteswap")


def _finished(graph: Graph, results: list[Node], template: Template, reached: int) -> Trace:
    nodes = live_nodes(graph.nodes, results + graph.checks)
    numbers = [node for node in nodes if node.kind is Kind.NUMBER]
    flow = Dataflow(nodes, results, list(map(Layout.of, graph.arrays)), numbers)
    steps = [(position, *step) for position, step in graph.number_steps.items()]
    program = NumberProgram(graph.numbers[reached:], steps, [node.attr for node in numbers])
    return Trace(
        flow, template, program, tuple(sorted(p for p in graph.fixed_numbers if p < reached))
    )


class _StandIns:
    def __init__(self, found: Inventory, graph: Graph) -> None:
        self._entries = enumerate(zip(found.tokens, found.values, strict=True))
        self._arrays: Iterator[Any] = iter(found.arrays)
        self._numbers = iter([Number(graph, position) for position in range(len(found.numbers))])
        self._rebuilt: dict[int, Any] = {}

    def next(self, name: str) -> Any:
        position, (token, value) = next(self._entries)
        if token[0] == inventory.ARRAY:
            return Tensor(array_node(next(self._arrays), name), read_only=True)
        if token[0] == inventory.CONSTANT:
            return Tensor(as_tensor(value, name).node, read_only=True)
        if token[0] == inventory.NUMBER:
            return next(self._numbers)
        if token[0] == inventory.FORM:
            labels = [slot.label.replace("{name}", name) for slot in token[1].slots]
            self._rebuilt[position] = token[1].rebuild(value, list(map(self.next, labels)))
            return self._rebuilt[position]
        return self._rebuilt[token[1]] if token[0] == inventory.AGAIN else value
