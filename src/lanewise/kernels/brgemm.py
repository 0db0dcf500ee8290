"""The batch-reduce GEMM micro-kernel, for every element type.

A tile of sums stays in registers while `accumulate` walks the summed axis. To reduce over a
batch, such as a convolution's taps, carry the sums through a loop around it.

The left operand is read by rows of `Gemm.left` elements. The right one lies in panels of
`[group][panel_columns][factor]` elements of `Gemm.right`, padded with zeros, where a group is
`factor` neighbours along the summed axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.types import BF16, F32, F64, I8, I16, I32, U8, U32, Type
from lanewise.targets.target import Target

_MOST_ROWS = 8  # each row takes an address register
_SIGN_BIT = 0x80
_UNIT_TYPES = {"uint8": U8, "int8": I8, "int16": I16, "bfloat16": BF16}


def widen(x: Expr, element: Type) -> Expr:
    if x.type.is_half and x.type.element is not element:
        x = ops.cast(x, F32)
    return ops.cast(x, element)


def accumulator_type(left: Type, right: Type) -> Type:
    if left.is_integer and right.is_integer:
        return I32
    return F64 if F64 in (left, right) else F32


@dataclass(frozen=True)
class Lookahead:
    """Memory to prefetch in passing: `lines` times a round, `step` bytes apart."""

    pointer: Expr
    step: Value
    lines: int = 1


@dataclass(frozen=True)
class Gemm:
    """How a target multiplies two element types."""

    left: Type  # rows of any other type go through `convert_left` first
    right: Type  # as the panels hold it
    right_widened: Type  # as it is multiplied
    accumulator: Type
    factor: int
    lanes: int  # of the accumulator
    vectors: int  # across a panel
    registers: int  # those that sums and one operand's vectors may fill
    flips_left: bool = False  # the left operand's sign bit is flipped, to suit a dot unit

    @staticmethod
    @cache
    def of(left: Type, right: Type, target: Target) -> Gemm:
        accumulator = accumulator_type(left, right)
        lanes, vectors = target.lanes(accumulator.bits), target.registers // 8
        plain = Gemm(
            accumulator, right, accumulator, accumulator, 1, lanes, vectors, target.registers - 2
        )
        factors = {}
        for unit in reversed(target.dot_units):
            pair = _UNIT_TYPES[unit.left], _UNIT_TYPES[unit.right]
            factors[pair] = factors[pair[::-1]] = unit.factor
        candidates = [(left, right)]
        if accumulator is I32:
            candidates += [(I8 if left is U8 else U8, right), (I16, I16)]
        for a, b in candidates:
            if (a, b) in factors:
                flips = a is not left and a.bits == 8
                return replace(
                    plain, left=a, right_widened=b, factor=factors[a, b], flips_left=flips
                )
        return plain

    def with_wide_panels(self) -> Gemm:
        """For panels that are packed at run time and used often: they are widened just once."""
        return replace(self, right=self.right_widened)

    @property
    def panel_columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def left_step(self) -> int:
        """Bytes from one group to the next in a row."""
        return self.factor * self.left.bytes

    @property
    def vector_bytes(self) -> int:
        """Bytes of a panel that feed one accumulator for one group."""
        return self.lanes * self.factor * self.right.bytes

    @property
    def panel_step(self) -> int:
        """Bytes from one group to the next in a panel."""
        return self.vectors * self.vector_bytes

    def most_rows(self, vectors: int) -> int:
        """The tallest tile of this width that does not spill."""
        return min(_MOST_ROWS, self.registers // vectors - 1) - self.flips_left

    def most_panels(self, rows: int) -> int:
        """How many panels a tile of few rows spans, so as to have enough independent sums."""
        rows += self.flips_left
        return max(1, min(8, (self.registers - rows) // rows) // self.vectors)

    def convert_left(self, x: Expr) -> Expr:
        """Source elements as the kernel reads them. Padding must be `convert_left` of zero."""
        return ops.bitcast(x ^ _SIGN_BIT, self.left) if self.flips_left else widen(x, self.left)

    def zeros(self, rows: int, vectors: int) -> list[Expr]:
        """The sums that a tile starts from."""
        return [const(self.accumulator.with_lanes(self.lanes), 0)] * (
            (rows + self.flips_left) * vectors
        )

    def results(self, sums: Sequence[Expr], vectors: int) -> list[list[Expr]]:
        """The finished tile, by row and then by vector."""
        tile = [list(sums[start : start + vectors]) for start in range(0, len(sums), vectors)]
        if not self.flips_left:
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

        def add_group(totals: Sequence[Expr], group: Expr, extra: int) -> list[Expr]:
            lefts = [row + group * a_step + a_step * extra for row in rows]
            rights = [vector + group * b_step + b_step * extra for vector in vectors]
            return self._add_group(b, totals, lefts, rights, last_count)

        exact = whole_rounds or unroll == 1
        unrolled = index(groups) if exact else b.let(index(groups) // unroll * unroll)
        ahead = [lookahead.pointer] if lookahead else []
        with b.loop(unrolled, step=unroll, carry=[*sums, *ahead], never_empty=whole_rounds) as loop:
            totals, ahead = loop.carried[: len(sums)], loop.carried[len(sums) :]
            for extra in range(unroll):
                for _ in range(extra, lookahead.lines if lookahead else 0, unroll):
                    assert lookahead
                    b.prefetch(ahead[0], level=2)
                    ahead = [ahead[0] + lookahead.step]
                totals = add_group(totals, loop.counter, extra)
            loop.next = [*totals, *ahead]
        totals = loop.results[: len(sums)]
        if exact:
            return totals
        with b.loop(groups, start=unrolled, carry=totals) as rest:
            rest.next = add_group(rest.carried, rest.counter, 0)
        return rest.results

    def _add_group(
        self,
        b: Builder,
        sums: Sequence[Expr],
        lefts: Sequence[Expr],
        rights: Sequence[Expr],
        last_count: Expr | None,
    ) -> list[Expr]:
        """Statements come in the order that needs the fewest registers."""
        width, height = len(rights), len(sums) // len(rights)
        loaded_left: dict[int, Expr] = {}
        loaded_right: dict[int, Expr] = {}
        places = [(row, vector) for row in range(height) for vector in range(width)]
        if height < width:
            places.sort(key=lambda place: place[1])
        totals = list(sums)
        for row, vector in places:
            if vector not in loaded_right:
                count = last_count if vector == width - 1 else None
                type = self.right.with_lanes(self.lanes * self.factor)
                loaded_right[vector] = widen(
                    b.load(type, rights[vector], count), self.right_widened
                )
            if row not in loaded_left:
                loaded_left[row] = self._spread(b, lefts[row] if row < len(lefts) else None)
            place = row * width + vector
            totals[place] = b.let(ops.dot(totals[place], loaded_left[row], loaded_right[vector]))
        return totals

    def _spread(self, b: Builder, pointer: Expr | None) -> Expr:
        """One group of a row in every lane. None is the row that measures what flipping added."""
        if pointer is None:
            return const(self.left.with_lanes(self.lanes * self.factor), _SIGN_BIT)
        if self.factor == 1:
            return broadcast(b.load(self.left, pointer), self.lanes)
        word = b.load(U32.with_bits(self.left.bits * self.factor), pointer)
        return ops.bitcast(broadcast(word, self.lanes), self.left)
