"""The trace stage: runs a function on traced values, and keeps the graph that it records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from lanewise.base.counters import counters
from lanewise.base.errors import ArgumentError
from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import fields_hidden
from lanewise.dispatch.borrowing import read_contents, settle
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.disguises import call_only, plain_type
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.integers import numbers_vary, passed_ints
from lanewise.dispatch.freshness.pytree import Unpredictable
from lanewise.dispatch.freshness.sized_builtins import taking_sizes
from lanewise.dispatch.outputs import check_outs, flatten_results
from lanewise.graph.dataflow import CallGraph, Dataflow, live_nodes
from lanewise.graph.nodes import Graph, HostTable, Node, NodeKind, TraceState
from lanewise.graph.numbers import traced_number
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.expressions import convert
from lanewise.ops.likeness import has_c_order, library_of
from lanewise.ops.operands import array_node
from lanewise.ops.pytrees import TreeDef
from lanewise.ops.sealed import Sealed, has_own_arithmetic
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.layouts import Layout
from lanewise.targets.options import current_options


class NumberProgram(NamedTuple):
    """Repeats the trace's Python arithmetic on a call's floats, to get those that kernels take."""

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
    graph: CallGraph
    tree: TreeDef  # how the results are nested
    numbers: NumberProgram
    fixed: tuple[int, ...]  # the call's floats for whose values alone the trace holds


class TracedCall(NamedTuple):
    """A trace, with the arrays and constants of its call, which the cache must not keep alive."""

    trace: Trace
    arrays: list[Any]
    lifetimes: set[Lifetime]
    refusals: int  # how many calls could not be traced, although the function went on
    tables: list[HostTable]
    floats: int  # how many the call reaches


def trace(
    flat: FlatArguments,
    arrays: Sequence[Any],
    names: Sequence[str],
    run: Callable[[list[Any]], Any],
    outs: Sequence[Any] | None,
    *,
    is_operation: bool,
) -> TracedCall:
    """Calls `run` with the unflattened arguments, in which arrays and floats are traced values.

    `arrays` are those of `flat`, or layouts with run-time sizes that stand for them.

    Raises `Unpredictable` if the function needs an object itself, and not its stand-in.
    """
    state = TraceState(None if flat.follows else read_contents)
    graph = Graph(state)
    counters.traced += 1
    state.numbers += flat.numbers
    if not is_operation:
        state.passed_ints, state.numbers_vary = passed_ints(flat), numbers_vary(flat)
        state.tests_identity = flat.tests_identity
    try:
        with graph:
            stand_ins = _StandIns(flat, arrays, state, is_operation)
            values = [stand_ins.next(name) for name in names]
            with (
                nullcontext() if flat.follows else stand_ins.seen_through(flat),
                nullcontext() if arrays is flat.arrays else fields_hidden(arrays),
            ):
                tree, results = flatten_results(run(values))
            settle(state)
            if outs is not None:
                check_outs(outs, results)
                results = list(map(_in_byte_order, results, outs))
        return TracedCall(
            _finished(graph, results, tree, len(flat.numbers)),
            state.arrays,
            state.lifetimes,
            state.refusals,
            state.tables,
            len(flat.numbers),
        )
    finally:
        graph.clear()
        if state.objection:  # whatever the function made of the error
            raise Unpredictable(state.objection)


def _in_byte_order(result: Node, out: Any) -> Node:
    if out.dtype.isnative:
        return result
    bits = result.dtype if result.dtype.kind == "c" else np.dtype(f"u{out.dtype.itemsize}")
    return convert(convert(result, bits, "bitcast"), bits, "byteswap")


def _finished(graph: Graph, results: list[Node], tree: TreeDef, reached: int) -> Trace:
    """`reached` counts the floats that the call itself reaches. The trace computed the others."""
    state, nodes = graph.state, live_nodes(graph.nodes, results + graph.checks)
    numbers = [node for node in nodes if node.kind is NodeKind.NUMBER]
    flow = Dataflow(nodes, numbers, results, graph.checks)
    allows_inexact = state.allows_inexact and not current_options().strict_floats
    call = CallGraph(flow, tuple(map(Layout.of, state.arrays)), allows_inexact)
    steps = [(position, *step) for position, step in state.number_steps.items()]
    program = NumberProgram(state.numbers[reached:], steps, [node.attr for node in numbers])
    return Trace(call, tree, program, tuple(sorted(p for p in state.fixed_numbers if p < reached)))


class _StandIns:
    def __init__(
        self, flat: FlatArguments, arrays: Sequence[Any], state: TraceState, is_operation: bool
    ) -> None:
        self._aliases, self._is_operation = dict(flat.aliases()), is_operation
        self._entries = enumerate(zip(flat.tokens, flat.values, strict=True))
        self._arrays: Iterator[Any] = iter(arrays)
        self._has_sizes = arrays is not flat.arrays
        self._numbers = iter(
            [traced_number(state, position) for position in range(len(flat.numbers))]
        )
        self._rebuilt: dict[int, Any] = {}

    def next(self, name: str) -> Any:
        position, (token, value) = next(self._entries)
        made = self._rebuilt[position] = self._made(token, value, name)
        return self._rebuilt[self._aliases[position]] if position in self._aliases else made

    def seen_through(self, flat: FlatArguments) -> AbstractContextManager[None]:
        from lanewise.dispatch.freshness.questions import Original, seeing_through  # few need it

        originals, roots = {}, []
        for position, made in self._rebuilt.items():
            if made is flat.values[position]:
                roots.append(made)
            elif position not in self._aliases:
                originals[id(made)] = Original(position, flat.values[position])
        return seeing_through(originals, roots, flat.asked)

    def _made(self, token: flattening.Token, value: Any, name: str) -> Any:
        if token[0] == flattening.ARRAY:
            return self._array(value, name)
        if token[0] == flattening.CONSTANT:
            return Tensor(as_tensor(value, name).node, read_only=True)
        if token[0] == flattening.NUMBER:
            return next(self._numbers)
        if token[0] == flattening.NODE:
            labels = [slot.label.replace("{name}", name) for slot in token[1].slots]
            was_operation = self._is_operation
            self._is_operation &= not token[1].captures  # as what a `post` function reaches
            rebuilt = token[1].rebuild(value, list(map(self.next, labels)))
            self._is_operation = was_operation
            return call_only(value, rebuilt, name) if token[1].is_disguised else rebuilt
        if token[0] == flattening.AGAIN:
            return self._rebuilt[token[1]]
        if value is type:
            return plain_type
        return taking_sizes(value) if self._has_sizes else value

    def _array(self, original: Any, name: str) -> Tensor | Sealed:
        array = next(self._arrays)
        tensor = Tensor(array_node(array, name), read_only=True)
        tensor.is_ordered, tensor.is_scalar = has_c_order(array), False
        if self._is_operation:  # whose meaning does not depend on the kind of an array
            return tensor
        if has_own_arithmetic(original):
            return Sealed(tensor, type(original), name)
        tensor.library = library_of(original)
        if isinstance(original, np.ndarray):
            tensor.original = original
            tensor.graph.state.has_subclasses |= type(original) is not np.ndarray
        return tensor
