"""The micro-kernel for bytes, on a CPU that adds integers faster than it multiplies them."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I16, I32, U32
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.broadcast import BroadcastGemm, Operands


@dataclass(frozen=True)
class CrossedPairs(BroadcastGemm):
    """Takes two groups with one multiplication, by Winograd's inner product of 1968.

    `(a0 + b1) * (a1 + b0)` is `a0 * b0 + a1 * b1` plus two compensation terms: the row's `a0 * a1`
    and the column's `b0 * b1`. The operands are bytes widened to 16 bits, so their sums are exact.
    It reads packed rows and panels only.
    """

    GROUPS_AT_ONCE = 2

    @staticmethod
    def instead_of(gemm: Gemm) -> CrossedPairs:
        sizes = gemm.weights, I32, gemm.factor, gemm.lanes, gemm.vectors, gemm.registers
        return CrossedPairs(*sizes, caller_compensates=True, has_row_compensation=True)

    def most_rows(self, vectors: int) -> int:
        return min(self.MOST_ROWS, (self.registers - 2) // vectors - 2)

    def row_compensation(self, b: Builder, row: Expr, groups: Expr) -> Expr:
        """The row must be padded with zeros to whole vectors."""
        words = U32.with_lanes(self.lanes)
        zero = const(self.sum_vector, 0)
        with b.loop(groups * self.left_step, step=words.bytes, carry=[zero]) as loop:
            pairs = b.load(words, row + loop.counter)
            swapped = ops.shuffle([pairs], (lane ^ 1 for lane in range(self.lanes)))
            loop.next = [ops.dot(loop.carried[0], *(ops.bitcast(x, I16) for x in (pairs, swapped)))]
        return ops.reduce(Op.REDUCE_ADD, loop.results[0]) >> 1  # a chunk is too short to wrap

    def _add_at_once(self, b: Builder, sums: Sequence[Expr], group: Operands) -> list[Expr]:
        type = I16.with_lanes(self.lanes * self.factor)
        columns = [(b.load(type, at), b.load(type, at + self.panel_step)) for at in group.rights]
        if not group.lefts:
            return [ops.dot(total, *pair) for total, pair in zip(sums, columns, strict=True)]
        totals: list[Expr] = []
        for at in group.lefts:
            a0, a1 = self._spread(b, at), self._spread(b, at + self.left_step)
            for b0, b1 in columns:
                totals.append(b.let(ops.dot(sums[len(totals)], b.let(a0 + b1), b.let(a1 + b0))))
        return totals
