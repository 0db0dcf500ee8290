"""What the schedules of attention share: a work-group's queries and keys, masks, and its end.

Heads that share their keys are rows of one matrix, a query of each in turn, so that the keys are
read once for all of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import add

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.graph.records import BAD_KEY_LENGTH
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.types import I32, I64, U32, Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.teams import Team, lanes_in, paired
from lanewise.kernels.gpu.weights import higher
from lanewise.kernels.normalize.weights import finite_level, masked_score, share_of
from lanewise.kernels.operands import Access, Cursor, Operand, quotient, unravel
from lanewise.targets.target import Target

Rows = list[list[Expr]]  # scalars, for each of a thread's rows


class MaskOperand(NamedTuple):
    operand: Operand
    is_per_row: bool
    is_bool: bool
    has_pairs: bool  # whether two neighbours, from an even key on, may be loaded together


@dataclass(frozen=True)
class GpuAttention:
    """q and the masks are [*batch, head, query, :], and k and v [*batch, key, :].

    The epilogue's arrays are [*batch, piece, head, query, :]. If the keys are divided into pieces,
    they receive each piece's own result, and `highest` and `total` what joining those needs.
    """

    type: Type  # of the arithmetic
    q: Operand
    k: Operand
    v: Operand
    masks: tuple[MaskOperand, ...]
    lengths: Operand | None
    causal: bool
    clears_nans: bool
    batch_rank: int
    has_heads: bool
    is_divided: bool
    epilogue: Epilogue
    lanes: int  # of the epilogue


class QueryRow(NamedTuple):
    number: Expr
    visible: Expr  # the key from which on it attends to none
    masks: list[Cursor]


class RunningSoftmax(NamedTuple):
    """For each row, the highest score so far, and this thread's share of the weights' sum."""

    highest: Sequence[Expr]
    totals: Sequence[Expr]
    sums: Rows  # of the weighted values

    @staticmethod
    def empty(type: Type, rows: int, columns: int) -> RunningSoftmax:
        zero = const(type, 0)
        return RunningSoftmax(
            [const(type, -math.inf)] * rows, [zero] * rows, [[zero] * columns] * rows
        )

    def flat(self) -> list[Expr]:
        return [*self.highest, *self.totals, *flattened(self.sums)]

    def holding(self, flat: Sequence[Expr]) -> RunningSoftmax:
        rows = len(self.highest)
        return RunningSoftmax(flat[:rows], flat[rows : 2 * rows], in_rows(flat[2 * rows :], rows))


def flattened(rows: Rows) -> list[Expr]:
    return [value for row in rows for value in row]


def in_rows(flat: Sequence[Expr], rows: int) -> Rows:
    columns = len(flat) // rows
    return [list(flat[i * columns : (i + 1) * columns]) for i in range(rows)]


class QueryTile:
    """A work-group's rows and columns of the result, and its keys from `start` to `stop`."""

    def __init__(
        self, b: GpuBuilder, attention: GpuAttention, rows: int, block: int, target: Target
    ) -> None:
        """It takes `block` keys at a time."""
        self.b, self.attention, self.block, self.target = b, attention, block, target
        self._heads = self.size("heads") if attention.has_heads else const(U32, 1)
        sizes = [self.size(f"batch{axis}") for axis in range(1, attention.batch_rank)]
        pieces = self.size("pieces") if attention.is_divided else const(U32, 1)
        down, across = self.size("tiles_down"), self.size("tiles_across")
        *batch, piece, tile, self.across = unravel(b, b.group(), [*sizes, pieces, down, across])
        self._batch, self._piece = list(map(wide, batch)), wide(piece)
        self.first = b.let((down - 1 - tile) * rows)  # later queries have more keys, so go first
        self._q = self._cursor("q", attention.q, 3)
        self.k, self.v = self._cursor("k", attention.k, 2), self._cursor("v", attention.v, 2)
        self._masks = [
            self._cursor(f"mask{i}", m.operand, 3) for i, m in enumerate(attention.masks)
        ]
        self.scale = b.load(attention.type, b.pointer("scale"))

        self._keys = self._counted_keys()
        self.start, self.stop = const(I32, 0), b.let(self._seen_by(self.first + (rows - 1)))
        if attention.is_divided:
            count = ops.cast(pieces, I32) * block
            share = b.let(quotient(ops.maximum(self.stop, 0) + (count - 1), count) * block)
            self.start = b.let(ops.cast(piece, I32) * share)
            self.stop = b.let(ops.minimum(self.start + share, self.stop))
        self._seen_by_all = b.let(ops.minimum(self._seen_by(self.first), self.stop))

    def size(self, name: str) -> Expr:
        return self.b.integer(name, U32)

    def _cursor(self, name: str, operand: Operand, own_rank: int) -> Cursor:
        return operand.declare(self.b, name, len(self._batch) + own_rank).at(self._batch)

    def _counted_keys(self) -> Expr:
        b, keys = self.b, self.b.integer("keys", I32)
        if self.attention.lengths is None:
            return keys
        length = ops.cast(self._cursor("lengths", self.attention.lengths, 1).load(1), I64)
        with b.when((length < 0) | (length > wide(keys))):
            b.report(f"ValueError: {BAD_KEY_LENGTH}")
        return b.let(ops.cast(ops.clamp(length, 0, wide(keys)), I32))

    def _head_and_query(self, row: Expr) -> tuple[Expr, Expr]:
        """Rows past the end stand for the last, and their results are dropped."""
        row = ops.minimum(row, self.size("rows") - 1)
        if not self.attention.has_heads:
            return const(U32, 0), row
        query, head = unravel(self.b, row, [self._heads])
        return head, query

    def _seen_by(self, row: Expr) -> Expr:
        """The number of keys, which may be negative."""
        if not self.attention.causal:
            return self._keys
        reach = ops.cast(self._head_and_query(row)[1], I32) + 1
        if self.attention.lengths is None:
            return ops.minimum(reach, self._keys)
        return self._keys - (ops.cast(self.size("queries"), I32) - reach)

    def _in_row(self, cursor: Cursor, row: Expr) -> Cursor:
        head, query = map(wide, self._head_and_query(row))
        return cursor.moved(-3, head).moved(-2, query).at(())

    def query(self, row: Expr) -> Cursor:
        return self._in_row(self._q, self.first + row)

    def row(self, row: Expr) -> QueryRow:
        number = self.b.let(self.first + row)
        masks = [
            self._in_row(cursor, number) if mask.is_per_row else cursor
            for cursor, mask in zip(self._masks, self.attention.masks, strict=True)
        ]
        return QueryRow(number, self.b.let(ops.minimum(self._seen_by(number), self.stop)), masks)

    def masked(
        self, scores: Rows, rows: Sequence[QueryRow], start: Expr, own: Expr, offsets: Sequence[int]
    ) -> Rows:
        """Of the block at `start`, this thread has the keys `own` plus each of `offsets`."""
        b, first = self.b, self.b.let(start + ops.cast(own, I32))
        scores = [[b.let(score) for score in row] for row in scores]

        def arm(is_edge: bool) -> list[Expr]:
            found, entries = [], {}
            for row, unmasked in zip(rows, scores, strict=True):
                for i, mask in enumerate(self.attention.masks):
                    if mask.is_per_row or i not in entries:
                        entries[i] = self._entries(mask, row.masks[i], first, offsets, is_edge)
                has_bool = any(mask.is_bool for mask in self.attention.masks)
                for offset, score, *own in zip(offsets, unmasked, *entries.values(), strict=True):
                    score = masked_score(score, own, has_bool)
                    if is_edge:
                        score = ops.select(row.visible - first > offset, score, -math.inf)
                    found.append(b.let(score))
            return found

        is_edge = start + self.block > self._seen_by_all
        return in_rows(b.branch(is_edge, lambda: arm(True), lambda: arm(False)), len(rows))

    def _entries(
        self, mask: MaskOperand, row: Cursor, first: Expr, offsets: Sequence[int], is_edge: bool
    ) -> list[Expr]:
        if is_edge:
            keys = (ops.minimum(first + offset, self.stop - 1) for offset in offsets)
            entries = [row.moved(-1, wide(key)).load(1) for key in keys]
        else:
            row = row.moved(-1, wide(first)).at(())
            lanes = 2 if mask.has_pairs and offsets[1] == 1 else 1
            runs = [row.moved(-1, offset).load(lanes) for offset in offsets[::lanes]]
            entries = flattened(list(map(lanes_in, runs)))
        return entries if mask.is_bool else [widen(each, self.attention.type) for each in entries]

    def absorb(
        self, state: RunningSoftmax, scores: Rows, team: Team | None, weigh: Callable[[Expr], Expr]
    ) -> tuple[RunningSoftmax, Rows]:
        """The state, whose sums still lack these keys, and their weights. `team` shares a row."""
        b, top = self.b, partial(higher, target=self.target)
        highest = [
            b.let(paired(top, [old, *row])) for old, row in zip(state.highest, scores, strict=True)
        ]
        highest = team.fold(top, highest) if team else highest
        totals, sums, weights = [], [], []
        for new, row, old, total, old_sums in zip(highest, scores, *state, strict=True):
            level = b.let(finite_level(new))
            decay = b.let(weigh(old - level))
            weights.append([b.let(weigh(score - level)) for score in row])
            totals.append(b.let(total * decay + (paired(add, weights[-1]) if row else 0)))
            sums.append([b.let(each * decay) for each in old_sums])
        return RunningSoftmax(highest, totals, sums), weights

    def shares(
        self, state: RunningSoftmax, rows: Sequence[QueryRow], team: Team, is_first: Expr
    ) -> list[Expr]:
        """What normalises each row's sums. Of a piece, the first of the threads that have a row
        also leaves what joining needs."""
        b, totals = self.b, team.fold(add, state.totals)
        if self.attention.is_divided:
            operand, rank = Operand(self.attention.type, Access.DENSE), len(self._batch) + 4
            tables = [operand.declare(b, name, rank) for name in ("highest", "total")]
            is_writer = is_first & ops.eq(self.across, 0)
            for row, *values in zip(rows, state.highest, totals, strict=True):
                with b.when(is_writer & (row.number < self.size("rows"))):
                    place = self._place(row.number, index(0))
                    for table, value in zip(tables, values, strict=True):
                        table.at(place).store(value)
        return [b.let(share_of(total)) for total in totals]

    def _place(self, row: Expr, column: Expr) -> list[Expr]:
        return [*self._batch, self._piece, *map(wide, self._head_and_query(row)), column]

    def result_at(self, memory: Expr, row: Expr, column: Expr, columns: int) -> Expr:
        """Where a result goes in local memory, in a tile of so many columns."""
        return memory + wide((row * (columns + 8) + column) * self.attention.type.bytes)

    def finish(self, memory: Expr, first: int, rows: int, columns: int, team: Team) -> None:
        """Apply the epilogue, whose code appears once, to the rows from `first` on."""
        b, lanes = self.b, self.attention.lanes
        out = self.attention.epilogue.declare(b, len(self._batch) + 4, self.target)
        across = columns // lanes
        b.barrier()
        with b.range(const(U32, rows * across), start=team.thread, step=team.shape.threads) as item:
            row, column = item // across, item % across * lanes
            down, right = self.first + first + row, self.across * columns + column
            with b.when((down < self.size("rows")) & (right < self.size("columns"))):
                place = self.result_at(memory, row, column, columns)
                raw = b.load(self.attention.type.with_lanes(lanes), place)
                out.at(self._place(down, wide(right))).finish(raw)


def results_bytes(rows: int, columns: int, type: Type) -> int:
    """Of local memory, for `QueryTile.finish`."""
    return rows * (columns + 8) * type.bytes
