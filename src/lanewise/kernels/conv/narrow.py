"""A GEMM micro-kernel for very few output channels, whose vectors run along the summed axis."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.gemm import Accumulator, Gemm, Tile
from lanewise.kernels.gemm.broadcast import BroadcastGemm, Operands


@dataclass(frozen=True)
class NarrowGemm(BroadcastGemm):
    """A group is a whole vector, and each column of a row has a vector of partial sums.

    A row's results are one short vector, of `lanes` lanes.
    """

    columns: int = 1
    partial_sums: int = 1

    @staticmethod
    def like(gemm: Gemm, columns: int) -> NarrowGemm:
        return NarrowGemm(
            gemm.weights.decoded,
            gemm.sum_type,
            factor=gemm.factor * gemm.lanes,
            lanes=1 << (columns - 1).bit_length(),
            vectors=1,
            registers=gemm.registers,
            columns=columns,
            partial_sums=gemm.lanes,
        )

    @property
    def panel_columns(self) -> int:
        return self.columns

    @property
    def vector_bytes(self) -> int:
        return self.weights.bytes_of(self.columns * self.factor)

    def most_rows(self, vectors: int) -> int:
        return min(8, (self.registers + 1 - self.columns) // self.columns)

    def start_from(self, b: Builder, tile: Tile) -> Accumulator:
        """A column's value goes into the first of its partial sums."""
        picks = [self.lanes] * (self.partial_sums - 1)
        pairs = [(row[0], const(self.sum_vector, 0)) for row in tile]
        state = [ops.shuffle(pair, [i, *picks]) for pair in pairs for i in range(self.columns)]
        return Accumulator(len(tile), 1, state)

    def read(self, b: Builder, sums: Accumulator) -> Tile:
        rows = (sums.state[row * self.columns :][: self.columns] for row in range(sums.rows))
        return [[self._totals([*row, *[row[-1]] * (self.lanes - self.columns)])] for row in rows]

    def _totals(self, parts: list[Expr]) -> Expr:
        """Adds neighbouring lanes and pairs vectors up, until lane `i` has all of vector `i`."""
        if len(parts) == 1:
            return ops.reduce(Op.REDUCE_ADD, parts[0])
        lanes, count = self.partial_sums, len(parts)
        while len(parts) > 1:
            span = count // len(parts)
            own = [lane - span + lanes if lane & span else lane for lane in range(lanes)]
            parts = [
                ops.shuffle(pair, own) + ops.shuffle(pair, [pick + span for pick in own])
                for pair in zip(parts[::2], parts[1::2], strict=True)
            ]
        (total,) = parts
        while total.type.lanes > count:
            half = total.type.lanes // 2
            total = ops.lanes_of(total, 0, half) + ops.lanes_of(total, half, half)
        return total

    def _add_group(self, b: Builder, sums: Sequence[Expr], group: Operands) -> list[Expr]:
        size = self.weights.bytes_of(self.factor)
        places = [group.rights[0] + column * size for column in range(self.columns)]
        weights = [self.load_weights(b, at, self.factor) for at in places]
        totals = list(sums)
        for row, pointer in enumerate(group.lefts):
            values = b.load(self.left.with_lanes(self.factor), pointer)
            for place, vector in enumerate(weights, row * self.columns):
                totals[place] = b.let(ops.dot(totals[place], values, vector))
        return totals
