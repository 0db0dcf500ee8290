"""The trace stage: runs a function on traced values, and keeps the graph that it records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

from lanewise.base.collector import collector_paused
from lanewise.base.counters import counters
from lanewise.base.errors import ArgumentError, TraceError
from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import fields_hidden
from lanewise.dispatch.borrowing import read_contents, settle
from lanewise.dispatch.containers import is_repeatable
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.integers import numbers_vary, passed_ints
from lanewise.dispatch.freshness.pytree import Unpredictable
from lanewise.dispatch.outputs import check_outs, flatten_results
from lanewise.dispatch.stand_ins import StandIns
from lanewise.dispatch.writes import Written, in_byte_order
from lanewise.graph.dataflow import CallGraph, Dataflow, live_nodes
from lanewise.graph.nodes import Graph, HostTable, Node, NodeKind, Restart, TraceState
from lanewise.graph.origins import RUNNING_LINE
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.pytrees import TreeDef
from lanewise.runtime.memory.layouts import Layout
from lanewise.targets.options import current_options

NEEDS_VALUES = "Python needs the contents of its arrays"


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


class UnchangedNumbers(NumberProgram):
    """Hands a call's floats on, to a program that needs more than those."""

    def __call__(self, numbers: Sequence[Any]) -> list[float]:
        return list(numbers)


class Trace(NamedTuple):
    graph: CallGraph
    tree: TreeDef  # how the results are nested
    numbers: NumberProgram
    fixed: tuple[int, ...]  # the call's floats for whose values alone the trace holds
    written: Written


class TracedCall(NamedTuple):
    """A trace, with the arrays and constants of its call, which the cache must not keep alive."""

    trace: Trace
    arrays: list[Any]
    lifetimes: set[Lifetime]
    refusals: int  # how many calls could not be traced, although the function went on
    tables: list[HostTable]
    floats: int  # how many the call reaches
    effects: Sequence[Any]  # see `CacheEntry`
    ending: Any = None  # if it was cut into pieces; the trace's graph is then empty


class Means(NamedTuple):
    """What a jit function's trace may resort to."""

    promoted: set[Any] | None  # None, unless its code is intercepted
    falls_back: bool


def trace(
    flat: FlatArguments,
    arrays: Sequence[Any],
    names: Sequence[str],
    run: Callable[[list[Any]], Any],
    outs: Sequence[Any] | None,
    means: Means | None,
    make_cutter: Callable[..., Any] | None = None,
) -> TracedCall:
    """Calls `run` with the unflattened arguments, in which arrays and floats are traced values.

    `arrays` are those of `flat`, or layouts with run-time sizes that stand for them. An
    operation has no `means`. With `make_cutter`, the trace may be cut into pieces.

    Raises `Unpredictable` if the function needs an object itself, and not its stand-in.
    """
    is_operation, cutters = means is None, list[Any]()
    state = TraceState(None if flat.follows else read_contents)
    graph, pauses = Graph(state), ExitStack()
    state.check_growth = partial(_check_growth, pauses)
    graph.origin = None if is_operation else RUNNING_LINE
    counters.traced += 1
    state.numbers += flat.numbers
    if not is_operation:
        state.passed_ints, state.numbers_vary = passed_ints(flat), numbers_vary(flat)
        state.tests_identity = flat.tests_identity
    try:
        stand_ins = StandIns(flat, arrays, graph, is_operation)
        if make_cutter is not None:
            given = stand_ins.writable, len(flat.numbers)
            state.evaluator = partial(_cutter, cutters, make_cutter, graph, *given)
            state.falls_back = means is not None and means.falls_back
        with graph, stand_ins.session or nullcontext(), _intercepting(state, means):
            values = [stand_ins.next(name) for name in names]
            with (
                nullcontext() if flat.follows else stand_ins.seen_through(flat),
                nullcontext() if arrays is flat.arrays else fields_hidden(arrays),
            ):
                returned = run(values)
            changed = [each for each in stand_ins.writable if each.is_changed()]
            # As in NumPy, to return an array that was written to is to return that very array.
            same = {} if outs else {id(each.tensor): each.position for each in changed}
            tree, results = flatten_results(returned, same)
            refills = stand_ins.refills(results) if state.evaluator and not is_operation else []
            shown = returned if not results else None
            del returned, values  # what still refers to a traced value is then the program's state
            if not (flat.follows or is_operation):
                stand_ins.replace_stored(graph, flat, refills, results)
            elif not all(map(is_repeatable, refills)):
                state.objection = state.objection or "it puts objects into a list or dict"
            may_be_empty = refills or state.falls_back or state.is_cut
            if not (results or may_be_empty) and (is_operation or not stand_ins.may_write()):
                raise TraceError(
                    f"the function returned {shown!r}; expected an array, or a tuple of them"
                )
            effects, ending = stand_ins.session.effects if stand_ins.session else (), None
            if state.evaluator and (refills or state.is_cut):
                ending = state.evaluator().ending(tree, results, effects, refills)
                results, changed, outs, graph.checks, state.arrays = [], [], None, [], []
            settle(state)
            if outs is not None:
                check_outs(outs, results)
                results = list(map(in_byte_order, results, outs))
            results += [each.new_value() for each in changed]
        written = tuple([each.position for each in changed])
        return TracedCall(
            finished(graph, results, tree, len(flat.numbers), written),
            state.arrays,
            state.lifetimes,
            state.refusals,
            state.tables,
            len(flat.numbers),
            effects,
            ending,
        )
    except Exception as error:
        if means is not None and means.promoted is None and (state.refusals or state.unchanged):
            raise Restart from error
        raise
    finally:
        for cutter in cutters:
            cutter.close()
        graph.clear()
        pauses.close()
        if state.objection:  # whatever the function made of the error
            raise Unpredictable(state.objection)


def _cutter(made: list[Any], make: Callable[..., Any], *arguments: Any) -> Any:
    if not made:
        made.append(make(*arguments))
    return made[0]


def _intercepting(state: TraceState, means: Means | None) -> AbstractContextManager[None]:
    if means is None or means.promoted is None:
        return nullcontext()
    from lanewise.dispatch.freshness.interception import intercepting  # few functions need it

    return intercepting(state, means.promoted)


def _check_growth(pauses: ExitStack, graph: Graph) -> None:
    from lanewise.schedule.rolling.growth import check_growth  # few traces are that long

    pauses.enter_context(collector_paused())
    check_growth(graph)


def finished(
    graph: Graph, results: list[Node], tree: TreeDef, reached: int, written: tuple[int, ...]
) -> Trace:
    """`reached` counts the floats that the call itself reaches. The trace computed the others."""
    state, nodes = graph.state, live_nodes(graph.nodes, results + graph.checks)
    numbers = [node for node in nodes if node.kind is NodeKind.NUMBER]
    flow = Dataflow(nodes, numbers, results, graph.checks)
    allows_inexact = state.allows_inexact and not current_options().strict_floats
    call = CallGraph(flow, tuple(map(Layout.of, state.arrays)), allows_inexact, written)
    steps = [(position, *step) for position, step in state.number_steps.items()]
    program = NumberProgram(state.numbers[reached:], steps, [node.attr for node in numbers])
    fixed = tuple(sorted(p for p in state.fixed_numbers if p < reached))
    names = state.array_names if written else ()
    return Trace(call, tree, program, fixed, Written(call.writes, names))
