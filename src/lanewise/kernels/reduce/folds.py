"""The ways to fold many vectors into one, and the loop that does so along a row.

A few vectors at a time are combined plainly, into a leaf. A sum of floats then adds its leaves
with their rounding errors carried along, so its error does not grow with their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I32, Type

LEAF = 16  # the most vectors that one register takes in plainly
MOST_LEAVES = 4096  # beyond this, the sum of the rounding errors loses accuracy itself


@dataclass(frozen=True)
class Fold:
    """A running total is a list of vectors: the value and, if `compensated`, its error."""

    kind: str  # sum, min or max
    compensated: bool = False
    keeps_nan: bool = True  # whether min and max must; they are faster if they need not

    def identity(self, type: Type) -> Expr:
        if self.kind == "sum":
            return const(type, 0)
        lowest, highest = (-math.inf, math.inf) if type.is_float else (type.lowest, type.highest)
        return const(type, lowest if self.kind == "max" else highest)

    def combine(self, total: Expr, x: Expr) -> Expr:
        if self.kind == "sum":
            return total + x
        best = ops.maximum(x, total) if self.kind == "max" else ops.minimum(x, total)
        return ops.select(ops.ne(x, x), x, best) if x.type.is_float and self.keeps_nan else best

    def fused(self, total: Expr, x: Expr) -> Expr:
        """As `combine`, but a product that is summed is not rounded first."""
        if self.kind == "sum" and x.op is Op.MUL:
            return ops.muladd(x.args[0], x.args[1], total)
        return self.combine(total, x)

    def combine_all(self, values: Sequence[Expr]) -> Expr:
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return self.combine(self.combine_all(values[:half]), self.combine_all(values[half:]))

    def start(self, type: Type) -> list[Expr]:
        return [self.identity(type)] * (1 + self.compensated)

    def add_leaf(self, total: Sequence[Expr], leaf: Expr) -> list[Expr]:
        if not self.compensated:
            return [self.combine(total[0], leaf)]
        before, error = total
        after = before + leaf
        taken = after - before
        return [after, error + ((before - (after - taken)) + (leaf - taken))]

    def result(self, total: Sequence[Expr]) -> Expr:
        if not self.compensated:
            return total[0]
        value, error = total
        return ops.select(abs(error) < math.inf, value + error, value)

    def across_lanes(self, x: Expr) -> Expr:
        if x.type.is_integer:
            op = {"sum": Op.REDUCE_ADD, "min": Op.REDUCE_MIN, "max": Op.REDUCE_MAX}[self.kind]
            return ops.reduce(op, x)
        return self.halved(x, 1)

    def across_each(self, rows: Sequence[Expr]) -> Expr:
        """A vector of `across_lanes` of as many rows as there are lanes, with the same bits."""
        lanes = span = rows[0].type.lanes
        while span > 1:
            span //= 2
            low = [lane // span * 2 * span + lane % span for lane in range(lanes)]
            pairs = (rows[first : first + 2] for first in range(0, len(rows), 2))
            rows = [
                self.combine(ops.shuffle(pair, low), ops.shuffle(pair, [i + span for i in low]))
                for pair in pairs
            ]
        return rows[0]

    def halved(self, x: Expr, lanes: int) -> Expr:
        """Combines the halves of `x` until `lanes` are left."""
        while x.type.lanes > lanes:
            half = x.type.lanes // 2
            x = self.combine(ops.lanes_of(x, 0, half), ops.lanes_of(x, half, half))
        return x

    def masked(self, x: Expr, count: Expr) -> Expr:
        """`x` with the identity in its lanes from `count` on."""
        return ops.select(_lanes_below(x.type, count), x, self.identity(x.type))

    def skipping(self, x: Expr, count: Expr) -> Expr:
        """`x` with the identity in its first `count` lanes."""
        return ops.select(_lanes_below(x.type, count), self.identity(x.type), x)


def _lanes_below(type: Type, count: Expr) -> Expr:
    counter = I32.with_bits(type.bits)
    limit = ops.cast(ops.minimum(count, type.lanes), counter)
    return ops.ramp(counter.with_lanes(type.lanes)) < limit


# Takes leaves, a position, and how many are left if that may be less than a step; gives new leaves.
Absorb = Callable[[Sequence[Expr], Expr, Expr | None], Sequence[Expr]]


@dataclass(frozen=True)
class RowFold:
    """Folds `width` quantities at once over positions `step` apart."""

    b: Builder
    fold: Fold
    type: Type
    step: int
    unroll: int  # independent leaves, which hide the latency of combining
    width: int = 1
    joins: bool = False  # whether `absorb` takes a round's leaves as one vector

    def start(self) -> list[Expr]:
        return self.fold.start(self.type) * self.width

    def results(self, totals: Sequence[Expr]) -> list[Expr]:
        return [self.fold.result(total) for total in self._split(totals)]

    def run(self, totals: Sequence[Expr], size: Value, absorb: Absorb) -> list[Expr]:
        b, round_size = self.b, self.step * self.unroll
        whole = b.let(index(size) & -round_size) if self.unroll else index(0)
        if self.unroll and self.fold.compensated:
            with b.loop(whole, step=round_size * LEAF, carry=totals) as blocks:
                stop = b.let(ops.minimum(blocks.counter + round_size * LEAF, whole))
                blocks.next = self.add(blocks.carried, self._rounds(blocks.counter, stop, absorb))
            totals = blocks.results
        elif self.unroll:
            totals = self.add(totals, self._rounds(index(0), whole, absorb))
        if not self.unroll:
            with b.loop(size, step=self.step, carry=totals) as each:
                each.next = self.add(each.carried, self._ragged(each.counter, size, absorb))
            return each.results
        with b.loop(size, start=whole, step=self.step, carry=self.empty()) as rest:
            left = b.let(index(size) - rest.counter)
            rest.next = absorb(rest.carried, rest.counter, left)
        return self.add(totals, rest.results)

    def _ragged(self, position: Expr, size: Value, absorb: Absorb) -> Sequence[Expr]:
        return absorb(self.empty(), position, self.b.let(index(size) - position))

    def empty(self) -> list[Expr]:
        return [self.fold.identity(self.type)] * self.width

    def _rounds(self, start: Expr, stop: Expr, absorb: Absorb) -> list[Expr]:
        width, step, lanes = self.width, self.step, self.type.lanes
        if self.joins:
            carry = [self.fold.identity(self.type.with_lanes(lanes * self.unroll))] * width
            with self.b.loop(stop, start=start, step=step * self.unroll, carry=carry) as loop:
                loop.next = absorb(loop.carried, loop.counter, None)
            return [self.fold.halved(leaf, lanes) for leaf in loop.results]
        carry = self.empty() * self.unroll
        with self.b.loop(stop, start=start, step=step * self.unroll, carry=carry) as loop:
            following: list[Expr] = []
            for part in range(self.unroll):
                leaves = loop.carried[part * width : (part + 1) * width]
                following += absorb(leaves, loop.counter + part * step, None)
            loop.next = following
        return [self.fold.combine_all(loop.results[i::width]) for i in range(width)]

    def _split(self, totals: Sequence[Expr]) -> list[Sequence[Expr]]:
        parts = len(totals) // self.width
        return [totals[start : start + parts] for start in range(0, len(totals), parts)]

    def add(self, totals: Sequence[Expr], leaves: Sequence[Expr]) -> list[Expr]:
        pairs = zip(self._split(totals), leaves, strict=True)
        return [part for total, leaf in pairs for part in self.fold.add_leaf(total, leaf)]
