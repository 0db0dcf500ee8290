"""The reduction kernel.

The inputs' axes are the kept ones and the reduced ones. Vectors run along the last reduced axis,
and then those come last; or along the last kept axis, which then comes after all others.
A task takes a box of the whole space. Where the reduced axes are cut into several boxes, the
outputs hold a partial result for each, `partial_stride` bytes apart in the order of the boxes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import F32, I32, Type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.map.rows import RowReader
from lanewise.kernels.operands import Cursor, Operand
from lanewise.kernels.reduce.folds import LEAF, Fold, RowFold
from lanewise.targets.target import Target

STRIP = 512  # results that wait in scratch for the epilogue
_MARGIN = 64  # before them, for a last vector that moves back
SCRATCH_BYTES = 2 * (_MARGIN + STRIP) * 8

_Body = Callable[[Sequence[Cursor], Sequence[Expr]], Sequence[Expr]]


@dataclass(frozen=True)
class ReduceSpec:
    fold: Fold
    pre: Formula
    inputs: tuple[Operand, ...]
    raw: Type  # what the epilogue receives
    epilogue: Epilogue
    kept: int  # axes
    reduced: int
    along_kept: bool
    lanes: int
    unroll: int
    joins: bool  # whether `pre` takes a round's vectors as one
    fills_vector: bool  # whether rows do; their ragged ends are then read without masks
    in_one_leaf: bool  # along a kept axis: so few rows are reduced that a leaf is the total
    in_squares: bool = False  # along a reduced axis: the last steps fold `lanes` rows at once

    def build(self, target: Target) -> Kernel:
        return _ReduceWriter(self, target).kernel()


class _ReduceWriter:
    def __init__(self, spec: ReduceSpec, target: Target) -> None:
        self.spec, self.target, self.b = spec, target, Builder("reduce")
        self.total = F32 if spec.raw.is_half else spec.raw
        first = spec.kept - spec.along_kept
        self.reduced_axes = range(first, first + spec.reduced)
        self.row_axis = -1 if spec.along_kept else spec.kept - 1  # the last of those kept

    def kernel(self) -> Kernel:
        spec, b = self.spec, self.b
        rank, outer = spec.kept + spec.reduced, spec.kept - 1
        starts, self.extents = task_box(b, rank)
        inputs = [o.declare(b, f"in{i}", rank).at(starts) for i, o in enumerate(spec.inputs)]
        epilogue = spec.epilogue.declare(b, spec.kept, self.target)
        epilogue = self._at_partial(epilogue, starts).at([*starts[:outer], starts[self.row_axis]])
        size = self.extents[self.row_axis]
        with walk(b, self.extents[:outer]) as indices:
            inputs, epilogue = [cursor.at(indices) for cursor in inputs], epilogue.at(indices)
            with b.range(size, step=STRIP, never_empty=True) as first:
                count = b.let(ops.minimum(size - first, STRIP))
                strip = [cursor.moved(self.row_axis, first).at(()) for cursor in inputs]
                if spec.along_kept:
                    self._along_kept(strip, count)
                else:
                    self._along_reduced(strip, count)
                self._finish(epilogue.moved(-1, first), count)
        return b.finish()

    def _at_partial(self, epilogue: EpilogueCursor, starts: Sequence[Expr]) -> EpilogueCursor:
        b, part = self.b, index(0)
        for axis in self.reduced_axes:
            part = part * b.integer(f"boxes{axis}") + starts[axis] // b.integer(f"box{axis}")
        offset = part * b.integer("partial_stride")
        outputs = [replace(out, pointer=out.pointer + offset) for out in epilogue.outputs]
        return replace(epilogue, outputs=outputs)

    def _places(self, column: Expr) -> list[Expr]:
        """Where a running total lies in scratch."""
        parts = 1 + (self.spec.fold.compensated and self.spec.along_kept)
        starts = (_MARGIN + part * (_MARGIN + STRIP) for part in range(parts))
        return [SCRATCH + (column + start) * self.total.bytes for start in starts]

    def _finish(self, epilogue: EpilogueCursor, count: Expr) -> None:
        type = self.total.with_lanes(self.target.lanes(max(self.total.bits, 32)))

        def raw_at(column: Expr) -> Expr:
            total = [self.b.load(type, place) for place in self._places(column)]
            value = self.spec.fold.result(total) if self.spec.along_kept else total[0]
            return ops.cast(value, self.spec.raw)

        epilogue.finish_row(count, type.lanes, raw_at)

    def _value(self, values: Sequence[Expr], parts: int = 1) -> Expr:
        x = broadcast(apply_formula(self.spec.pre, values, self.target)[0], self.spec.lanes * parts)
        return ops.cast(x, F32) if x.type.is_half else x

    def _overlap(self, left: Expr) -> Expr:
        """How far a vector moves back so as to end with its row."""
        return self.b.let(ops.maximum(self.spec.lanes - left, 0))

    def _nested(
        self, axes: Sequence[int], inputs: Sequence[Cursor], carry: Sequence[Expr], body: _Body
    ) -> Sequence[Expr]:
        if not axes:
            return body(inputs, carry)
        with self.b.loop(self.extents[axes[0]], carry=carry, never_empty=True) as loop:
            moved = [cursor.moved(axes[0], loop.counter).at(()) for cursor in inputs]
            loop.next = self._nested(axes[1:], moved, loop.carried, body)
        return loop.results

    def _along_reduced(self, inputs: Sequence[Cursor], count: Expr) -> None:
        spec, b, fold = self.spec, self.b, self.spec.fold
        lanes = spec.lanes
        if fold.kind == "sum" and self.total.is_integer:
            # Neighbours are summed at once, into as many bytes as they were read from.
            narrowest = min(operand.type.bits for operand in spec.inputs)
            lanes = min(lanes, max(lanes * narrowest // self.total.bits, 1))
        rows = RowFold(
            b, fold, self.total.with_lanes(lanes), spec.lanes, spec.unroll, joins=spec.joins
        )

        def add_row(row: Sequence[Cursor], totals: Sequence[Expr]) -> Sequence[Expr]:
            reader = RowReader(b, row, spec.lanes, spec.pre, self.target)

            def absorb(leaves: Sequence[Expr], column: Expr, left: Expr | None) -> list[Expr]:
                if left is None:
                    parts = leaves[0].type.lanes // lanes
                    x = self._value(reader.load_joined(column, parts), parts)
                elif spec.fills_vector:
                    overlap = self._overlap(left)
                    x = fold.skipping(self._value(reader.load(column - overlap)), overlap)
                else:
                    x = fold.masked(self._value(reader.load(column, left)), left)
                x = ops.cast(x, self.total)
                return [fold.combine(leaves[0], ops.reduce(Op.REDUCE_ADD, x, spec.lanes // lanes))]

            return rows.run(totals, self.extents[-1], absorb)

        def vector_of(result: Expr) -> Expr:
            here = [cursor.moved(self.row_axis, result).at(()) for cursor in inputs]
            totals = self._nested(self.reduced_axes[:-1], here, rows.start(), add_row)
            return rows.results(totals)[0]

        if not spec.in_squares:
            with b.range(count, never_empty=True) as result:
                b.store(self._places(result)[0], fold.across_lanes(vector_of(result)))
            return
        square, size = self._places(index(STRIP + _MARGIN))[0], lanes * self.total.bytes
        with b.range(count, step=lanes, never_empty=True) as first:
            with b.range(lanes) as row:  # past the last result, that one is repeated
                b.store(square + row * size, vector_of(b.let(ops.minimum(first + row, count - 1))))
            vectors = [b.load(rows.type, square + row * size) for row in range(lanes)]
            b.store(self._places(first)[0], fold.across_each(vectors))

    def _along_kept(self, inputs: Sequence[Cursor], count: Expr) -> None:
        spec, b = self.spec, self.b
        if not spec.in_one_leaf:
            with b.range(count, step=spec.lanes, never_empty=True) as column:
                for place in self._places(column):
                    b.store(place, spec.fold.identity(self.total.with_lanes(spec.lanes)))
        rows, width = self.extents[-2], spec.lanes * spec.unroll
        whole = b.let(count & -width) if width else index(0)

        def add_rows(plane: Sequence[Cursor], nothing: Sequence[Expr]) -> Sequence[Expr]:
            with b.range(rows, step=LEAF, never_empty=True) as top:
                block = [cursor.moved(-2, top).at(()) for cursor in plane]
                height = b.let(ops.minimum(rows - top, LEAF))
                if width:
                    with b.range(whole, step=width) as column:
                        self._add_leaves(block, height, column, spec.unroll, None)
                with b.range(count, start=whole, step=spec.lanes) as column:
                    self._add_leaves(block, height, column, 1, b.let(count - column))
            return nothing

        self._nested(self.reduced_axes[:-1], inputs, (), add_rows)

    def _leaf_type(self) -> Type:
        """A few small integers add up in twice their width."""
        dtype = self.spec.pre.dtypes[self.spec.pre.outputs[0]]
        widens = self.spec.fold.kind == "sum" and self.total.is_integer and dtype.kind in "biu"
        if widens and dtype.itemsize * 16 < self.total.bits:
            return I32.with_bits(dtype.itemsize * 16)
        return self.total

    def _add_leaves(
        self, block: Sequence[Cursor], height: Expr, first: Expr, vectors: int, left: Expr | None
    ) -> None:
        b, fold, lanes = self.b, self.spec.fold, self.spec.lanes
        type, total_type = self._leaf_type().with_lanes(lanes), self.total.with_lanes(lanes)
        overlap = None
        if left is not None and self.spec.fills_vector:
            overlap, left = self._overlap(left), None
            first = b.let(first - overlap)
        start = [cursor.moved(-1, first).at(()) for cursor in block]

        def vectors_of(row: Expr | int) -> list[Expr]:
            cursors = [cursor.moved(-2, row) for cursor in start]
            reader = RowReader(b, cursors, lanes, self.spec.pre, self.target)
            values = [self._value(reader.load(part * lanes, left)) for part in range(vectors)]
            return [ops.cast(value, type) for value in values]

        # Starting from the first row saves a step, but repeats the code of `pre`.
        first_row = int(self.spec.in_one_leaf and fold.kind != "sum" and not self.spec.pre.terms)
        carry = vectors_of(0) if first_row else [fold.identity(type)] * vectors
        with b.loop(height, start=first_row, carry=carry, never_empty=not first_row) as loop:
            loop.next = list(map(fold.combine, loop.carried, vectors_of(loop.counter)))
        for part, leaf in enumerate(loop.results):
            places = self._places(first + part * lanes)
            if self.spec.in_one_leaf:
                b.store(places[0], ops.cast(leaf, self.total))
                continue
            total = [b.load(total_type, place) for place in places]
            fresh = leaf if overlap is None else fold.skipping(leaf, overlap)
            total = fold.add_leaf(total, ops.cast(fresh, self.total))
            for place, value in zip(places, total, strict=True):
                b.store(place, value)
