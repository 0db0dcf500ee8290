"""Joins the results that attention has for each piece of the keys."""

from __future__ import annotations

import math
from functools import partial
from operator import add

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import U32, Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gpu.teams import Team, TeamShape, paired
from lanewise.kernels.gpu.weights import higher, weight_of
from lanewise.kernels.normalize.weights import finite_level, normalized, share_of
from lanewise.kernels.operands import unravel
from lanewise.targets.target import Target

PIECES_OF_A_THREAD = 4


@dataclass(frozen=True)
class GpuJoinSpec:
    """A team takes a vector of the result. `results` is dense, [piece, row, column], and `highest`
    and `total` are [piece, row]."""

    type: Type
    team: TeamShape
    clears_nans: bool
    rank: int
    epilogue: Epilogue

    @property
    def threads(self) -> int:
        return self.team.threads

    def build(self, target: Target) -> Kernel:
        b, element, top = (
            GpuBuilder("attention_join"),
            self.type.element,
            partial(higher, target=target),
        )
        team, count, pieces = (
            Team(b, self.team, target),
            b.integer("count", U32),
            b.integer("pieces", U32),
        )
        *sizes, across = (b.integer(f"size{axis}", U32) for axis in range(1, self.rank))
        item = b.let(b.group() * self.team.teams + team.index)
        inside = b.let(ops.minimum(item, count - 1))
        row, column = unravel(b, inside, [across])
        tops, totals, results = [], [], []
        for turn in range(PIECES_OF_A_THREAD):
            piece = team.member + turn * self.team.size
            at = wide(ops.minimum(piece, pieces - 1))
            place = (at * b.integer("all_rows") + wide(row)) * element.bytes
            highest, total = (b.load(element, b.pointer(n) + place) for n in ("highest", "total"))
            place = (at * wide(count) + wide(inside)) * self.type.bytes
            results.append(
                ops.select(piece < pieces, b.load(self.type, b.pointer("results") + place), 0)
            )
            tops.append(ops.select(piece < pieces, highest, -math.inf))
            totals.append(total)
        level = b.let(finite_level(team.fold(top, [paired(top, tops)])[0]))
        weights = [
            b.let(t * weight_of(x - level, target)) for x, t in zip(tops, totals, strict=True)
        ]
        terms = [result * weight for result, weight in zip(results, weights, strict=True)]
        sums, total = team.fold(add, [paired(add, terms), paired(add, weights)])
        with b.when((item < count) & ops.eq(team.member, 0)):
            indices = [*map(wide, unravel(b, row, sizes)), wide(column) * self.type.lanes]
            out = self.epilogue.declare(b, self.rank, target).at(indices)
            out.finish(normalized(sums, share_of(total), self.clears_nans))
        return b.finish()
