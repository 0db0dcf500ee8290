"""The micro-kernel for bytes whose products are known to be small."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, I16, I32, U8
from lanewise.kernels.gemm.broadcast import Gemm


@dataclass(frozen=True)
class SmallWeights(Gemm):
    """u8 times i8 of at most `LARGEST` in size, whose pairs of products fit 16 bits exactly.

    Quantisers keep to that range for CPUs without a dot unit for bytes.
    """

    LARGEST = 64

    @staticmethod
    def instead_of(gemm: Gemm) -> SmallWeights:
        registers = gemm.registers - 1  # one holds the constant that widens the pairs
        return SmallWeights(U8, I8, I8, I32, 4, gemm.lanes, gemm.vectors, registers)

    @property
    def most_unroll(self) -> int:
        return 2

    def _dot(self, total: Expr, left: Expr, right: Expr) -> Expr:
        pairs = ops.reduce(Op.REDUCE_ADD, ops.cast(left, I32) * ops.cast(right, I32), 2)
        return total + ops.reduce(Op.REDUCE_ADD, ops.cast(ops.saturating_cast(pairs, I16), I32), 2)
