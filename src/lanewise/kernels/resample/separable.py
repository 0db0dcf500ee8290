"""Folds taps along several axes of an image at once, with vectors along its channels.

This pools, resizes, and gives the gradients of both. Where neighbouring results share columns of
taps, it is *staged*: rows are folded into one in scratch, and the last axis's taps read that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, mul

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Fence, Kernel
from lanewise.ir.types import F32, Type
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.resample.taps import AxisTaps, OutputTaps
from lanewise.targets.target import Target

MOST_UNROLLED = 9  # taps of one fold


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
    staged_lanes: int  # 0 unless it is staged, for which the last of `taps` is applied last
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
        b, spec, starts = self.b, self.spec, self.starts
        stop = b.let(starts[-2] + self.extents[-2])
        with places(b, starts, self.extents[:-2]) as place:
            source = self.source.moved(-1, starts[-1]).at(place[: self.first_axis])
            rows = [self._taps(n, output) for n, output in enumerate(place[self.first_axis :])]
            if not spec.staged_lanes:
                self._pixels(source, place, rows, starts[-2], stop)
                return
            tile = b.integer("tile")
            with b.range(stop, start=starts[-2], step=tile, never_empty=True) as first:
                end = b.let(ops.minimum(first + tile, stop))
                self._pixels(self._stage(source, rows, first, end), place, rows, first, end)

    def _taps(self, position: int, output: Expr) -> OutputTaps:
        return self.spec.taps[position].of(self.b, position, output)

    def _pixels(
        self, source: Cursor, place: Sequence[Expr], rows: list[OutputTaps], first: Expr, end: Expr
    ) -> None:
        b, spec, lanes, channels = self.b, self.spec, self.type.lanes, self.extents[-1]
        count = channels if spec.is_ragged else None
        row = self.epilogue.moved(-1, self.starts[-1]).at(place)
        last = b.let(ops.maximum(channels - lanes, 0))
        above = [] if spec.staged_lanes else self._steps(source, rows)
        with b.range(end, start=first, never_empty=True) as column:
            own, out = self._taps(len(rows), column), row.moved(-2, column).at(())
            steps = [*above, own.in_bytes(b, source.strides[-2])]
            steps = steps if spec.staged_lanes else [steps[n] for n in spec.order]
            if spec.fold == "mean":
                divisor = b.let(ops.cast(reduce(mul, [t.counted for t in (*rows, own)]), self.type))
            is_full = self._is_full(steps)
            with b.range(channels, step=lanes, never_empty=True) as nominal:
                at = b.let(ops.minimum(nominal, last))
                value = self._folded(source.moved(-1, at), steps, is_full, self.type, count)
                value = value / divisor if spec.fold == "mean" else value
                out.moved(-1, at).finish(ops.cast(value, spec.raw), count, spec.streams)

    def _steps(self, source: Cursor, rows: list[OutputTaps]) -> list[OutputTaps]:
        strides = source.strides[self.first_axis :]
        return [taps.in_bytes(self.b, stride) for taps, stride in zip(rows, strides, strict=False)]

    def _stage(self, source: Cursor, rows: list[OutputTaps], first: Expr, end: Expr) -> Cursor:
        """Folds the rows, in the columns that these outputs read. Gives the row's column 0."""
        b, spec, channels, size = self.b, self.spec, self.extents[-1], self.type.element_bytes
        low, high = spec.taps[-1].columns(b, len(rows), first, end - 1)
        steps = self._steps(source, rows)
        steps = [steps[n] for n in spec.order[:-1]]
        is_full, pitch = self._is_full(steps), b.let(channels * size)
        # Pixels that lie back to back are one run.
        is_one_run = ops.eq(source.strides[-2], channels * source.strides[-1])
        pixels = b.let(ops.select(is_one_run, high - low, 1))
        length = b.let(pixels * channels)
        whole = b.let(length & -spec.staged_lanes)
        with b.range(high, start=low, step=ops.maximum(pixels, 1)) as column:
            here, into = source.moved(-2, column).at(()), b.let(SCRATCH + (column - low) * pitch)

            def fold_at(at: Expr, lanes: int) -> None:
                type = self.type.with_lanes(lanes)
                b.store(into + at * size, self._folded(here.moved(-1, at), steps, is_full, type))

            with b.range(whole, step=spec.staged_lanes) as at:
                fold_at(at, spec.staged_lanes)
            with b.range(length, start=whole, step=self.type.lanes) as at:
                fold_at(b.let(ops.minimum(at, length - self.type.lanes)), self.type.lanes)
        row = Operand(self.type.element, Access.DENSE)
        return Cursor(b, row, b.let(SCRATCH + -low * pitch), (pitch, index(size)))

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

        if is_full is None:
            return folded(source, len(axes), False)
        return b.branch(
            is_full,
            lambda: [folded(source, len(axes), True)],
            lambda: [folded(source, len(axes), False)],
        )[0]
