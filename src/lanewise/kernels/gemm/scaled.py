"""Multiplies floats that packing has rounded to integers, with a scale for each block of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, index
from lanewise.ir.types import F32
from lanewise.kernels.gemm import Accumulator, Count, Gemm, Lookahead, Tile
from lanewise.kernels.gemm.rounding import Rounding
from lanewise.runtime.memory.views import CACHE_LINE


@dataclass(frozen=True)
class Integers:
    """A micro-kernel for integers, and how each operand is rounded for it."""

    gemm: Gemm
    left: Rounding
    right: Rounding

    def add_scaled(self, total: Expr, sums: Expr, row_scale: Expr, column_scales: Expr) -> Expr:
        """`total` plus what a vector of one block's sums stands for."""
        exact = ops.cast(sums, F32) * (1 / (self.left.unit * self.right.unit))
        return ops.muladd(exact, row_scale * column_scales, total)


@dataclass(frozen=True)
class ScaledGemm(Gemm):
    """Its sums are f32. It reads only what `scaled_pack` and `scaled_weights` make.

    Each block of a row follows a cache line that starts with its scale. Each block of a panel
    follows a group that holds its scales and, for raised bytes, one with its compensation terms.
    """

    SCALE_BLOCK = 512
    ROW_HEADER = CACHE_LINE

    integers: Integers = None  # type: ignore[assignment]
    has_one_block: bool = False  # promised by the caller; it saves two stores for each sum

    @staticmethod
    def of(integers: Integers) -> ScaledGemm:
        inner = integers.gemm
        sizes = inner.factor, inner.lanes, inner.vectors, inner.registers
        return ScaledGemm(inner.weights, F32, *sizes, integers=integers)

    @property
    def block_groups(self) -> int:
        return self.SCALE_BLOCK // self.factor

    @property
    def panel_header(self) -> int:
        return self.panel_step * (2 if self.integers.left.zero else 1)

    @property
    def most_unroll(self) -> int:
        return self.integers.gemm.most_unroll

    def panel_bytes(self, groups: Count) -> Count:
        return groups * self.panel_step + self._blocks(groups) * self.panel_header

    def row_bytes(self, groups: Count) -> Count:
        return groups * self.left_step + self._blocks(groups) * self.ROW_HEADER

    def with_vectors(self, vectors: int) -> Gemm:
        integers = replace(self.integers, gemm=self.integers.gemm.with_vectors(vectors))
        return replace(self, vectors=vectors, integers=integers)

    def most_rows(self, vectors: int) -> int:
        return self.integers.gemm.most_rows(vectors)

    def start_from(self, b: Builder, tile: Tile) -> Accumulator:
        return Accumulator(len(tile), len(tile[0]), [total for row in tile for total in row])

    def read(self, b: Builder, sums: Accumulator) -> Tile:
        state, width = list(sums.state), sums.vectors
        return [state[start : start + width] for start in range(0, len(state), width)]

    def accumulate(
        self,
        b: Builder,
        sums: Accumulator,
        rows: Sequence[Expr],
        vectors: Sequence[Expr],
        groups: Value,
        *,
        left_step: Value | None = None,
        right_step: Value | None = None,
        last_count: Expr | None = None,
        unroll: int = 1,
        whole_rounds: bool = False,
        lookahead: Lookahead | None = None,
    ) -> Accumulator:
        """`rows` and `vectors` point at a block's header, and there is at least one group."""
        inner, size = self.integers.gemm, self.sum_vector.bytes

        def block_sums(number: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
            """For each vector of the tile, its integer sums and their two scales."""
            first, ahead = number * self.block_groups, lookahead
            lefts = [row + number * self.row_bytes(self.block_groups) for row in rows]
            rights = [vector + number * self.panel_bytes(self.block_groups) for vector in vectors]
            if ahead:
                ahead = replace(ahead, pointer=ahead.pointer + first // unroll * ahead.per_round)
            block = inner.accumulate(
                b,
                self._first_sums(b, len(rows), rights),
                [row + self.ROW_HEADER for row in lefts],
                [vector + self.panel_header for vector in rights],
                b.let(ops.minimum(index(groups) - first, self.block_groups)),
                unroll=unroll,
                whole_rounds=whole_rounds,
                lookahead=ahead,
            )
            for header, row in zip(lefts, inner.read(b, block), strict=True):
                row_scale = b.let(broadcast(b.load(F32, header), self.lanes))
                for right, vector in zip(rights, row, strict=True):
                    yield vector, row_scale, b.load(self.sum_vector, right)

        add = self.integers.add_scaled
        if self.has_one_block:
            pairs = zip(sums.state, block_sums(index(0)), strict=True)
            return sums.holding([b.let(add(total, *parts)) for total, parts in pairs])
        # The integer sums take all registers, so the totals wait in memory.
        memory = b.allocate(len(sums.state) * size)
        places = [memory + number * size for number in range(len(sums.state))]
        for at, total in zip(places, sums.state, strict=True):
            b.store(at, total)
        with b.loop(self._blocks(index(groups)), carry=sums.state, never_empty=True) as loop:
            totals = []
            for at, parts in zip(places, block_sums(loop.counter), strict=True):
                totals.append(b.let(add(b.load(self.sum_vector, at), *parts)))
                b.store(at, totals[-1])
            loop.next = totals
        return sums.holding(loop.results)

    def _blocks(self, groups: Count) -> Count:
        return (groups + (self.block_groups - 1)) // self.block_groups

    def _first_sums(self, b: Builder, rows: int, rights: Sequence[Expr]) -> Accumulator:
        inner = self.integers.gemm
        if not self.integers.left.zero:
            return inner.zeros(b, rows, len(rights))
        terms = [b.load(inner.sum_vector, header + self.panel_step) for header in rights]
        return inner.start_from(b, [terms] * rows)
