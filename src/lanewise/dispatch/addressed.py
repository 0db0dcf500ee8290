"""Native calls that take their arrays as bare addresses.

They serve a front end that has checked the layouts itself, and allocates the results. The
arguments are the carriers, the arrays' addresses, the floats, and the results' addresses. A
*carrier* is an array whose length is the value of a symbol.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.collector import collector_paused
from lanewise.base.conditions import Point
from lanewise.base.counters import counters
from lanewise.base.sizes import is_size
from lanewise.dispatch.compiled import settings_of
from lanewise.dispatch.pipeline import build
from lanewise.dispatch.sized import SizedCompiled
from lanewise.dispatch.symbols import LEAST_SIZE, Symbols
from lanewise.dispatch.tracing import NumberProgram, TracedCall, finished
from lanewise.graph.nodes import Graph, TraceState
from lanewise.graph.numbers import computed_number, traced_number
from lanewise.ops.operands import array_node
from lanewise.ops.pytrees import TreeDef
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.layouts import NO_WRITES, Address, Expected, FloatArgument, Layout
from lanewise.runtime.memory.views import Array
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.native.sized_executable import Signature
from lanewise.schedule.lowering import Outs
from lanewise.schedule.stages import Program, steps_of
from lanewise.targets.options import Options

# From the arrays and the floats to the results, and the new values of arrays by their position.
AddressedFunction = Callable[[list[Tensor], list[Any]], tuple[Sequence[Any], dict[int, Any]]]

CARRIED = range(LEAST_SIZE, 1 << 62)  # the values that a symbol may have
_LONGEST_CARRIER = np.broadcast_to(np.uint8(0), (CARRIED.stop,))


def carrier(value: int) -> Array:
    return _LONGEST_CARRIER[:value]


class CarriedSymbols(Symbols):
    def __init__(self) -> None:
        super().__init__(is_public=False)
        self.carriers: list[Layout] = []

    def new(self, value: int) -> Any:
        """A Size, for a value in CARRIED."""
        position = len(self.carriers)
        self.carriers.append(self.layout(position, carrier(value), [position + 1]))
        return self.carriers[-1].shape[0]

    def evaluated(self, values: Sequence[int], shapes: Sequence[Sequence[Any]]) -> list[Any]:
        """Tuples of ints, for these values of the symbols. It needs the compile lock."""
        with self.algebra.at(Point(values)):
            return [tuple([n.value if is_size(n) else n for n in each]) for each in shapes]


class AddressedCall:
    """Making one needs the compile lock, and `options` must be in force."""

    call: Callable[..., Any]
    numbers: NumberProgram
    outputs: Sequence[Layout]

    def __init__(
        self,
        function: AddressedFunction,
        symbols: CarriedSymbols,
        arrays: Sequence[Layout],
        floats: Sequence[float],
        outs: Sequence[Layout | None],
        options: Options,
        team: int = 0,
    ) -> None:
        """No array that is written may overlap another. `team` is as an Executable's."""
        self._options, self._team, self._sized = options, team, None
        with collector_paused():
            traced = traced_on_layouts(function, symbols, arrays, floats)
            self.fixed = {at: floats[at].hex() for at in traced.trace.fixed}
            if symbols.carriers:
                self._sized = sized = _SizedAddresses(traced, options, symbols, outs, team)
                self.call, self.numbers, self.outputs = sized.call, sized.numbers, sized.outputs
                return
            self._graph, self.numbers = traced.trace.graph, traced.trace.numbers
            self.variant = build(self._graph, settings_of(options), outs, self._link)
        self.call, self.outputs = self.variant.call, self.variant.program.outputs
        del self._graph

    def serves(self, carriers: Sequence[Array]) -> bool:
        """Whether it holds for these sizes. It then has their plans. It needs the compile lock."""
        return self._sized is None or self._sized.complete(carriers)

    def _link(self, program: Program) -> Executable:
        floats = [FloatArgument(node.dtype) for node in self._graph.flow.parameters]
        return Executable(
            steps_of(program.items),
            settings_of(self._options).target,
            [*_addresses(self._graph.arrays), *floats, *_addresses(program.outputs)],
            (),
            flush_denormals=self._options.flush_denormals,
            team=self._team,
        )


class _SizedAddresses(SizedCompiled):
    def __init__(
        self, traced: TracedCall, options: Options, symbols: Symbols, outs: Outs, team: int
    ) -> None:
        self._team = team
        super().__init__(traced, options, symbols, outs)

    def _as_called(self, signature: Signature) -> Signature:
        self.outputs = signature.outputs
        inputs, arrays = list(signature.inputs), slice(len(self.sources), self._arrays)
        inputs[arrays] = _addresses(inputs[arrays])
        inputs += _addresses(signature.outputs)
        return signature._replace(
            inputs=inputs, outputs=(), in_place=None, writes=NO_WRITES, team=self._team
        )


def _addresses(arrays: Sequence[object]) -> list[Expected]:
    return [Address()] * len(arrays)


def traced_on_layouts(
    function: AddressedFunction,
    symbols: CarriedSymbols,
    arrays: Sequence[Layout],
    floats: Sequence[float],
) -> TracedCall:
    state, first = TraceState(), len(symbols.carriers)
    state.allows_inexact = True
    state.numbers += floats
    graph = Graph(state)
    counters.traced += 1
    symbols.algebra.on_floats = computed_number
    try:
        with graph:
            nodes = [array_node(each, "a tensor") for each in (*symbols.carriers, *arrays)]
            numbers = [traced_number(state, at) for at in range(len(floats))]
            results, changed = function([Tensor(n, read_only=True) for n in nodes[first:]], numbers)
            stored = [as_tensor(each, "a result").node for each in (*results, *changed.values())]
        written = tuple([first + position for position in changed])
        trace = finished(graph, stored, TreeDef(), len(floats), written)
        return TracedCall(trace, state.arrays, state.lifetimes, 0, state.tables, len(floats), ())
    finally:
        symbols.algebra.on_floats = None
        graph.clear()
