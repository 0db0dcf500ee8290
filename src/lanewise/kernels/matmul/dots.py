"""Dot products of many rows with a few, with vectors along the summed axis.

It serves results too narrow to fill a vector, and a few rows against transposed weights. A task
takes a block of the many rows, and the epilogue's vectors run along that block.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import Gemm, widen
from lanewise.kernels.operands import Cursor, Operand, unravel
from lanewise.targets.target import Target

_CHUNK_VECTORS = 1024  # summed by themselves, which bounds the rounding error of a long sum


@dataclass(frozen=True)
class Dots:
    gemm: Gemm  # `many` is its left operand
    many: Operand
    few: Operand
    many_tile: int
    few_tile: int
    ragged: bool  # the summed axis ends in a partial vector
    batch_rank: int
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        b, rank, gemm = Builder("dots"), self.batch_rank, self.gemm
        size = b.integer
        inner = [*(size(f"batch{axis}") for axis in range(rank)), size("blocks")][1:]
        *batch, block = unravel(b, TASK, inner)
        first = b.let(block * size("block_rows"))
        count = b.let(ops.minimum(size("block_rows"), size("many_rows") - first))
        many = self.many.declare(b, "many", rank + 2).at([*batch, first])
        few = self.few.declare(b, "few", rank + 2).at(batch)
        out = self.epilogue.declare(b, rank + 2, target).moved(-1, first).at(batch)

        def staged(few_row: Expr, many_row: Expr) -> Expr:
            return SCRATCH + few_row * size("staging_row") + many_row * gemm.sum_type.bytes

        def rows_from(cursor: Cursor, start: Expr, tile: int, limit: Expr) -> list[Cursor]:
            """Past the last row it is read again, and those sums go unused."""
            rows = (ops.minimum(start + i, limit - 1) for i in range(tile))
            return [cursor.moved(-2, row).at([]) for row in rows]

        with (
            b.range(count, step=self.many_tile, never_empty=True) as i,
            b.range(size("few_rows"), step=self.few_tile, never_empty=True) as j,
        ):
            lefts = rows_from(many, i, self.many_tile, count)
            rights = rows_from(few, j, self.few_tile, size("few_rows"))
            for place, total in enumerate(self._totals(b, lefts, rights)):
                di, dj = divmod(place, self.few_tile)
                b.store(staged(j + dj, i + di), total)

        sums = gemm.sum_vector
        with b.range(size("few_rows"), never_empty=True) as row:
            out.moved(-2, row).at([]).finish_row(
                count, gemm.lanes, lambda column: b.load(sums, staged(row, column))
            )
        return b.finish()

    def _totals(self, b: Builder, lefts: list[Cursor], rights: list[Cursor]) -> list[Expr]:
        gemm, depth = self.gemm, b.integer("depth")
        step, outputs = gemm.lanes * gemm.factor, len(lefts) * len(rights)
        right = gemm.weights.decoded.element

        def add_products(sums: Sequence[Expr], k: Expr, count: Expr | None) -> list[Expr]:
            ys = [widen(y.moved(-1, k).load(step, count), right) for y in rights]
            totals: list[Expr] = []
            for left in lefts:
                x = widen(left.moved(-1, k).load(step, count), gemm.left)
                for y in ys:
                    totals.append(b.let(ops.dot(sums[len(totals)], x, y)))
            return totals

        chunk = _CHUNK_VECTORS * step
        zero = const(gemm.sum_type, 0)
        with b.loop(depth, step=chunk, carry=[zero] * outputs, never_empty=True) as chunks:
            stop = b.let(ops.minimum(chunks.counter + chunk, depth))
            whole = b.let(stop & -step)
            zeros = [const(gemm.sum_vector, 0)] * outputs
            with b.loop(whole, start=chunks.counter, step=step, carry=zeros) as loop:
                loop.next = add_products(loop.carried, loop.counter, None)
            sums = loop.results
            if self.ragged:
                sums = b.branch(
                    whole < stop,
                    lambda: add_products(loop.results, whole, stop - whole),
                    lambda: loop.results,
                )
            chunks.next = [
                total + ops.reduce(Op.REDUCE_ADD, part)
                for total, part in zip(chunks.carried, sums, strict=True)
            ]
        return chunks.results
