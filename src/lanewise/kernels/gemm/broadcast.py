"""The micro-kernel's usual form: one group of a row, spread over the lanes, times a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.types import F32, I16, U32, Type

_SIGN_BIT = 0x80


def widen(x: Expr, element: Type) -> Expr:
    if x.type.is_half and x.type.element is not element:
        x = ops.cast(x, F32)
    return ops.cast(x, element)


@dataclass(frozen=True)
class Lookahead:
    """Memory to prefetch in passing: `lines` times a round, `step` bytes apart."""

    pointer: Expr
    step: Value
    lines: int = 1


@dataclass(frozen=True)
class Gemm:
    """How a target multiplies two element types.

    Some ways of multiplying add an excess to each sum, which depends on its column alone, or on its
    row alone. Each tile measures and removes it, unless `leaves_excess` gives that to the caller.
    """

    MOST_ROWS = 8  # each row takes an address register
    GROUPS_AT_ONCE = 1

    left: Type  # rows of any other type go through `convert_left` first
    right: Type  # as the panels hold it
    right_widened: Type  # as it is multiplied
    accumulator: Type
    factor: int
    lanes: int  # of the accumulator
    vectors: int  # across a panel
    registers: int  # those that sums and one operand's vectors may fill
    flips_left: bool = False  # the left operand's sign bit is flipped, to suit a dot unit
    by_lane: bool = False  # a row's groups are loaded several at a time, and spread by lane
    leaves_excess: bool = False
    interleaves_rows: bool = False  # a packed tile holds its rows two by two, group by group
    column_step: int = 1  # in elements, of a right operand that is read in place

    def with_wide_panels(self) -> Gemm:
        """For panels that are packed at run time and used often: they are widened just once."""
        return replace(self, right=self.right_widened)

    @property
    def panel_columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def left_step(self) -> int:
        """Bytes from one group to the next in a row."""
        return self.factor * self.left.bytes * (1 + self.interleaves_rows)

    @property
    def vector_bytes(self) -> int:
        """Bytes of a panel that feed one accumulator for one group."""
        return self.lanes * self.factor * self.right.bytes * self.column_step

    @property
    def panel_step(self) -> int:
        """Bytes from one group to the next in a panel."""
        return self.vectors * self.vector_bytes

    @property
    def most_unroll(self) -> int:
        """Where products and their addition are two instructions, LLVM regroups the additions of
        a longer round, and spills."""
        return 2 if self.left is I16 else 4

    @property
    def has_row_excess(self) -> bool:
        return False

    def most_rows(self, vectors: int) -> int:
        """The tallest tile of this width that does not spill."""
        held_rows = (self.registers - 2) // (vectors + 1)  # each row has a register of its own
        rows = held_rows if self.by_lane else self.registers // vectors - 1
        return min(self.MOST_ROWS, rows) - self._measuring_rows

    def most_panels(self, rows: int) -> int:
        """How many panels a tile of few rows spans, so as to have enough independent sums."""
        rows += self._measuring_rows
        return max(1, min(8, (self.registers - rows) // rows) // self.vectors)

    def convert_left(self, x: Expr) -> Expr:
        """Source elements as the kernel reads them. Padding must be `convert_left` of zero."""
        return ops.bitcast(x ^ _SIGN_BIT, self.left) if self.flips_left else widen(x, self.left)

    def column_excess(self, b: Builder, vectors: Sequence[Expr], groups: Expr) -> list[Expr]:
        """The sums of a row of zeros."""
        return self.accumulate(b, self.zeros(1, len(vectors)), [], vectors, groups)

    def row_excess(self, b: Builder, row: Expr, groups: Expr) -> Expr:
        """The sum of a packed row with a column of zeros."""
        return const(self.accumulator, 0)

    def zeros(self, rows: int, vectors: int) -> list[Expr]:
        """The sums that a tile starts from."""
        zero = const(self.accumulator.with_lanes(self.lanes), 0)
        return [zero] * ((rows + self._measuring_rows) * vectors)

    def results(self, sums: Sequence[Expr], vectors: int) -> list[list[Expr]]:
        """The finished tile, by row and then by vector."""
        tile = [list(sums[start : start + vectors]) for start in range(0, len(sums), vectors)]
        if not self._measuring_rows:
            return tile
        *rows, excess = tile
        return [[total - e for total, e in zip(row, excess, strict=True)] for row in rows]

    def panel_vectors(self, panel: Expr, vectors: int, panel_stride: Value = 0) -> list[Expr]:
        """Where each vector of a tile starts, in one panel or in several neighbours."""
        places = (divmod(vector, self.vectors) for vector in range(vectors))
        return [panel + index(panel_stride) * p + v * self.vector_bytes for p, v in places]

    def accumulate(
        self,
        b: Builder,
        sums: Sequence[Expr],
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
    ) -> list[Expr]:
        """`sums` plus the products of `groups` groups, added in order.

        `rows` and `vectors` point at the first group. The steps default to dense rows and to
        panels. `last_count` limits the lanes read of the last vector, for a right operand that
        is read in place. `whole_rounds` promises that `groups` is a positive multiple of `unroll`.
        """
        a_step = index(self.left_step if left_step is None else left_step)
        b_step = index(self.panel_step if right_step is None else right_step)
        rows, vectors = [b.let(row) for row in rows], list(vectors)

        by_lane = self.by_lane and left_step is None
        if by_lane and unroll % self.lanes:
            unroll, whole_rounds = self.lanes, False
        if self.GROUPS_AT_ONCE > 1:  # every tile, and the excess, must leave the same remainder
            unroll = self.GROUPS_AT_ONCE

        def rights(group: Expr, extra: int) -> list[Expr]:
            return [vector + group * b_step + b_step * extra for vector in vectors]

        def lefts(group: Expr, extra: int) -> list[Expr]:
            return [row + group * a_step + a_step * extra for row in rows]

        exact = whole_rounds or unroll == 1
        unrolled = index(groups) if exact else b.let(index(groups) // unroll * unroll)
        ahead = [lookahead.pointer] if lookahead else []
        with b.loop(unrolled, step=unroll, carry=[*sums, *ahead], never_empty=whole_rounds) as loop:
            totals, ahead = loop.carried[: len(sums)], loop.carried[len(sums) :]
            for extra in range(0, unroll, self.GROUPS_AT_ONCE):
                for _ in range(extra, lookahead.lines if lookahead else 0, unroll):
                    assert lookahead
                    b.prefetch(ahead[0], level=2)
                    ahead = [ahead[0] + lookahead.step]
                sources = lefts(loop.counter, extra)
                if by_lane:
                    if extra % self.lanes == 0:
                        held = [b.load(self._word.with_lanes(self.lanes), row) for row in sources]
                    sources = [ops.lanes_of(row, extra % self.lanes) for row in held]
                totals = self._add_at_once(
                    b, totals, sources, rights(loop.counter, extra), last_count
                )
            loop.next = [*totals, *ahead]
        totals = loop.results[: len(sums)]
        if exact:
            return totals
        with b.loop(groups, start=unrolled, carry=totals) as rest:
            group = rest.counter
            rest.next = self._add_group(
                b, rest.carried, lefts(group, 0), rights(group, 0), last_count
            )
        return rest.results

    @property
    def _measuring_rows(self) -> int:
        return int(self.flips_left and not self.leaves_excess)

    @property
    def _word(self) -> Type:
        """One group of a row, as a scalar."""
        return self.left if self.factor == 1 else U32.with_bits(self.left.bits * self.factor)

    def _add_at_once(
        self,
        b: Builder,
        sums: Sequence[Expr],
        lefts: Sequence[Expr],
        rights: Sequence[Expr],
        last_count: Expr | None,
    ) -> list[Expr]:
        """Adds `GROUPS_AT_ONCE` groups."""
        return self._add_group(b, sums, lefts, rights, last_count)

    def _add_group(
        self,
        b: Builder,
        sums: Sequence[Expr],
        lefts: Sequence[Expr],
        rights: Sequence[Expr],
        last_count: Expr | None,
    ) -> list[Expr]:
        """`lefts` are pointers, or the groups themselves.

        Statements come in the order that needs the fewest registers.
        """
        width, height = len(rights), len(sums) // len(rights)
        loaded_left: dict[int, Expr] = {}
        loaded_right: dict[int, Expr] = {}
        places = [(row, vector) for row in range(height) for vector in range(width)]
        if height < width or not all(left.type.is_pointer for left in lefts):
            places.sort(key=lambda place: place[1])
        totals = list(sums)
        for row, vector in places:
            if vector not in loaded_right:
                count = last_count if vector == width - 1 else None
                type = self.right.with_lanes(self.lanes * self.factor)
                values = b.load(type, rights[vector], count, self.column_step * self.right.bytes)
                loaded_right[vector] = widen(values, self.right_widened)
            if row not in loaded_left:
                loaded_left[row] = self._spread(b, lefts[row] if row < len(lefts) else None)
            place = row * width + vector
            totals[place] = b.let(self._dot(totals[place], loaded_left[row], loaded_right[vector]))
        return totals

    def _dot(self, total: Expr, left: Expr, right: Expr) -> Expr:
        return ops.dot(total, left, right)

    def _spread(self, b: Builder, source: Expr | None) -> Expr:
        """One group of a row in every lane. None is the row of zeros that measures the excess."""
        if source is None:
            return const(
                self.left.with_lanes(self.lanes * self.factor), _SIGN_BIT * self.flips_left
            )
        word = b.load(self._word, source) if source.type.is_pointer else source
        return ops.bitcast(broadcast(word, self.lanes), self.left)
