"""The three ways to run a loop: inside the native call, unrolled, or round by round from Python."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.errors import ShapeError, UnsupportedError
from lanewise.base.sizes import most
from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.dispatch.varying import EVERY_ARGUMENT
from lanewise.graph.dtypes import BOOL, FLOAT32, INT64
from lanewise.graph.nodes import current_graph
from lanewise.onnx.data_values import known, known_count
from lanewise.onnx.limits import MOST_UNROLLED, check_size
from lanewise.onnx.randomness import drawing_from, sources
from lanewise.onnx.sequences import Earlier, NoTensor, Stack, TensorSequence
from lanewise.onnx.structure import Port
from lanewise.onnx.subgraphs import ModelTrace, Subgraph
from lanewise.onnx.values import Value, traced
from lanewise.ops.calls import Parameters
from lanewise.ops.collecting import Collected, RoundResults, collecting_loop
from lanewise.ops.counts import count_operand
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import current_evaluator, run_time_size

_FEW_ROUNDS = 32  # are unrolled, so that they stay one native call
# A loop that may end early gets room for all its rounds if that is no more than this.
_SPARE_BYTES = 16 << 20


class ModelLoop(NamedTuple):
    # From the body, a round's number, the state and the `scanned` values: whether the loop goes on,
    # the new state, and a row for each stack. It refers to no traced value by itself.
    step: Callable[..., tuple[Value, Sequence[Value], Sequence[Value]]]
    body: Subgraph
    limit: Value  # of the rounds, or None
    starts: Value
    state: Sequence[Value]
    row_ports: Sequence[Port]
    scanned: Sequence[Value] = ()


def run(loop: ModelLoop) -> list[Value]:
    """The last state, and then the stacks."""
    if (results := loop.body.attempt(partial(_natively, loop))) is not None:
        return results  # type: ignore[no-any-return]
    values = [*loop.state, *loop.body.captured.values()]
    is_short = type(loop.limit) is np.ndarray and loop.limit.item() <= _FEW_ROUNDS
    if is_short or any(isinstance(each, NoTensor) for each in values):
        return _unrolled(loop)
    return _from_python(loop)


def _is_true(value: Value) -> bool:
    """Whether that is known without running anything."""
    return type(value) is np.ndarray and bool(value.item())


def _truth(value: Value) -> Any:
    return traced(value).astype(BOOL).reshape(())


def _natively(loop: ModelLoop) -> list[Value]:
    """A sequence in the state may only grow, and what each round adds to it is a row too."""
    lists = [i for i, each in enumerate(loop.state) if type(each) is TensorSequence]
    state = [traced(each) for i, each in enumerate(loop.state) if i not in lists]
    count = None
    if loop.limit is not None and (lists or loop.row_ports):
        count = most(known_count(loop.limit), 0)
    limit: Any = None if loop.limit is None else traced(loop.limit).astype(INT64).reshape(())
    limit = limit if count is None else count_operand(count, INT64)
    starts = _truth(loop.starts) if limit is None else _truth(loop.starts) & (limit > 0)
    added: list[int] = []  # for each sequence, the items of a round
    is_counted = has_room = False

    def body(number: Tensor, tensors: list[Tensor]) -> RoundResults:
        nonlocal is_counted
        old: list[Any] = list(tensors)
        for i in lists:
            old.insert(i, TensorSequence([Earlier()]))
        goes_on, new, rows = loop.step(loop.body, number, old, loop.scanned)
        is_counted = count is not None and _is_true(goes_on) and _is_true(loop.starts)
        items = [_added(new[i], old[i]) for i in lists]
        added[:] = [len(each) for each in items]
        rows = [*map(traced, rows), *[np.stack(each) for each in items if each]]
        goes_on = _truth(goes_on) if limit is None else _truth(goes_on) & (number + 1 < limit)
        kept = [traced(each) for i, each in enumerate(new) if i not in lists]
        return RoundResults(goes_on, kept, [(number, row) for row in rows])

    def room(rows: list[Tensor]) -> int | None:
        nonlocal has_room
        size = sum(row.size * row.dtype.itemsize for row in rows)
        has_room = count is not None and (is_counted or count <= _SPARE_BYTES // most(size, 1))
        for row in rows if has_room else ():
            check_size((count or 0, *row.shape))
        return count if has_room else None

    found: Collected = collecting_loop(starts, state, body, room)
    stacks = found.stacks
    if (loop.row_ports or any(added)) and not is_counted:
        rounds = run_time_size(found.rounds)
        if not has_room:  # the first run only counted
            found = collecting_loop(starts, state, body, lambda _: rounds)
        stacks = [each[:rounds] for each in found.stacks]
    results: list[Any] = list(found.state)
    grown = iter(stacks[len(loop.row_ports) :])
    for i, items in zip(lists, added, strict=True):
        sequence = loop.state[i]
        if items:
            rows = next(grown)
            rows = rows.reshape((rows.shape[0] * items, *rows.shape[2:]))
            sequence = sequence.extended(Stack(rows))
        results.insert(i, sequence)
    return [*results, *stacks[: len(loop.row_ports)]]


def _added(new: Any, old: TensorSequence) -> list[Tensor]:
    if type(new) is not TensorSequence:
        raise ShapeError("a round turns a sequence into a tensor; expected a sequence")
    return list(map(traced, new.added_to(old)))


def _unrolled(loop: ModelLoop) -> list[Value]:
    limit = math.inf if loop.limit is None else known_count(loop.limit)
    goes_on, state, rounds, tracing = loop.starts, loop.state, list[Any](), loop.body.tracing
    while len(rounds) < limit and known(goes_on).item():
        tracing.unrolled += 1
        if tracing.unrolled > MOST_UNROLLED:
            raise UnsupportedError(
                f"the model's loops have more than {MOST_UNROLLED:,} rounds that must be traced "
                "one by one; expected fewer, or a state that keeps its shapes"
            )
        goes_on, state, rows = loop.step(loop.body, np.array(len(rounds)), state, loop.scanned)
        rounds.append(list(map(traced, rows)))
    return [*state, *_stacks(rounds, loop.row_ports)]


def _stacks(rounds: Sequence[Sequence[Value]], ports: Sequence[Port]) -> list[Value]:
    if not rounds:
        shapes = [[n if type(n) is int else 0 for n in port.shape or ()] for port in ports]
        return [np.empty((0, *s), p.dtype or FLOAT32) for s, p in zip(shapes, ports, strict=True)]
    columns = list(zip(*rounds, strict=True))
    for first, *others in columns:
        if any(each.shape != first.shape for each in others):
            raise ShapeError(f"a scan output changes its shape; expected {first.shape} each round")
    return list(map(np.stack, columns))


def _from_python(loop: ModelLoop) -> list[Value]:
    """The body is compiled by itself, with run-time sizes, so its shapes may change."""
    block, captured, tracing = loop.body
    names = [name for name in captured if name not in tracing.constants]
    if block.compiled is None:
        block.compiled = Dispatcher(
            Parameters(), is_trusted=True, varying=EVERY_ARGUMENT._replace(is_public=False)
        )
    dispatcher, step, ports = block.compiled, loop.step, loop.row_ports
    dependence, constants = tracing.dependence, tracing.constants
    allows_inexact = current_graph().state.allows_inexact
    groups = [loop.state, loop.scanned, [captured[name] for name in names], sources.get()]
    ends = list(itertools.accumulate(map(len, groups), initial=0))

    def one_round(
        number: Any, state: Any, scanned: Any, outer: Any, seeds: Any, inexact: bool
    ) -> Any:
        current_graph().state.allows_inexact = inexact
        values = {**constants, **dict(zip(names, outer, strict=True))}
        body = Subgraph.of(block, values, ModelTrace(dependence, constants))
        with np.errstate(all="ignore"), drawing_from(seeds):
            goes_on, new, rows = step(body, number, state, scanned)
        return _truth(goes_on), tuple(map(traced, new)), tuple(map(traced, rows))

    def all_rounds(limit: Any, goes_on: Any, *arrays: Any) -> list[Any]:
        state, *rest = [arrays[a:b] for a, b in itertools.pairwise(ends)]
        rounds, number, count = [], 0, limit.item()
        while number < count and goes_on:
            arguments = np.array(number), state, *rest, allows_inexact
            goes_on, state, rows = dispatcher.call(one_round, arguments, {})
            rounds += [rows] * bool(rows)
            number += 1
        return [*state, *_stacks(rounds, ports)]

    limit = np.array(np.iinfo(INT64).max) if loop.limit is None else loop.limit
    given = [limit, loop.starts, *itertools.chain.from_iterable(groups)]
    return current_evaluator().host_call(all_rounds, [traced(x).node for x in given], "a loop")
