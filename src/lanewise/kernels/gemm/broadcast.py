"""The usual micro-kernel: one group of a row, broadcast to all lanes, times a vector of weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I16, I32, U32, Type
from lanewise.kernels.gemm import SIGN_BIT, Accumulator, Gemm, Lookahead, Tile


class Operands(NamedTuple):
    """Where one group lies."""

    lefts: Sequence[Expr]  # for each row a pointer, or the group itself
    rights: Sequence[Expr]  # for each vector a pointer, or its decoded weights
    last_count: Expr | None  # of the lanes that may be read of the last vector


@dataclass(frozen=True)
class BroadcastGemm(Gemm):
    """Its accumulator is a register for each vector of each row.

    Where it compensates for flipped signs itself, one more row, of zeros, measures the term.
    """

    MOST_ROWS = 8  # each row takes an address register
    GROUPS_AT_ONCE = 1

    by_lane: bool = False  # a row's groups are loaded several at a time, and spread by lane

    @property
    def most_unroll(self) -> int:
        """Where products and their addition are two instructions, LLVM regroups the additions of
        a longer round, and spills."""
        return 2 if self.left is I16 or self._pairs_fit_16_bits else 4

    def most_rows(self, vectors: int) -> int:
        held_rows = (self.registers - 2) // (vectors + 1)  # each row has a register of its own
        rows = held_rows if self.by_lane else self.registers // vectors - 1
        return min(self.MOST_ROWS, rows) - self._measuring_rows

    def most_panels(self, rows: int) -> int:
        return super().most_panels(rows + self._measuring_rows)

    def column_compensation(self, b: Builder, vectors: Sequence[Expr], groups: Expr) -> list[Expr]:
        return list(self.accumulate(b, self.zeros(b, 1, len(vectors)), [], vectors, groups).state)

    def start_from(self, b: Builder, tile: Tile) -> Accumulator:
        rows = tile + [[const(self.sum_vector, 0)] * len(tile[0])] * self._measuring_rows
        return Accumulator(len(tile), len(tile[0]), [total for row in rows for total in row])

    def read(self, b: Builder, sums: Accumulator) -> Tile:
        state, width = list(sums.state), sums.vectors
        tile = [state[start : start + width] for start in range(0, len(state), width)]
        if not self._measuring_rows:
            return tile
        *rows, terms = tile
        return [[total - term for total, term in zip(row, terms, strict=True)] for row in rows]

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
        a_step = index(self.left_step if left_step is None else left_step)
        b_step = index(self.panel_step if right_step is None else right_step)
        rows, state = [b.let(row) for row in rows], sums.state

        by_lane = self.by_lane and left_step is None
        if by_lane and unroll % self.lanes:
            unroll, whole_rounds = self.lanes, False
        if self.GROUPS_AT_ONCE > 1:  # tiles and compensation terms must pair the same groups
            unroll = self.GROUPS_AT_ONCE

        def operands(group: Expr, extra: int = 0) -> Operands:
            lefts = [row + group * a_step + a_step * extra for row in rows]
            rights = [vector + group * b_step + b_step * extra for vector in vectors]
            return Operands(lefts, rights, last_count)

        exact = whole_rounds or unroll == 1
        unrolled = index(groups) if exact else b.let(index(groups) // unroll * unroll)
        ahead = [lookahead.pointer] if lookahead else []
        carry = [*state, *ahead]
        with b.loop(unrolled, step=unroll, carry=carry, never_empty=whole_rounds) as loop:
            totals, ahead = loop.carried[: len(state)], loop.carried[len(state) :]
            for extra in range(0, unroll, self.GROUPS_AT_ONCE):
                for _ in range(extra, lookahead.lines if lookahead else 0, unroll):
                    assert lookahead
                    b.prefetch(ahead[0], level=2)
                    ahead = [ahead[0] + lookahead.step]
                group = operands(loop.counter, extra)
                if by_lane:
                    if (lane := extra % self.lanes) == 0:
                        held = [b.load(self._word.with_lanes(self.lanes), at) for at in group.lefts]
                    group = group._replace(lefts=[ops.lanes_of(x, lane) for x in held])
                totals = self._add_at_once(b, totals, group)
            if lookahead and lookahead.advance is not None:
                ahead = [loop.carried[-1] + lookahead.advance]
            loop.next = [*totals, *ahead]
        totals = loop.results[: len(state)]
        if exact:
            return sums.holding(totals)
        with b.loop(groups, start=unrolled, carry=totals) as rest:
            rest.next = self._add_group(b, rest.carried, operands(rest.counter))
        return sums.holding(rest.results)

    def add_group(
        self, b: Builder, sums: Accumulator, rows: Sequence[Expr], weights: Sequence[Expr]
    ) -> Accumulator:
        """Adds the products of one group, for a caller that has decoded its weights."""
        return sums.holding(self._add_group(b, sums.state, Operands(rows, weights, None)))

    @property
    def _measuring_rows(self) -> int:
        return int(self.flips_left and not self.caller_compensates)

    @property
    def _pairs_fit_16_bits(self) -> bool:
        largest = self.weights.largest
        return largest is not None and self.left.bits == 8 and 2 * 255 * largest <= I16.highest

    @property
    def _word(self) -> Type:
        """One group of a row, as a scalar."""
        return self.left if self.factor == 1 else U32.with_bits(self.left.bits * self.factor)

    def _add_at_once(self, b: Builder, sums: Sequence[Expr], group: Operands) -> list[Expr]:
        """Adds `GROUPS_AT_ONCE` groups."""
        return self._add_group(b, sums, group)

    def _add_group(self, b: Builder, sums: Sequence[Expr], group: Operands) -> list[Expr]:
        """Statements come in the order that needs the fewest registers."""
        lefts, rights, last_count = group
        width, height, lanes = len(rights), len(sums) // len(rights), self.lanes * self.factor
        loaded_left: dict[int, Expr] = {}
        loaded_right: dict[int, Expr] = {}
        places = [(row, vector) for row in range(height) for vector in range(width)]
        if height < width or not all(left.type.is_pointer for left in lefts):
            places.sort(key=lambda place: place[1])
        totals = list(sums)
        for row, vector in places:
            if not rights[vector].type.is_pointer:
                loaded_right[vector] = rights[vector]
            elif vector not in loaded_right:
                count = last_count if vector == width - 1 else None
                loaded_right[vector] = self.load_weights(b, rights[vector], lanes, count)
            if row not in loaded_left:
                loaded_left[row] = self._spread(b, lefts[row] if row < len(lefts) else None)
            place = row * width + vector
            totals[place] = b.let(self._dot(totals[place], loaded_left[row], loaded_right[vector]))
        return totals

    def _dot(self, total: Expr, left: Expr, right: Expr) -> Expr:
        if not self._pairs_fit_16_bits:
            return ops.dot(total, left, right)
        # Nothing saturates, but saying so allows a target's saturating multiply-add.
        pairs = ops.reduce(Op.REDUCE_ADD, ops.cast(left, I32) * ops.cast(right, I32), 2)
        return total + ops.reduce(Op.REDUCE_ADD, ops.cast(ops.saturating_cast(pairs, I16), I32), 2)

    def _spread(self, b: Builder, source: Expr | None) -> Expr:
        """One group of a row in every lane. None is a row of zeros."""
        if source is None:
            return const(self.left.with_lanes(self.lanes * self.factor), SIGN_BIT * self.flips_left)
        word = b.load(self._word, source) if source.type.is_pointer else source
        return ops.bitcast(broadcast(word, self.lanes), self.left)
