"""Folds taps along several axes of an image at once, with vectors along its channels.

This pools, resizes, and gives the gradients of both. Where neighbouring results share much of
their taps, partial folds wait in scratch, as `SharedFolds` describes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from enum import Enum
from functools import partial, reduce
from itertools import product
from operator import and_, mul, or_

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Fence, Kernel
from lanewise.ir.types import F32, I64, Type
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Access, Cursor, Operand, quotient
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.resample.taps import AxisTaps, OutputTaps
from lanewise.targets.target import Target

MOST_UNROLLED = 9  # taps of one fold
_OUTPUT_AHEAD = 2048  # bytes


class SharedFolds(Enum):
    NOTHING = "nothing"
    COLUMNS = "columns"  # the last axis is applied last, to one row that holds the others' folds
    ROWS = "rows"  # the last axis is applied first, and its rows are kept for later results


@dataclass(frozen=True)
class SeparableSpec:
    """The axes are any that have no taps, then those of `taps`, and last the channels."""

    fold: str  # max, sum or mean
    source: Operand
    raw: Type  # a vector of channels
    epilogue: Epilogue
    rank: int
    taps: tuple[AxisTaps, ...]
    order: tuple[int, ...]  # of `taps`, as they are applied
    is_ragged: bool  # whether there are fewer channels than lanes
    reuse: SharedFolds
    staged_lanes: int  # with which columns are folded
    prefetches: bool
    streams: bool

    def build(self, target: Target) -> Kernel:
        writer = _SeparableWriter(self, target)
        writer.write()
        if self.streams:
            writer.b.add(Fence())
        return writer.b.finish()


class _SeparableWriter:
    def __init__(self, spec: SeparableSpec, target: Target) -> None:
        self.spec, self.b = spec, Builder(f"separable_{spec.fold}")
        self.fold = Fold("max" if spec.fold == "max" else "sum")
        self.type = F32.with_lanes(spec.raw.lanes) if spec.raw.is_half else spec.raw
        self.starts, self.extents = task_box(self.b, spec.rank)
        self.source = spec.source.declare(self.b, "x", spec.rank)
        self.epilogue = spec.epilogue.declare(self.b, spec.rank, target)
        self.first_axis = spec.rank - 1 - len(spec.taps)

    def write(self) -> None:
        b, reuse, starts = self.b, self.spec.reuse, self.starts
        stop = b.let(starts[-2] + self.extents[-2])
        if reuse is SharedFolds.ROWS:
            with self._tiles(stop) as (first, end):
                for slot in range(math.prod(taps.unrolled for taps in self.spec.taps[:-1])):
                    b.store(self._tag(index(slot)), index(0))
                with self._rows() as (source, rows, out):
                    self._keep_rows(source, rows, first, end)
                    self._from_kept_rows(rows, out, first, end)
            return
        with self._rows() as (source, rows, out):
            if reuse is SharedFolds.NOTHING:
                self._pixels(source, rows, out, starts[-2], stop)
                return
            with self._tiles(stop) as (first, end):
                staged = self._fold_columns(source, rows, first, end)
                self._pixels(staged, rows, out, first, end, self._next_row(source, rows))

    @contextmanager
    def _tiles(self, stop: Expr) -> Iterator[tuple[Expr, Expr]]:
        b, tile = self.b, self.b.integer("tile")
        with b.range(stop, start=self.starts[-2], step=tile, never_empty=True) as first:
            yield first, b.let(ops.minimum(first + tile, stop))

    @contextmanager
    def _rows(self) -> Iterator[tuple[Cursor, list[OutputTaps], EpilogueCursor]]:
        """For each row of results: its image, its taps along all axes but the last, and itself."""
        with places(self.b, self.starts, self.extents[:-2]) as place:
            source = self.source.moved(-1, self.starts[-1]).at(place[: self.first_axis])
            rows = [self._taps(n, output) for n, output in enumerate(place[self.first_axis :])]
            yield source, rows, self.epilogue.moved(-1, self.starts[-1]).at(place)

    def _taps(self, position: int, output: Expr) -> OutputTaps:
        return self.spec.taps[position].of(self.b, position, output)

    def _next_row(self, source: Cursor, rows: list[OutputTaps]) -> Cursor | None:
        if not self.spec.prefetches:
            return None
        for axis, taps in enumerate(rows, self.first_axis):
            source = source.moved(axis, taps.tap(ops.maximum(taps.count - 1, 0))[0])
        return source.moved(-3, 1).at(())

    def _pixels(
        self,
        source: Cursor,
        rows: list[OutputTaps],
        out: EpilogueCursor,
        first: Expr,
        end: Expr,
        next_row: Cursor | None = None,
    ) -> None:
        b, spec, is_staged = self.b, self.spec, self.spec.reuse is SharedFolds.COLUMNS
        above = [] if is_staged else self._steps(source, rows)
        with b.range(end, start=first, never_empty=True) as column:
            own, divisor = self._taps(len(rows), column), None
            steps = [*above, own.in_bytes(b, source.strides[-2])]
            steps = steps if is_staged else [steps[n] for n in spec.order]
            if spec.fold == "mean":
                divisor = b.let(ops.cast(reduce(mul, [t.counted for t in (*rows, own)]), self.type))
            ahead = next_row and next_row.moved(-2, own.tap(index(0))[0]).at(())
            self._finish(
                source, steps, out.moved(-2, column).at(()), self.extents[-1], divisor, ahead
            )

    def _finish(
        self,
        source: Cursor,
        steps: Sequence[OutputTaps],
        out: EpilogueCursor,
        length: Expr,
        divisor: Expr | None = None,
        ahead: Cursor | None = None,
    ) -> None:
        """Writes a run of results. `ahead` is prefetched meanwhile."""
        spec, is_full = self.spec, self._is_full(steps)
        count = length if spec.is_ragged else None
        with self._vectors(length) as at:
            if spec.prefetches and not spec.streams:
                out.outputs[0].moved(-1, at).shifted(index(_OUTPUT_AHEAD)).prefetch(
                    self.type.lanes, 1
                )
            if ahead:
                ahead.moved(-1, at).prefetch(self.type.lanes, 2)
            value = self._folded(source.moved(-1, at), steps, is_full, self.type, count)
            value = value if divisor is None else value / divisor
            out.moved(-1, at).finish(ops.cast(value, spec.raw), count, spec.streams)

    @contextmanager
    def _vectors(self, length: Expr) -> Iterator[Expr]:
        """The last one overlaps the one before it."""
        b, lanes = self.b, self.type.lanes
        last = b.let(ops.maximum(length - lanes, 0))
        with b.range(length, step=lanes, never_empty=True) as nominal:
            yield b.let(ops.minimum(nominal, last))

    def _in_scratch(self, start: Expr, first_column: Expr) -> Cursor:
        """At column 0 of a row whose `first_column` lies at `start`."""
        b, size = self.b, self.type.element_bytes
        row, pitch = Operand(self.type.element, Access.DENSE), b.let(self.extents[-1] * size)
        return Cursor(b, row, b.let(start + -first_column * pitch), (pitch, index(size)))

    def _tag(self, slot: Expr) -> Expr:
        """Where a slot notes the address of the row that it was folded from."""
        return SCRATCH + self.b.integer("tags_at") + slot * I64.bytes

    def _slots(self, rows: list[OutputTaps]) -> list[Callable[[Expr], Expr]]:
        """Along each axis, from a tap to its part of a slot's number. A pixel keeps its slot
        while the taps move on."""

        def slot(first: Expr, period: int, scale: int, tap: Expr) -> Expr:
            return (first + tap - quotient(first + tap, period) * period) * scale

        firsts = [self.b.let(ops.maximum(taps.tap(index(0))[0], 0)) for taps in rows]
        periods = [taps.unrolled for taps in rows]
        return [
            partial(slot, firsts[n], periods[n], math.prod(periods[:n])) for n in range(len(rows))
        ]

    def _keep_rows(self, source: Cursor, rows: list[OutputTaps], first: Expr, end: Expr) -> None:
        """Folds along the rows that these taps read, unless scratch has them already."""
        b, slots, slot = self.b, self._slots(rows), index(0)
        with ExitStack() as loops:
            for axis, (taps, slot_of) in enumerate(zip(rows, slots, strict=True), self.first_axis):
                tap = loops.enter_context(b.range(taps.count))
                source, slot = (
                    source.moved(axis, taps.tap(tap)[0]).at(()),
                    b.let(slot + slot_of(tap)),
                )
            address = b.let(ops.cast(source.pointer, I64))
            loops.enter_context(b.when(ops.ne(b.load(I64, self._tag(slot)), address)))
            b.store(self._tag(slot), address)
            kept = self._in_scratch(SCRATCH + slot * b.integer("slot_bytes"), first)
            with b.range(end, start=first, never_empty=True) as column:
                steps = [self._taps(len(rows), column).in_bytes(b, source.strides[-2])]
                is_full, into = self._is_full(steps), kept.moved(-2, column).at(())
                with self._vectors(self.extents[-1]) as at:
                    value = self._folded(source.moved(-1, at), steps, is_full, self.type)
                    into.moved(-1, at).store(value)

    def _from_kept_rows(
        self, rows: list[OutputTaps], out: EpilogueCursor, first: Expr, end: Expr
    ) -> None:
        b, kept = self.b, self._in_scratch(SCRATCH, first)

        def in_slots(taps: OutputTaps, slot_of: Callable[[Expr], Expr]) -> OutputTaps:
            moved = replace(taps, tap=lambda tap: (slot_of(tap), taps.tap(tap)[1]))
            return moved.in_bytes(b, b.integer("slot_bytes"))

        steps = list(map(in_slots, rows, self._slots(rows)))
        steps = [steps[n] for n in self.spec.order[1:]]
        pixels = b.let(ops.select(b.integer("results_are_one_run") > 0, end - first, 1))
        with b.range(end, start=first, step=pixels, never_empty=True) as column:
            source, length = kept.moved(-2, column).at(()), b.let(pixels * self.extents[-1])
            self._finish(source, steps, out.moved(-2, column).at(()), length)

    def _steps(self, source: Cursor, rows: list[OutputTaps]) -> list[OutputTaps]:
        strides = source.strides[self.first_axis :]
        return [taps.in_bytes(self.b, stride) for taps, stride in zip(rows, strides, strict=False)]

    def _fold_columns(
        self, source: Cursor, rows: list[OutputTaps], first: Expr, end: Expr
    ) -> Cursor:
        """Folds the rows, in the columns that these outputs read. Gives the row's column 0."""
        b, spec, channels, size = self.b, self.spec, self.extents[-1], self.type.element_bytes
        low, high = spec.taps[-1].columns(b, len(rows), first, end - 1)
        steps = self._steps(source, rows)
        steps = [steps[n] for n in spec.order[:-1]]
        is_full, staged = self._is_full(steps), self._in_scratch(SCRATCH, low)
        # Pixels that lie back to back are one run.
        is_one_run = ops.eq(source.strides[-2], channels * source.strides[-1])
        pixels = b.let(ops.select(is_one_run, high - low, 1))
        length = b.let(pixels * channels)
        whole = b.let(length & -spec.staged_lanes)
        with b.range(high, start=low, step=ops.maximum(pixels, 1)) as column:
            here, into = source.moved(-2, column).at(()), b.let(staged.moved(-2, column).pointer)

            def fold_at(at: Expr, lanes: int) -> None:
                type = self.type.with_lanes(lanes)
                b.store(into + at * size, self._folded(here.moved(-1, at), steps, is_full, type))

            with b.range(whole, step=spec.staged_lanes) as at:
                fold_at(at, spec.staged_lanes)
            with b.range(length, start=whole, step=self.type.lanes) as at:
                fold_at(b.let(ops.minimum(at, length - self.type.lanes)), self.type.lanes)
        return staged

    def _is_full(self, axes: Sequence[OutputTaps]) -> Expr | None:
        """Whether each axis has its usual taps. None if their fold is too long to write out."""
        if not 0 < math.prod(len(taps.usual) for taps in axes) <= MOST_UNROLLED:
            return None
        return self.b.let(reduce(and_, [ops.eq(taps.count, len(taps.usual)) for taps in axes]))

    def _folded(
        self,
        source: Cursor,
        axes: Sequence[OutputTaps],
        is_full: Expr | None,
        type: Type,
        count: Expr | None = None,
    ) -> Expr:
        b, fold = self.b, self.fold

        def added(total: Expr | None, value: Expr, weight: Expr | None) -> Expr:
            if weight is None:
                return value if total is None else fold.combine(total, value)
            total = const(type, 0) if total is None else total
            return ops.muladd(value, broadcast(weight, type.lanes), total)

        def folded(at: Cursor, depth: int, unrolls: bool) -> Expr:
            if depth == 0:
                return b.let(widen(at.load(type.lanes, count), type.element))
            taps, total = axes[depth - 1], None
            at = replace(at, pointer=b.let(at.pointer))
            if unrolls:
                for offset, weight in taps.usual:
                    total = b.let(added(total, folded(at.shifted(offset), depth - 1, True), weight))
                assert total is not None
                return total
            with b.loop(taps.count, carry=[fold.identity(type)]) as loop:
                offset, weight = taps.tap(loop.counter)
                value = folded(at.shifted(offset), depth - 1, False)
                loop.next = [added(loop.carried[0], value, weight)]
            return loop.results[0]

        def unrolled() -> list[Expr]:
            if self.spec.fold != "max" or not type.is_float:
                return [folded(source, len(axes), True)]
            offsets = product(*([offset for offset, _ in axis.usual] for axis in axes[::-1]))
            cursors = [reduce(Cursor.shifted, each, source) for each in offsets]
            return [_greatest(b, cursors, lambda at: folded(at, 0, True))]

        if is_full is None:
            return folded(source, len(axes), False)
        return b.branch(is_full, unrolled, lambda: [folded(source, len(axes), False)])[0]


def _greatest(b: Builder, cursors: Sequence[Cursor], load: Callable[[Cursor], Expr]) -> Expr:
    """A NaN if there is one. Two values share one comparison that looks for it."""
    best = load(cursors[0])
    for first in range(1, len(cursors), 2):
        pair = [load(at) for at in cursors[first : first + 2]]
        has_nan = reduce(or_, [ops.ne(value, value) for value in pair])
        best = b.let(ops.select(has_nan, math.nan, ops.maximum(reduce(ops.maximum, pair), best)))
    return best
