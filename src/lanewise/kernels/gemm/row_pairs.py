"""The micro-kernel for instructions that multiply two rows at once, such as Arm's `smmla`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast
from lanewise.ir.matrix import matrix_dot
from lanewise.ir.types import F64, U32
from lanewise.kernels.gemm import Accumulator, Tile
from lanewise.kernels.gemm.broadcast import BroadcastGemm, Operands


@dataclass(frozen=True)
class RowPairs(BroadcastGemm):
    """For a unit that multiplies two rows by two columns in every four lanes (`ir.matrix`).

    The two sums of a pair of rows and a vector hold the vector's first and second half. An odd
    last row is paired with itself, so that its bits are those that it would have in any pair.
    """

    ROWS_AT_ONCE = 2

    def most_rows(self, vectors: int) -> int:
        return min(self.MOST_ROWS, 2 * (self.registers // (2 * vectors + 1)))

    def start_from(self, b: Builder, tile: Tile) -> Accumulator:
        return super().start_from(b, self._shuffled(tile, backwards=True))

    def read(self, b: Builder, sums: Accumulator) -> Tile:
        return self._shuffled(super().read(b, sums), backwards=False)

    def _shuffled(self, tile: Tile, backwards: bool) -> Tile:
        """From the unit's order of lanes into that of rows, or `backwards`."""
        rows, lanes = [], self.lanes
        for pair in (tile[row : row + 2] for row in range(0, len(tile), 2)):
            order = sorted(range(len(pair) * lanes), key=lambda lane: lane // 2 % 2)
            if backwards:
                order = [order.index(lane) for lane in range(len(order))]
            for picks in (order[start : start + lanes] for start in range(0, len(order), lanes)):
                rows.append([ops.shuffle(sources, picks) for sources in zip(*pair, strict=True)])
        return rows

    def _add_group(self, b: Builder, sums: Sequence[Expr], group: Operands) -> list[Expr]:
        lefts, width = group.lefts, len(group.rights)
        pairs = [self._pair(b, lefts[row : row + 2]) for row in range(0, len(lefts), 2)]
        half_lanes, totals = self.lanes * self.factor // 2, list(sums)
        is_upper = ops.ne(ops.ramp(U32.with_lanes(self.lanes)) & 2, 0)
        for vector, right in enumerate(group.rights):
            halves = [
                self.load_weights(b, right + half * self.vector_bytes // 2, half_lanes)
                if right.type.is_pointer
                else ops.lanes_of(right, half * half_lanes, half_lanes)
                for half in (0, 1)
            ]
            for row, pair in zip(range(0, len(lefts), 2), pairs, strict=True):
                place = row * width + vector
                if row + 1 == len(lefts):
                    lower, upper = (matrix_dot(totals[place], pair, half) for half in halves)
                    totals[place] = b.let(ops.select(is_upper, upper, lower))
                    continue
                for at, half in zip((place, place + width), halves, strict=True):
                    totals[at] = b.let(matrix_dot(totals[at], pair, half))
        return totals

    def _pair(self, b: Builder, rows: Sequence[Expr]) -> Expr:
        """Two rows' groups side by side, in every four lanes."""
        count = self.lanes // 2
        if self.interleaves_rows and len(rows) == 2:
            both = b.load(F64.with_lanes(2), rows[0])
            return b.let(ops.bitcast(ops.shuffle([both], [0, 1] * (count // 2)), self.left))
        words = [b.load(F64, row) for row in rows]
        first, last = (broadcast(word, count) for word in (words[0], words[-1]))
        picks = [lane // 2 + lane % 2 * count for lane in range(count)]
        return b.let(ops.bitcast(ops.shuffle([first, last], picks), self.left))
