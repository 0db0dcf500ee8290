"""The first position of each row's extreme, in one pass.

Vectors find the extreme of each block, and only the first block that holds the row's is searched.
The axes are those that count rows, and then the row. If that is cut into pieces, `out` gets a
position for each, and `ChooserSpec` then picks among those.
"""

from __future__ import annotations

from functools import reduce

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, binary, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import Kernel
from lanewise.ir.types import I64
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target

_BLOCK, _UNROLL = 64, 4  # in vectors


@dataclass(frozen=True)
class Ranking:
    x: Operand
    is_max: bool
    is_bool: bool  # any byte but 0 is then true

    def load(self, row: Cursor, column: Expr, lanes: int) -> Expr:
        value = row.moved(-1, column).load(lanes)
        return ops.minimum(value, 1) if self.is_bool else value

    def better(self, a: Expr, b: Expr) -> Expr:
        return binary(Op.MAX if self.is_max else Op.MIN, a, b)

    def beats(self, a: Expr, b: Expr) -> Expr:
        return a > b if self.is_max else a < b


@dataclass(frozen=True)
class PositionSpec:
    """Rows are at least a vector long. Vectors that would pass a row's end move back."""

    ranking: Ranking
    rank: int

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("position"), self.rank
        starts, extents = task_box(b, rank)
        x = self.ranking.x.declare(b, "x", rank).at(starts[:-1])
        piece = starts[-1] // b.integer(f"box{rank - 1}")
        out = _positions(b, "out", rank).at([*starts[:-1], piece])
        with walk(b, extents[:-1]) as place:
            stop, lanes = b.let(starts[-1] + extents[-1]), target.lanes(x.operand.type.bits)
            b.store(out.at(place).pointer, self._search(x.at(place), starts[-1], stop, lanes))
        return b.finish()

    def _search(self, row: Cursor, start: Expr, stop: Expr, lanes: int) -> Expr:
        """A vector that moves back may reach into the piece before. What it finds there is
        no better than what that piece finds."""
        b, ranking, last = row.b, self.ranking, row.b.let(stop - lanes)
        start = b.let(ops.minimum(start, last))
        carry = [ranking.load(row, start, 1), start]
        with b.loop(stop, start=start, step=_BLOCK * lanes, carry=carry) as blocks:
            first, (best, where) = b.let(ops.minimum(blocks.counter, last)), blocks.carried
            end = b.let(ops.minimum(blocks.counter + _BLOCK * lanes, stop))
            whole = b.let(first + (end - first & -_UNROLL * lanes))
            seeds = [ranking.load(row, end - lanes, lanes)] * _UNROLL
            with b.loop(whole, start=first, step=_UNROLL * lanes, carry=seeds) as main:
                loaded = [
                    ranking.load(row, main.counter + n * lanes, lanes) for n in range(_UNROLL)
                ]
                main.next = list(map(ranking.better, main.carried, loaded))
            carry = [reduce(ranking.better, main.results)]
            with b.loop(end - lanes, start=whole, step=lanes, carry=carry) as rest:
                rest.next = [
                    ranking.better(rest.carried[0], ranking.load(row, rest.counter, lanes))
                ]
            peak = b.let(
                ops.reduce(Op.REDUCE_MAX if ranking.is_max else Op.REDUCE_MIN, rest.results[0])
            )
            wins = ranking.beats(peak, best)
            blocks.next = [ops.select(wins, peak, best), ops.select(wins, first, where)]
        best, where = blocks.results
        width, last = min(lanes, 32), b.let(stop - min(lanes, 32))
        carry = [where < stop, where, index(1)]
        with b.loop(stop, start=where, step=width, carry=carry, is_conditional=True) as search:
            column = b.let(ops.minimum(search.counter, last))
            found = b.let(ops.mask_bits(ops.eq(ranking.load(row, column, width), best)))
            search.next = [ops.eq(found, 0), column, found]
        _, column, found = search.results
        # Nothing is found if another thread writes to the row, and the result must still lie in it.
        return column + (ops.unary(Op.POPCOUNT, found - 1 & ~found) & width - 1)


@dataclass(frozen=True)
class ChooserSpec:
    ranking: Ranking
    rank: int

    def build(self, target: Target) -> Kernel:
        b, rank, ranking = Builder("choose_position"), self.rank, self.ranking
        starts, extents = task_box(b, rank)
        arrays = (
            ranking.x.declare(b, "x", rank),
            _positions(b, "found", rank),
            _positions(b, "out", rank),
        )
        with walk(b, extents[:-1]) as place:
            row, found, out = (array.at(starts).at(place) for array in arrays)
            with b.loop(extents[-1], start=1, carry=[found.load(1)]) as loop:
                old, new = loop.carried[0], found.moved(-1, loop.counter).load(1)
                wins = ranking.beats(ranking.load(row, new, 1), ranking.load(row, old, 1))
                loop.next = [ops.select(wins, new, old)]
            b.store(out.pointer, loop.results[0])
        return b.finish()


def _positions(b: Builder, name: str, rank: int) -> Cursor:
    return Operand(I64, Access.DENSE).declare(b, name, rank)
