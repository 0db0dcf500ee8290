"""Attention for one query at a time, as in decoding. Keys and values are read where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.attention import merge
from lanewise.kernels.attention.kernel import head_matrices
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout
from lanewise.kernels.normalize.weights import (
    finite_level,
    masked_score,
    normalized,
    share_of,
    weight,
)
from lanewise.kernels.operands import Cursor
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.transpose import transpose
from lanewise.targets.target import Target

KEY_BLOCK = 256
_RESULT_VECTORS = 8  # in registers at a time
_HIGHEST, _SUM = Fold("max", keeps_nan=False), Fold("sum")


@dataclass(frozen=True)
class SingleQuerySpec:
    """`layouts` are those of Q, K, V and the masks. Scratch has scores, and then results.

    Without an epilogue, pieces of the keys are one more axis of the tasks' space, and each leaves
    a partial result for `merge.py`.
    """

    type: Type
    layouts: tuple[MatrixLayout, ...]
    mask_is_bool: bool  # of the first
    causal: bool
    clears_nans: bool
    depth: int
    value_depth: int
    epilogue: Epilogue | None
    batch_rank: int

    @property
    def scratch_bytes(self) -> int:
        return (KEY_BLOCK + self.value_depth) * self.type.element_bytes + self.type.bytes

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("attention"), self.batch_rank
        starts, extents = task_box(b, rank + 1 + (self.epilogue is None))
        with places(b, starts, extents) as place:
            query = _Query(
                self, b, target, head_matrices(b, self.layouts, place[:rank]), place[rank]
            )
            if self.epilogue is None:
                query.attend_piece(place[-1], merge.declare_partials(b, self.type, rank).at(place))
            else:
                query.attend(self.epilogue.declare(b, rank + 2, target).at(place))
        return b.finish()


class _Query:
    def __init__(
        self, spec: SingleQuerySpec, b: Builder, target: Target, inputs: Sequence[Matrix], row: Expr
    ) -> None:
        self.spec, self.b, self.target, self.row = spec, b, target, row
        self.type, self.element = spec.type, spec.type.element
        self.q, self.k, self.v, *self.masks = inputs

    def _score(self, key: Expr) -> Expr:
        return SCRATCH + key * self.element.bytes

    def _result(self, column: Expr) -> Expr:
        return self._score(column + KEY_BLOCK)

    def _load(self, matrix: Matrix, row: Value, column: Value, count: Value | None) -> Expr:
        return widen(matrix.load_row(self.b, row, column, self.type.lanes, count), self.element)

    def attend(self, epilogue: EpilogueCursor) -> None:
        b, type = self.b, self.type
        keys = b.integer("keys")
        if self.spec.causal:
            keys = b.let(ops.minimum(keys, self.row + 1))
        _, total = self._attend_keys(index(0), keys)
        share = b.let(broadcast(share_of(total), type.lanes))
        epilogue.finish_row(
            self.spec.value_depth,
            type.lanes,
            lambda i: normalized(b.load(type, self._result(i)), share, self.spec.clears_nans),
        )

    def attend_piece(self, piece: Expr, partial: Cursor) -> None:
        b, length = self.b, self.b.integer("piece_length")
        first = b.let(piece * length)
        highest, total = self._attend_keys(
            first, b.let(ops.minimum(first + length, b.integer("keys")))
        )
        partial.moved(-1, merge.HIGHEST).store(highest)
        partial.moved(-1, merge.TOTAL).store(total)
        with b.range(self.spec.value_depth, step=self.type.lanes) as column:
            partial.moved(-1, column + merge.VALUES).store(b.load(self.type, self._result(column)))

    def _attend_keys(self, first: Expr, stop: Expr) -> tuple[Expr, Expr]:
        """Sums the weighted values of these keys. Gives the highest score and the weights' sum."""
        b, type = self.b, self.type
        with b.range(self.spec.value_depth, step=type.lanes) as column:
            b.store(self._result(column), const(type, 0))
        carry = [const(self.element, -math.inf), const(type, 0)]
        with b.loop(stop, start=first, step=KEY_BLOCK, carry=carry) as blocks:
            key, (before, total) = blocks.counter, blocks.carried
            count = b.let(ops.minimum(stop - key, KEY_BLOCK))
            after = b.let(ops.maximum(before, self._write_scores(key, count)))
            level = b.let(finite_level(after))
            decay = b.let(weight(broadcast(before, type.lanes), level, self.target))
            with b.loop(count, step=type.lanes, carry=[const(type, 0)]) as loop:
                weights = weight(b.load(type, self._score(loop.counter)), level, self.target)
                b.store(self._score(loop.counter), weights)
                loop.next = [loop.carried[0] + weights]
            self._add_values(self.v.starting_at(b, key, 0), count, decay)
            blocks.next = [after, ops.muladd(total, decay, loop.results[0])]
        return blocks.results[0], _SUM.across_lanes(blocks.results[1])

    def _write_scores(self, key: Expr, count: Expr) -> Expr:
        """Writes the masked scores of a block of keys, and gives the highest."""
        b, lanes = self.b, self.type.lanes
        scale = b.load(self.element, b.pointer("scale"))
        with b.loop(count, step=lanes, carry=[_HIGHEST.identity(self.type)]) as loop:
            first, left = b.let(key + loop.counter), b.let(count - loop.counter)
            rows = [first + ops.minimum(left - 1, i) for i in range(lanes)]
            scores = self._dot_products([self.k.starting_at(b, row, 0) for row in rows]) * scale
            entries = [self._load(mask, self.row, first, left) for mask in self.masks]
            scores = _HIGHEST.masked(masked_score(scores, entries, self.spec.mask_is_bool), left)
            b.store(self._score(loop.counter), scores)
            loop.next = [_HIGHEST.combine(loop.carried[0], scores)]
        return _HIGHEST.across_lanes(loop.results[0])

    def _dot_products(self, keys: Sequence[Matrix]) -> Expr:
        b, lanes, depth = self.b, self.type.lanes, self.spec.depth

        def add(sums: Sequence[Expr], column: Value, count: int | None) -> list[Expr]:
            q = self._load(self.q, self.row, column, count)
            pairs = zip(keys, sums, strict=True)
            return [b.let(ops.muladd(self._load(k, 0, column, count), q, s)) for k, s in pairs]

        with b.loop(depth & -lanes, step=lanes, carry=[const(self.type, 0)] * lanes) as loop:
            loop.next = add(loop.carried, loop.counter, None)
        sums = add(loop.results, depth & -lanes, depth % lanes) if depth % lanes else loop.results
        return _SUM.combine_all(transpose(sums))

    def _add_values(self, values: Matrix, count: Expr, decay: Expr) -> None:
        b, lanes = self.b, self.type.lanes

        def add(first: Expr, columns: int) -> None:
            starts = range(0, columns, lanes)
            with b.loop(count, carry=[const(self.type, 0)] * len(starts), never_empty=True) as loop:
                share = b.load(self.element, self._score(loop.counter))
                row = values.starting_at(b, loop.counter, first)
                loop.next = [
                    b.let(ops.muladd(self._load(row, 0, start, columns - start), share, total))
                    for start, total in zip(starts, loop.carried, strict=True)
                ]
            for start, total in zip(starts, loop.results, strict=True):
                place = self._result(first + start)
                b.store(place, ops.muladd(b.load(self.type, place), decay, total))

        width = _RESULT_VECTORS * lanes
        rest = self.spec.value_depth % width
        whole = self.spec.value_depth - rest
        if whole:
            with b.range(whole, step=width) as first:
                add(first, width)
        if rest:
            add(index(whole), rest)
