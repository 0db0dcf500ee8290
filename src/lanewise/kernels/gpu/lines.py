"""Softmax and the norms: a team of threads takes each line, or a part of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from operator import add

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import U32, Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.line_statistics import STATISTICS, Summary, unless_past
from lanewise.kernels.gpu.teams import Combine, Team, TeamShape, lanes_in, paired
from lanewise.kernels.operands import Access, Cursor, Operand, unravel
from lanewise.targets.target import Target

_OPERAND_BYTES = 64  # of the epilogue's operands, that a thread loads before it stores


class LinePass(Enum):
    HELD = "held"  # a line is read once, into registers
    STREAMED = "streamed"  # it is read for its summary, and again for the results
    SUMMARIZE = "summarize"  # each part of it leaves a summary
    MERGE = "merge"  # the inputs are such summaries, and become one
    APPLY = "apply"  # which is given


@dataclass(frozen=True)
class GpuLinesSpec:
    """If a team's threads are adjacent, vectors run along the lines, whose axes are the arrays'
    last. Otherwise they run across the lines, whose axes are first.

    `lines` and `length` count vectors on the side that has them. `pre` makes the elements of
    the inputs, unless those are summaries.
    """

    kind: str
    role: LinePass
    type: Type  # the vector that is computed with
    team: TeamShape
    turns: int  # vectors that a thread holds at once
    whole_turns: int  # those of them that surely lie in the line
    kept_rank: int
    line_rank: int
    inputs: tuple[Operand, ...]
    pre: Formula | None
    epilogue: Epilogue | None

    @property
    def threads(self) -> int:
        return self.team.threads

    def build(self, target: Target) -> Kernel:
        return _GpuLinesWriter(self, target).write()


class _Turn(NamedTuple):
    indices: list[Expr]  # from the line's start. Past its end, those of its last vector
    exists: Expr | None
    values: Sequence[Expr]  # a vector of padded elements, or a summary


class _GpuLinesWriter:
    def __init__(self, spec: GpuLinesSpec, target: Target) -> None:
        b = self.b = GpuBuilder(spec.kind)
        self.spec, self.target, self.team = spec, target, Team(b, spec.team, target)
        self.statistic, self.along = STATISTICS[spec.kind](b, target), spec.team.is_adjacent
        self.rank, lanes = spec.kept_rank + spec.line_rank, spec.type.lanes
        self.kept_lanes, self.line_lanes = (1, lanes) if self.along else (lanes, 1)
        self.summary_type = spec.type.with_lanes(self.kept_lanes)

        block, self.part = b.group(), const(U32, 0)
        self.start, self.stop = const(U32, 0), self._size("length")
        if spec.role in (LinePass.SUMMARIZE, LinePass.APPLY):
            self.part, block = unravel(b, block, [self._size("blocks")])
            self.start = b.let(self.part * self._size("share"))
            self.stop = b.let(ops.minimum(self.start + self._size("share"), self.stop))
        line, lines = b.let(block * spec.team.teams + self.team.index), self._size("lines")
        self.line_exists = line < lines
        kept = self._indices(ops.minimum(line, lines - 1), "kept", spec.kept_rank, self.kept_lanes)
        self.place = kept if self.along else [index(0)] * spec.line_rank + kept
        self.inputs = self._cursors("in", spec.inputs)

    def write(self) -> Kernel:
        role, team_fold = self.spec.role, partial(self._fold, self.team)
        if role is LinePass.HELD:
            turns = self._read(self.start)
            xs, exists = [turn.values[0] for turn in turns], [turn.exists for turn in turns]
            count = ops.cast(self.stop * self.line_lanes, self.spec.type.element)
            summary = self.statistic.summary(xs, exists, count, team_fold)
            self._finish(turns, self.statistic.function(summary, count))
        elif role is LinePass.APPLY:
            self._apply([cursor.load(self.kept_lanes) for cursor in self._summaries()])
        else:
            summary = self.statistic.merged([self._summarize()], team_fold)
            (self._apply if role is LinePass.STREAMED else self._leave)(summary)
        return self.b.finish()

    def _size(self, name: str) -> Expr:
        return self.b.integer(name, U32)

    def _indices(self, flat: Expr, stem: str, rank: int, lanes: int) -> list[Expr]:
        sizes = [self._size(f"{stem}{axis}") for axis in range(1, rank)]
        *outer, inner = map(wide, unravel(self.b, flat, sizes))
        return [*outer, inner * lanes]

    def _cursors(self, stem: str, operands: Sequence[Operand]) -> list[Cursor]:
        declared = (o.declare(self.b, f"{stem}{i}", self.rank) for i, o in enumerate(operands))
        return [cursor.at(self.place) for cursor in declared]

    def _summaries(self) -> list[Cursor]:
        operand = Operand(self.spec.type.element, Access.DENSE)
        return self._cursors("summary", [operand] * len(self.statistic.EMPTY))

    def _fold(self, team: Team | None, combine: Combine, *terms: Sequence[Expr]) -> list[Expr]:
        if self.along:
            terms = tuple([lane for term in each for lane in lanes_in(term)] for each in terms)
        own = [self.b.let(paired(combine, each)) for each in terms]
        return own if team is None else team.fold(combine, own)

    def _read(self, start: Expr) -> list[_Turn]:
        """All loads come before the first use, so that they are under way together."""
        b, spec, loaded = self.b, self.spec, []
        first = b.let(start + self.team.member)
        for turn in range(spec.turns):
            ahead, is_whole = turn * spec.team.size, turn < spec.whole_turns
            position = first + ahead
            if is_whole and spec.line_rank == 1:  # the offset then folds into the instruction
                indices = [wide(first) * self.line_lanes + ahead * self.line_lanes]
            else:
                inside = position if is_whole else ops.minimum(position, self.stop - 1)
                indices = self._indices(inside, "line", spec.line_rank, self.line_lanes)
            indices = [index(0)] * (spec.kept_rank * self.along) + indices
            values = [cursor.at(indices).load(spec.type.lanes) for cursor in self.inputs]
            loaded.append(_Turn(indices, None if is_whole else position < self.stop, values))
        return [turn._replace(values=self._padded(turn)) for turn in loaded]

    def _padded(self, turn: _Turn) -> list[Expr]:
        spec, statistic = self.spec, self.statistic
        if spec.pre is None:
            return list(map(partial(unless_past, turn.exists), turn.values, statistic.EMPTY))
        x = broadcast(apply_formula(spec.pre, turn.values, self.target)[0], spec.type.lanes)
        x = unless_past(turn.exists, widen(x, spec.type.element), statistic.PADDING)
        return [self.b.let(x)]

    def _summarize(self) -> Summary:
        """Of this thread's elements."""
        b, spec, statistic, fold = self.b, self.spec, self.statistic, partial(self._fold, None)
        empty = [const(self.summary_type, number) for number in statistic.EMPTY]
        step, each = spec.turns * spec.team.size, const(spec.type.element, self.line_lanes)
        with b.loop(self.stop, start=self.start, step=step, carry=empty, never_empty=True) as loop:
            turns = self._read(loop.counter)
            parts = [turn.values for turn in turns]
            if spec.role is not LinePass.MERGE:
                exists = [turn.exists for turn in turns]
                count = paired(add, [unless_past(inside, each, 0) for inside in exists])
                parts = [statistic.summary([part[0] for part in parts], exists, count, fold)]
            loop.next = statistic.merged([loop.carried, *parts], fold)
        return loop.results

    def _leave(self, summary: Summary) -> None:
        b = self.b
        offset = wide(self.part) * b.integer("part_bytes")
        with b.when(self.line_exists & ops.eq(self.team.member, 0)):
            for cursor, value in zip(self._summaries(), summary, strict=True):
                cursor.shifted(offset).store(value)

    def _apply(self, summary: Summary) -> None:
        b, spec = self.b, self.spec
        length = ops.cast(self._size("elements"), spec.type.element)
        function, step = self.statistic.function(summary, length), spec.turns * spec.team.size
        with b.range(self.stop, start=self.start, step=step, never_empty=True) as start:
            self._finish(self._read(start), function)

    def _finish(self, turns: Sequence[_Turn], function: Callable[[Expr], Expr]) -> None:
        """No load may pass a store, so those of several turns come first."""
        b, epilogue, lanes = self.b, self.spec.epilogue, self.spec.type.lanes
        assert epilogue is not None
        operands = self._cursors("post", epilogue.operands)
        outputs = self._cursors("out", epilogue.outputs)
        loaded_bytes = lanes * sum(
            max(operand.type.bytes, 4 // lanes) for operand in epilogue.operands
        )
        together = max(_OPERAND_BYTES // max(loaded_bytes, 1), 1)
        with b.when(self.line_exists):
            for first in range(0, len(turns), together):
                batch = turns[first : first + together]
                loaded = [[o.at(turn.indices).load(lanes) for o in operands] for turn in batch]
                for (indices, exists, (x,)), values in zip(batch, loaded, strict=True):
                    with b.when(self.line_exists if exists is None else exists):
                        results = apply_formula(
                            epilogue.formula, [function(x), *values], self.target
                        )
                        for output, result in zip(outputs, results, strict=True):
                            output.at(indices).store(broadcast(result, lanes))
