"""Chooses which runs become loops, where their rounds begin, and how many make one body."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.base.sizes import present
from lanewise.graph.nodes import SEVERAL, VIEWS, Node, NodeKind
from lanewise.graph.records import Update
from lanewise.graph.rounds import PerRound, is_ragged
from lanewise.schedule.regions import MOST_TERMS
from lanewise.schedule.rolling.body import FEW_STATEMENTS, Body, IrregularError, Surroundings
from lanewise.schedule.rolling.periods import Repetition, long_runs
from lanewise.schedule.strides import MOVES, base_of

_LONGEST_LAG = 8  # rounds, after which a value is still read
_FUSED_TERMS = 64  # of a body that is one pass over memory
_LARGE_STATE = 256  # elements, from which on copying it costs more than a step does
_MOST_FOLDED = 1 << 24  # elements, in all values of a run that is computed once, from constants
_FAILED_WORK = 8  # times the statements, after which nothing more is tried


def choose_bodies(
    outer: Surroundings,
    exact_runs: Sequence[Repetition],
    exact: Sequence[int],
    loose: Sequence[int],
) -> list[Body]:
    """In order. The longest runs are tried first, so an outer loop is found before those in it."""
    runs = set(exact_runs)
    pending = [(3 * (run.start - run.stop), 3, run) for run in runs]
    if len(set(loose)) < len(set(exact)):
        pending += [(2 * (r.start - r.stop), 2, r) for r in long_runs(loose) if r not in runs]
    heapq.heapify(pending)
    bodies, is_free, patience = [], np.ones(len(exact), bool), _FAILED_WORK * len(exact)
    while pending and patience > 0:
        _, rank, run = heapq.heappop(pending)
        parts = _free_parts(run, is_free)
        if parts == [run]:
            try:
                body, parts = _body_of(outer, run), []
            except IrregularError:
                middle, body = run.start + run.count // 2 * run.period, None
                parts = [run._replace(stop=middle), run._replace(start=middle)]
                patience -= run.stop - run.start
            if body is not None:
                bodies.append(body)
                is_free[body.run.start : body.run.stop] = False
        for part in filter(lambda part: part.is_long, parts):
            heapq.heappush(pending, (rank * (part.start - part.stop), rank, part))
    return sorted(bodies, key=lambda body: body.run.start)


def _free_parts(
    run: Repetition, is_free: np.ndarray[tuple[int], np.dtype[np.bool_]]
) -> list[Repetition]:
    if not is_free[run.start : run.stop].any():
        return []
    edges = np.flatnonzero(np.diff(is_free[run.start : run.stop], prepend=False, append=False))
    return [
        Repetition(start, stop, run.period)
        for start, stop in (edges + run.start).reshape(-1, 2).tolist()
    ]


def _body_of(outer: Surroundings, run: Repetition) -> Body | None:
    """None if the run is better left as it is."""
    run = _aligned(outer, run)
    is_fused = _is_one_expression(outer, run)
    if is_fused and run.stop - run.start <= MOST_TERMS:
        return None
    statements = outer.statements[run.start : run.stop]
    is_folded = len(statements) <= FEW_STATEMENTS and all(n.is_constant for n in statements)
    if is_folded and sum(map(_size, statements)) <= _MOST_FOLDED:
        return None
    together = _rounds_together(outer, run)
    if is_fused:
        together *= max(min(_FUSED_TERMS // (together * run.period), run.count // 8), 1)
    elif _wants_two_buffers(outer, run) and run.count >= 4 * together:
        together *= 2
    for rounds, skipped in ((together, 0), (together, together), (2 * together, 0)):
        start, period = run.start + skipped * run.period, rounds * run.period
        count = (run.stop - start) // period
        try:
            if count >= 2:
                body = Body(outer, Repetition(start, start + count * period, period))
                return body if _is_worthwhile(body) else None
        except IrregularError:
            continue
    raise IrregularError


def _earlier_reads(outer: Surroundings, run: Repetition) -> Iterator[tuple[int, int, Node]]:
    """In the last round, the reads that the round before does alike: the reader's index, that of
    the statement that it reads, and the operand."""
    statements, index = outer.statements, outer.index
    for at in range(run.stop - run.period, run.stop):
        pairs = zip(statements[at].inputs, statements[at - run.period].inputs, strict=False)
        for operand, before in pairs:
            source = index.get(base_of(operand), -1)
            is_near = max(at - _LONGEST_LAG * run.period, run.start) <= source
            if is_near and index.get(base_of(before)) == source - run.period:
                yield at, source, operand


def _aligned(outer: Surroundings, run: Repetition) -> Repetition:
    """Whole rounds, which begin where the least is carried over, and else end as the run does."""
    period, reach = run.period, dict[int, int]()
    first = run.stop - period
    for at, source, _ in _earlier_reads(outer, run):
        slot = (source - first) % period
        reach[slot] = max(reach.get(slot, 0), at - source)
    changes = np.zeros(2 * period + 1, np.int64)
    for slot, distance in reach.items():
        node = outer.statements[first + slot]
        weight = 1 << 44 if node.dtype is SEVERAL else _size(node) + _LARGE_STATE
        changes[slot + 1] += weight
        changes[slot + 1 + distance % period] -= weight
    carried = np.cumsum(changes)[:-1].reshape(2, period).sum(0)
    stop = run.stop - int(np.argmin(np.roll(carried[::-1], 1)))
    return Repetition(stop - (stop - run.start) // period * period, stop, period)


def _rounds_together(outer: Surroundings, run: Repetition) -> int:
    """So many that values pass only to the next body, and each array stays where it is."""
    first, lag, cycle = run.stop - run.period, 1, 1
    for at, source, operand in _earlier_reads(outer, run):
        reader, rounds = outer.statements[at], -((source - first) // run.period)
        lag = max(lag, rounds)
        if rounds and isinstance(reader.attr, Update) and operand is reader.inputs[0]:
            cycle = math.lcm(cycle, rounds)
    return -(-lag // cycle) * cycle


def _is_one_expression(outer: Surroundings, run: Repetition) -> bool:
    """Whether its rounds, as they are, would fuse."""
    last = outer.statements[run.stop - run.period : run.stop]
    if any(node.kind is not NodeKind.ELEMENTWISE for node in last):
        return False
    for _, _, operand in _earlier_reads(outer, run):
        while operand.kind in MOVES:
            operand = operand.inputs[0]
        if operand is not base_of(operand):
            return False
    before = outer.statements[run.stop - 2 * run.period : run.stop - run.period]
    return all(_size(a) == _size(b) for a, b in zip(before, last, strict=True))


def _wants_two_buffers(outer: Surroundings, run: Repetition) -> bool:
    """Whether a round makes a large array anew. Two rounds can then take turns with its memory."""
    first = run.stop - run.period
    sizes = [_size(outer.statements[s]) for _, s, _ in _earlier_reads(outer, run) if s < first]
    last = outer.statements[first : run.stop]
    made = max((_size(node) for node in last if not isinstance(node.attr, Update)), default=0)
    return any(_LARGE_STATE <= size < 2 * made for size in sizes)


def _is_worthwhile(body: Body) -> bool:
    """Unless it is too long for that, a run stays as it is where that would be faster."""
    if body.run.stop - body.run.start > FEW_STATEMENTS:
        return True
    for node in body.nodes:
        packs = node.kind is NodeKind.OPERATION and node.attr.packs_constants
        if packs and any(_moves_in_a_constant(each, body.stacks) for each in node.inputs[1:]):
            return False
        is_folded = node.is_constant and node.inputs and node.kind not in VIEWS
        if is_folded and _size(node) >= _LARGE_STATE and not is_ragged(node.shape):
            return False
    return True


def _moves_in_a_constant(node: Node, stacks: Sequence[Node]) -> bool:
    """As the weights of a network's layers may, which are packed if each layer has its stage."""
    is_constant, moves = node.is_constant, base_of(node) in stacks
    while node is not base_of(node):
        moves |= node.kind is NodeKind.SLICE and any(type(w[0]) is PerRound for w in node.attr)
        node = node.inputs[0]
    return is_constant and moves


def _size(node: Node) -> int:
    return math.prod(map(present, node.shape))
