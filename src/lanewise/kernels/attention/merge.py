"""Joins the partial results of attention that ran on several pieces of the keys in parallel."""

from __future__ import annotations

import math

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.normalize.weights import finite_level, normalized, share_of, weight
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target

# The columns of a piece's partial result: its highest score, the sum of its weights, and from
# there on the weighted sum of its values, in whole vectors.
HIGHEST, TOTAL, VALUES = 0, 1, 16


def declare_partials(b: Builder, type: Type, batch_rank: int) -> Cursor:
    """Its axes are those of the batch, then queries, pieces and columns."""
    return Operand(type.element, Access.DENSE).declare(b, "partials", batch_rank + 3)


@dataclass(frozen=True)
class MergeSpec:
    """Scratch has a weight for each piece."""

    type: Type
    epilogue: Epilogue
    batch_rank: int
    clears_nans: bool

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("attention_merge"), self.batch_rank
        starts, extents = task_box(b, rank + 1)
        partials = declare_partials(b, self.type, rank)
        epilogue = self.epilogue.declare(b, rank + 2, target)
        with places(b, starts, extents) as place:
            self._merge(partials.at(place), epilogue.at(place))
        return b.finish()

    def _merge(self, partials: Cursor, epilogue: EpilogueCursor) -> None:
        b, type, element = partials.b, self.type, self.type.element
        pieces = b.integer("pieces")

        def entry(piece: Expr, column: Expr | int, lanes: int = 1) -> Expr:
            return partials.moved(-2, piece).moved(-1, column).load(lanes)

        with b.loop(pieces, carry=[const(element, -math.inf)], never_empty=True) as loop:
            loop.next = [ops.maximum(entry(loop.counter, HIGHEST), loop.carried[0])]
        level = b.let(finite_level(loop.results[0]))
        with b.loop(pieces, carry=[const(type, 0)], never_empty=True) as loop:
            highest = broadcast(entry(loop.counter, HIGHEST), type.lanes)
            decay = b.let(weight(highest, level, epilogue.target))
            b.store(SCRATCH + loop.counter * type.bytes, decay)
            loop.next = [ops.muladd(decay, entry(loop.counter, TOTAL), loop.carried[0])]
        share = b.let(share_of(loop.results[0]))

        def raw_at(column: Expr) -> Expr:
            with b.loop(pieces, carry=[const(type, 0)], never_empty=True) as sums:
                values = entry(sums.counter, column + VALUES, type.lanes)
                decay = b.load(type, SCRATCH + sums.counter * type.bytes)
                sums.next = [ops.muladd(values, decay, sums.carried[0])]
            return normalized(sums.results[0], share, self.clears_nans)

        epilogue.finish_row(b.integer("value_depth"), type.lanes, raw_at)
