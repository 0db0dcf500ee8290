"""Teams: the threads of a work-group that share a line, and how they combine their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.gpu.statements import WARP
from lanewise.targets.gpu import engine_of
from lanewise.targets.target import Target

Combine = Callable[[Expr, Expr], Expr]  # commutative
_MOST_READS = 16  # of local memory by each thread, for a value and a barrier


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def paired(combine: Combine, values: Sequence[Expr]) -> Expr:
    """Combined as a tree."""
    half = len(values) // 2
    if not half:
        return values[0]
    return combine(paired(combine, values[:half]), paired(combine, values[half:]))


def lanes_in(vector: Expr) -> list[Expr]:
    return [ops.lanes_of(vector, lane) for lane in range(vector.type.lanes)]


@dataclass(frozen=True)
class TeamShape:
    """All are powers of two. Neighbouring threads are in one team, or else in neighbouring ones."""

    threads: int  # in the work-group
    size: int
    is_adjacent: bool = True

    @property
    def teams(self) -> int:
        return self.threads // self.size

    def __str__(self) -> str:
        return f"{self.teams} teams of {self.size} threads"


class Team:
    """Warps exchange registers, on CUDA. All else goes through local memory."""

    def __init__(self, b: GpuBuilder, shape: TeamShape, target: Target) -> None:
        self.b, self.shape, self.thread = b, shape, b.thread()
        self._spacing = 1 if shape.is_adjacent else shape.teams
        self._warp = WARP if engine_of(target) == "cuda" else 1
        self.member = b.let(self.thread // self._spacing % shape.size)
        self.index = self.thread // shape.size if shape.is_adjacent else self.thread % shape.teams

    def fold(self, combine: Combine, values: Sequence[Expr]) -> list[Expr]:
        """Each value, combined over the team. All members get the same bits."""
        b = self.b
        values = [b.let(value) for value in values]
        for distance, count in self._levels():
            values = [b.let(paired(combine, row)) for row in self._gather(values, distance, count)]
        return values

    def scan(self, combine: Combine, neutral: Expr, run: Sequence[Expr]) -> tuple[list[Expr], Expr]:
        """From each member's own running totals to the team's, and the last of all.

        At each level, a block of members adds the very total that the block before it ends on, as
        in Sklansky's scan. So rounding never makes a running sum fall.
        """
        b, run, total = self.b, list(run), run[-1]
        for distance, count in self._levels():
            (totals,) = self._gather([total], distance, count)
            *ends, total = accumulate(totals, lambda x, y: b.let(combine(x, y)))
            block, before = self.thread // distance % count, neutral
            for number, end in enumerate(ends):
                before = b.let(ops.select(block > number, end, before))
            run = [b.let(combine(before, value)) for value in run]
        return run, total

    def _levels(self) -> Iterator[tuple[int, int]]:
        """For each, how far apart in threads the blocks are that it joins, and how many."""
        distance, end = self._spacing, self._spacing * self.shape.size
        while distance < end:
            count = 2 if distance < self._warp else min(end // distance, _MOST_READS)
            yield distance, count
            distance *= count

    def end_round(self) -> None:
        """In a loop, lets the next round use the same local memory."""
        if self.shape.size > 1 and self._spacing * self.shape.size > self._warp:
            self.b.barrier()

    def _gather(self, values: Sequence[Expr], distance: int, count: int) -> list[list[Expr]]:
        """Each value from `count` members that lie `distance` threads apart, between whom all
        agree. They come in order, except that in a warp this thread's own is always last."""
        b, thread, spacing = self.b, self.thread, self._spacing
        if distance < self._warp:
            return [[b.exchange(value, distance), value] for value in values]
        slots, within = self.shape.threads // distance * spacing, thread % spacing
        memory = b.local(slots * sum(value.type.bytes for value in values))
        tables = []
        for value in values:
            tables.append(memory)
            memory += slots * value.type.bytes
        own = wide(thread // distance * spacing + within)
        with b.when(thread % distance < spacing):
            for table, value in zip(tables, values, strict=True):
                b.store(table + own * value.type.bytes, value)
        b.barrier()
        first = b.let(wide(thread // (distance * count) * (count * spacing) + within))
        return [
            [b.load(x.type, table + (first + i * spacing) * x.type.bytes) for i in range(count)]
            for table, x in zip(tables, values, strict=True)
        ]
