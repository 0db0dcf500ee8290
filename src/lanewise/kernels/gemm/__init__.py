"""`Gemm`, the interface to the micro-kernel of matmul, convolution and attention.

A micro-kernel sums one tile of a matrix product, some rows by some vectors of columns, in an
`Accumulator`. To sum over a batch too, such as a convolution's taps, carry that through a loop.

A group is `factor` neighbours along the summed axis, which are multiplied in one step. The left
operand is read by rows. The right one, the weights, lies in panels of
`[group][panel_columns][factor]`, padded with zeros and stored as a `WeightFormat` says.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, const, index
from lanewise.ir.types import Type
from lanewise.kernels.gemm.formats import WeightFormat, widen

__all__ = ["SIGN_BIT", "Accumulator", "Gemm", "Lookahead", "Tile", "widen"]

SIGN_BIT = 0x80
Tile = list[list[Expr]]  # vectors of sums, by row and then from left to right
Count = TypeVar("Count", int, Expr)


@dataclass(frozen=True)
class Accumulator:
    """A tile's running sums. It may live in memory, so one that was added to is used up."""

    rows: int
    vectors: int
    state: Sequence[Expr]  # what a loop must carry; only the `Gemm` that made it knows its meaning

    def holding(self, state: Sequence[Expr]) -> Accumulator:
        """This accumulator in or after a loop or a branch, which gave its `state` new names."""
        return Accumulator(self.rows, self.vectors, state)


@dataclass(frozen=True)
class Lookahead:
    """Memory to prefetch while multiplying: `lines` times a round, `step` bytes apart."""

    pointer: Expr
    step: Value
    lines: int = 1
    advance: Value | None = None  # from one round's first line to the next's, if that is no step

    @property
    def per_round(self) -> Expr:
        return index(self.step) * self.lines if self.advance is None else index(self.advance)


@dataclass(frozen=True)
class Gemm(ABC):
    """How a target multiplies a format of weights. `choice.gemm_for` picks one.

    Some add an unwanted term to each sum, which depends on its column alone or on its row alone.
    `read` subtracts this compensation term, unless the caller has asked to do that itself.
    """

    ROWS_AT_ONCE = 1  # in one instruction
    SCALE_BLOCK = 0  # elements of the summed axis that share a scale, if packing rounds them

    weights: WeightFormat
    sum_type: Type
    factor: int
    lanes: int  # of a vector of sums
    vectors: int  # across a panel
    registers: int  # those that sums and one operand's vectors may fill
    flips_left: bool = False  # the left operand's sign bit is flipped, to suit a dot unit
    caller_compensates: bool = False
    has_row_compensation: bool = False
    interleaves_rows: bool = False  # a packed tile holds its rows two by two, group by group
    column_step: int = 1  # in elements, of a right operand that is read in place

    @property
    def left(self) -> Type:
        """Rows of any other type go through `convert_left` first."""
        return self.weights.activations

    @property
    def sum_vector(self) -> Type:
        return self.sum_type.with_lanes(self.lanes)

    @property
    def panel_columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def left_step(self) -> int:
        """Bytes from one group to the next in a row."""
        return self.factor * self.left.bytes * (1 + self.interleaves_rows)

    @property
    def vector_bytes(self) -> int:
        """Bytes of a panel that feed one vector of sums for one group."""
        return self.weights.bytes_of(self.lanes * self.factor) * self.column_step

    @property
    def panel_step(self) -> int:
        """Bytes from one group to the next in a panel."""
        return self.vectors * self.vector_bytes

    @property
    def most_unroll(self) -> int:
        """The most groups that a round of `accumulate` should take: 1, 2 or 4."""
        return 4

    def panel_bytes(self, groups: Count) -> Count:
        """What so many groups take of a panel."""
        return groups * self.panel_step

    def row_bytes(self, groups: Count) -> Count:
        """What so many groups take of a packed row."""
        return groups * self.left_step

    @abstractmethod
    def most_rows(self, vectors: int) -> int:
        """The tallest tile of this width that does not spill."""

    def most_panels(self, rows: int) -> int:
        """How many panels a tile of few rows spans, so as to have enough independent sums."""
        return max(1, min(8, (self.registers - rows) // rows) // self.vectors)

    def lines_ahead(self, unroll: int) -> int:
        """Half the cache lines that a round reads: two tiles between them prefetch as many."""
        return max(1, unroll * self.panel_step // 128)

    def with_vectors(self, vectors: int) -> Gemm:
        """With panels of another width."""
        return replace(self, vectors=vectors)

    def with_decoded_panels(self) -> Gemm:
        """For weights that are used often: they are decoded once, and not at each load."""
        return replace(self, weights=self.weights.decoded)

    def convert_left(self, x: Expr) -> Expr:
        """Source elements as the kernel reads them. Padding must be `convert_left` of zero."""
        return ops.bitcast(x ^ SIGN_BIT, self.left) if self.flips_left else widen(x, self.left)

    def panel_vectors(self, panel: Expr, vectors: int, panel_stride: Value = 0) -> list[Expr]:
        """Where each vector of a tile starts, in one panel or in several neighbours."""
        places = (divmod(vector, self.vectors) for vector in range(vectors))
        return [panel + index(panel_stride) * p + v * self.vector_bytes for p, v in places]

    def load_weights(self, b: Builder, at: Expr, lanes: int, count: Expr | None = None) -> Expr:
        vector = self.weights.decoded.element.with_lanes(lanes)
        return self.weights.codec.decode(b, at, vector, count, self.column_step)

    def zeros(self, b: Builder, rows: int, vectors: int) -> Accumulator:
        return self.start_from(b, [[const(self.sum_vector, 0)] * vectors] * rows)

    @abstractmethod
    def start_from(self, b: Builder, tile: Tile) -> Accumulator:
        """An accumulator of which `read` gives `tile`."""

    @abstractmethod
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
        """`sums` plus the products of `groups` groups, added in order.

        `rows` and `vectors` point at the first group. The steps default to dense rows and to
        panels. `last_count` limits the lanes read of the last vector, for a right operand that
        is read in place. `whole_rounds` promises that `groups` is a positive multiple of `unroll`.
        """

    @abstractmethod
    def read(self, b: Builder, sums: Accumulator) -> Tile: ...

    def store(
        self, b: Builder, sums: Accumulator, row_at: Callable[[int], Expr], add: bool = False
    ) -> None:
        """Writes each row's sums side by side at `row_at(row)`, or adds them to what is there."""
        for row, totals in enumerate(self.read(b, sums)):
            for place, total in zip(self._places(row_at(row), sums), totals, strict=True):
                b.store(place, b.load(total.type, place) + total if add else total)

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
        """`accumulate` from zero, and `store`."""
        sums = self.zeros(b, len(rows), len(vectors))
        sums = self.accumulate(b, sums, rows, vectors, groups, unroll=unroll, lookahead=lookahead)
        self.store(b, sums, row_at, add)

    def resume(
        self, b: Builder, fresh: Accumulator, was_stored: Expr, row_at: Callable[[int], Expr]
    ) -> Accumulator:
        """The sums that `store` wrote, if `was_stored` holds at run time, and otherwise `fresh`."""

        def load() -> Sequence[Expr]:
            rows = (self._places(row_at(row), fresh) for row in range(fresh.rows))
            return self.start_from(b, [[b.load(self.sum_vector, p) for p in r] for r in rows]).state

        return fresh.holding(b.branch(was_stored, load, lambda: fresh.state))

    def column_compensation(self, b: Builder, vectors: Sequence[Expr], groups: Expr) -> list[Expr]:
        """What a row of zeros would sum to."""
        return [const(self.sum_vector, 0)] * len(vectors)

    def row_compensation(self, b: Builder, row: Expr, groups: Expr) -> Expr:
        """What a packed row would sum to with a column of zeros."""
        return const(self.sum_type, 0)

    def _places(self, row: Expr, sums: Accumulator) -> list[Expr]:
        return [row + vector * self.sum_vector.bytes for vector in range(sums.vectors)]
