"""The `ScaledGemm` of convolutions: shorter blocks, whose integers keep more bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, index
from lanewise.ir.types import F32
from lanewise.kernels.gemm import Lookahead
from lanewise.kernels.gemm.scaled import ScaledGemm


@dataclass(frozen=True)
class ShortBlocks(ScaledGemm):
    block: int = ScaledGemm.SCALE_BLOCK

    @property
    def SCALE_BLOCK(self) -> int:  # type: ignore[override]
        return self.block

    @staticmethod
    def like(gemm: ScaledGemm, block: int) -> ShortBlocks:
        sizes = gemm.factor, gemm.lanes, gemm.vectors, gemm.registers
        return ShortBlocks(gemm.weights, F32, *sizes, integers=gemm.integers, block=block)

    def multiply_into(
        self,
        b: Builder,
        row_at: Callable[[int], Expr],
        rows: Sequence[Expr],
        vectors: Sequence[Expr],
        groups: Value,
        *,
        add: bool,
        unroll: int,
        lookahead: Lookahead | None,
    ) -> None:
        """Between blocks the totals wait in their own place, so no two rows may share one."""
        one, length = replace(self, has_one_block=True), self.block_groups
        with b.range((index(groups) + (length - 1)) // length, never_empty=True) as number:
            first, ahead = number * length, lookahead
            if ahead:
                ahead = replace(ahead, pointer=ahead.pointer + first // unroll * ahead.per_round)
            sums = one.accumulate(
                b,
                one.zeros(b, len(rows), len(vectors)),
                [row + number * self.row_bytes(length) for row in rows],
                [vector + number * self.panel_bytes(length) for vector in vectors],
                b.let(ops.minimum(index(groups) - first, length)),
                unroll=unroll,
                lookahead=ahead,
            )

            def store(adds: bool) -> None:
                one.store(b, sums, row_at, adds)

            if add:
                store(True)
            else:
                b.branch(number > 0, lambda: store(True), lambda: store(False))
