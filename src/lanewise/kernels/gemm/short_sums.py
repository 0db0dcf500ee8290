"""The micro-kernel for a few products of bytes and small codes, which are summed in 16 bits."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, binary, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I16, I32
from lanewise.kernels.gemm import Accumulator, Tile
from lanewise.kernels.gemm.broadcast import BroadcastGemm


@dataclass(frozen=True)
class ShortSums(BroadcastGemm):
    """Each sum is two 16-bit halves, which start from zero and which the caller keeps from
    overflowing. That saves a third of the instructions where there is no byte dot unit."""

    def zeros(self, b: Builder, rows: int, vectors: int) -> Accumulator:
        zero = const(I16.with_lanes(2 * self.lanes), 0)
        return Accumulator(rows, vectors, [zero] * (rows * vectors))

    def read(self, b: Builder, sums: Accumulator) -> Tile:
        totals = [ops.reduce(Op.REDUCE_ADD, ops.cast(halves, I32), 2) for halves in sums.state]
        return super().read(b, sums.holding(totals))

    def _dot(self, total: Expr, left: Expr, right: Expr) -> Expr:
        pairs = ops.reduce(Op.REDUCE_ADD, ops.cast(left, I32) * ops.cast(right, I32), 2)
        short = ops.saturating_cast(pairs, I16)
        # Nothing saturates, but LLVM may not regroup such a sum, which would spill its terms.
        return short if total.op is Op.CONST else binary(Op.SATURATING_ADD, total, short)
