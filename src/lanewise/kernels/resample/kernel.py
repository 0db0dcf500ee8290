"""Source and tables are seen in the result's shape. A position moves the source along the axis
that is sampled, and is shared by a row of results or by a column of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, U64, Type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.kernels.reduce.folds import Fold
from lanewise.targets.target import Target

STRIP = 256  # results of a row that wait in scratch for the epilogue


@dataclass(frozen=True)
class ResampleSpec:
    source: Operand
    positions: Operand
    weights: Operand
    fold: str
    taps: int  # or 0, for as many as an argument says
    rank: int
    lanes: int  # along a row that shares its taps, or 0 if each column has its own
    unroll: int  # vectors, or else rows, that share one walk over the taps
    epilogue: Epilogue
    schedule: RowSchedule

    def build(self, target: Target) -> Kernel:
        writer = _ResampleWriter(self, target)
        if self.lanes:
            writer.by_rows()
        else:
            writer.by_columns()
        return writer.b.finish()


class _ResampleWriter:
    def __init__(self, spec: ResampleSpec, target: Target) -> None:
        self.spec, self.b, self.type = spec, Builder("resample"), spec.weights.type
        starts, self.extents = task_box(self.b, spec.rank)
        inputs = {"x": spec.source, "positions": spec.positions, "weights": spec.weights}
        self.inputs = [
            each.declare(self.b, name, spec.rank).at(starts) for name, each in inputs.items()
        ]
        self.epilogue = spec.epilogue.declare(self.b, spec.rank, target).at(starts)

    def _folded(
        self, tables: Sequence[Cursor], type: Type, count: int, read: Callable[[Expr], list[Expr]]
    ) -> Sequence[Expr]:
        """Folds the `count` values that `read(offset)` gives for each tap."""
        b, (positions, weights), fold = self.b, tables, Fold(self.spec.fold)

        def with_tap(tap: Expr, totals: Sequence[Expr]) -> Sequence[Expr]:
            at = ops.cast(positions.shifted(tap * b.integer("positions_tap")).load(1), I64)

            def added() -> list[Expr]:
                weight = weights.shifted(tap * b.integer("weights_tap")).load(1)
                weight = b.let(broadcast(weight, type.lanes))
                values = read(b.let(at * b.integer("axis_stride")))
                pairs = zip([widen(value, self.type) for value in values], totals, strict=True)
                if self.spec.fold == "sum":
                    return [ops.muladd(value, weight, total) for value, total in pairs]
                return [fold.combine(total, value * weight) for value, total in pairs]

            is_inside = ops.cast(at, U64) < ops.cast(b.integer("axis_size"), U64)
            return b.branch(is_inside, added, lambda: totals)

        start = const(type, 0) if self.spec.fold == "sum" else fold.identity(type)
        totals: Sequence[Expr] = [start] * count
        if self.spec.taps:
            for tap in range(self.spec.taps):
                totals = with_tap(index(tap), totals)
            return totals
        with b.loop(b.integer("taps"), carry=totals) as loop:
            loop.next = with_tap(loop.counter, loop.carried)
        return loop.results

    def _finish(self, epilogue: EpilogueCursor, results: Expr, count: Expr) -> None:
        row = Cursor(self.b, Operand(self.type, Access.DENSE), results, (index(self.type.bytes),))
        writer = RowWriter(self.b, epilogue.formula, self.spec.schedule, epilogue.target)
        writer.write([row, *epilogue.operands], epilogue.outputs, count)

    def by_rows(self) -> None:
        b, columns = self.b, self.extents[-1]
        with walk(b, self.extents[:-1]) as place:
            source, *tables = (each.at(place) for each in self.inputs)
            epilogue = self.epilogue.at(place)
            with b.range(columns, step=STRIP, never_empty=True) as first:
                count = b.let(ops.minimum(columns - first, STRIP))
                self._fold_strip(source.moved(-1, first), tables, count)
                self._finish(epilogue.moved(-1, first).at(()), SCRATCH, count)

    def _fold_strip(self, source: Cursor, tables: Sequence[Cursor], count: Expr) -> None:
        b, lanes, unroll = self.b, self.spec.lanes, self.spec.unroll

        def write(first: Expr, vectors: int, left: Expr | None) -> None:
            parts = [source.moved(-1, first + n * lanes) for n in range(vectors)]
            totals = self._folded(
                tables,
                self.type.with_lanes(lanes),
                vectors,
                lambda offset: [part.shifted(offset).load(lanes, left) for part in parts],
            )
            for n, total in enumerate(totals):
                b.store(SCRATCH + (first + n * lanes) * self.type.bytes, total)

        def long_strip() -> None:
            whole = b.let(count & -(lanes * unroll))
            with b.range(whole, step=lanes * unroll) as i:
                write(i, unroll, None)
            with b.range(count, start=whole, step=lanes) as i:
                write(b.let(ops.minimum(i, count - lanes)), 1, None)

        b.branch(count >= lanes, long_strip, lambda: write(index(0), 1, count))

    def by_columns(self) -> None:
        """Scalars, of several rows at once. Rows past the last repeat it, and are not stored."""
        b, unroll, (*outer, rows, columns) = self.b, self.spec.unroll, self.extents
        size = self.type.bytes
        with walk(b, outer) as place, b.range(rows, step=unroll, never_empty=True) as top:
            source, *tables = (each.at([*place, top]) for each in self.inputs)
            height = b.let(ops.minimum(rows - top, unroll))
            lines = [source.moved(-2, ops.minimum(height - 1, n)).at(()) for n in range(unroll)]
            with b.range(columns, step=STRIP, never_empty=True) as first:
                count = b.let(ops.minimum(columns - first, STRIP))
                with b.range(count, never_empty=True) as i:
                    totals = self._folded(
                        [table.moved(-1, first + i) for table in tables],
                        self.type,
                        unroll,
                        lambda offset: [
                            line.moved(-1, first + i).shifted(offset).load(1) for line in lines
                        ],
                    )
                    for n, total in enumerate(totals):
                        b.store(SCRATCH + (n * STRIP + i) * size, total)
                with b.range(height, never_empty=True) as row:
                    here = self.epilogue.at([*place, top + row, first])
                    self._finish(here, b.let(SCRATCH + row * STRIP * size), count)
