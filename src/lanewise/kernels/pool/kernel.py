"""Pooling of planes, with vectors along their rows. Taps in the padding are skipped."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import F32, Type
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.map.rows import RowReader, RowSchedule, RowWriter
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.resample.taps import OutputTaps, WindowTaps
from lanewise.targets.target import Target


@dataclass(frozen=True)
class PoolSpec:
    """The axes are batch, channels and spatial ones."""

    kind: str  # max, sum or mean
    source: Operand
    raw: Type
    epilogue: Epilogue
    spatial: int  # axes
    dilated: bool
    counts_padding: bool
    lanes: int
    unroll: int
    schedule: RowSchedule  # of the epilogue
    row_step: int  # the last axis's stride in pixels, or 0 for any

    def build(self, target: Target) -> Kernel:
        writer = _PoolWriter(self, target)
        writer.along_rows()
        return writer.b.finish()


class _PoolWriter:
    def __init__(self, spec: PoolSpec, target: Target) -> None:
        self.spec, self.b = spec, Builder(f"{spec.kind}_pool")
        self.fold = Fold("max" if spec.kind == "max" else "sum")
        self.type = (F32 if spec.raw.is_half else spec.raw).with_lanes(spec.lanes)
        rank = spec.spatial + 2
        self.starts, self.extents = task_box(self.b, rank)
        self.source = spec.source.declare(self.b, "x", rank)
        self.epilogue = spec.epilogue.declare(self.b, rank, target)

    def _geometry(self, axis: int, *names: str) -> list[Expr]:
        return [self.b.integer(f"axis{axis}_{name}") for name in names]

    def _taps(self, axis: int, output: Expr) -> OutputTaps:
        return WindowTaps(0, self.spec.dilated, self.spec.counts_padding).of(self.b, axis, output)

    def _window(
        self, cursor: Cursor, axis: int, taps: Sequence[OutputTaps], vectors: int, left: Expr | None
    ) -> Sequence[Expr]:
        """Folds neighbouring vectors over `taps`, from the one at `cursor` along `axis` on."""
        b, fold, lanes = self.b, self.fold, self.spec.lanes
        if not taps:
            reader = RowReader(b, [cursor], lanes)
            if left is not None:
                return [widen(reader.load_ragged(0, left)[0], self.type.element)]
            return [widen(reader.load(i * lanes)[0], self.type.element) for i in range(vectors)]
        with b.loop(taps[0].count, carry=[fold.identity(self.type)] * vectors) as loop:
            here = cursor.moved(axis, taps[0].tap(loop.counter)[0]).at(())
            inner = self._window(here, axis + 1, taps[1:], vectors, left)
            loop.next = [fold.combine(*pair) for pair in zip(loop.carried, inner, strict=True)]
        return loop.results

    def _fold_row(
        self, cursor: Cursor, axis: int, taps: Sequence[OutputTaps], count: Expr, into: Expr
    ) -> None:
        """Writes `count` folded windows, which are neighbours along the last axis.

        Fewer than a vector of them are followed by the identity.
        """
        b, lanes, size = self.b, self.spec.lanes, self.type.element_bytes
        width = lanes * self.spec.unroll
        whole = b.let(count & -width) if width else index(0)
        if width:
            with b.range(whole, step=width) as i:
                folded = self._window(cursor.moved(-1, i), axis, taps, self.spec.unroll, None)
                for part, value in enumerate(folded):
                    b.store(into + (i + part * lanes) * size, value)
        with b.range(count, start=whole, step=lanes) as nominal:
            i = b.let(ops.maximum(ops.minimum(nominal, count - lanes), 0))
            left = b.let(count - i)
            (value,) = self._window(cursor.moved(-1, i), axis, taps, 1, left)
            b.store(into + i * size, self.fold.masked(value, left))

    def _divisor(self, taps: Sequence[OutputTaps]) -> Expr:
        product = index(1)
        for axis in taps:
            product *= axis.counted
        return self.b.let(ops.cast(product, self.type))

    def _finish(self, epilogue: EpilogueCursor, results: Expr, count: Expr) -> None:
        def raw(value: Expr) -> Expr:
            return ops.cast(value, self.spec.raw)

        element = self.type.element
        folded = Cursor(self.b, Operand(element, Access.DENSE), results, (index(element.bytes),))
        writer = RowWriter(self.b, epilogue.formula, self.spec.schedule, epilogue.target, raw)
        writer.write([folded, *epilogue.operands], epilogue.outputs, count)

    def along_rows(self) -> None:
        """Folds whole image rows into one in scratch, with padding, and slides along that."""
        b, spec, last = self.b, self.spec, self.spec.spatial - 1
        size, stride, before = self._geometry(last, "size", "stride", "before")
        count, span = self.extents[-1], b.integer("scratch_pixels")
        origin = b.let(self.starts[-1] * stride - before)
        begin = b.let(ops.clamp(-origin, 0, span))
        end = b.let(ops.clamp(size - origin, begin, span))
        with b.range(span, step=spec.lanes, never_empty=True) as i:
            b.store(SCRATCH + i * self.type.element_bytes, self.fold.identity(self.type))
        if spec.kind == "mean":
            self._count_taps(count)
        with places(b, self.starts, self.extents[:-1]) as place:
            taps = [self._taps(axis, output) for axis, output in enumerate(place[2:])]
            source = self.source.moved(-1, origin + begin).at(place[:2])
            self._fold_row(source, 2, taps, end - begin, SCRATCH + begin * self.type.element_bytes)
            divisor = self._divisor(taps) if spec.kind == "mean" else None
            results = SCRATCH + b.integer("results_offset")
            with b.range(count, step=spec.lanes, never_empty=True) as i:
                value = self._slide(i)
                if divisor is not None:
                    value /= b.load(self.type, self._tap_counts(i)) * divisor
                b.store(results + i * self.type.element_bytes, value)
            self._finish(self.epilogue.at([*place, self.starts[-1]]), results, count)

    def _tap_counts(self, output: Expr) -> Expr:
        return SCRATCH + self.b.integer("tap_counts_offset") + output * self.type.element_bytes

    def _count_taps(self, count: Expr) -> None:
        b = self.b
        with b.range(count, never_empty=True) as i:
            counted = self._taps(self.spec.spatial - 1, self.starts[-1] + i).counted
            b.store(self._tap_counts(i), ops.cast(counted, self.type))

    def _slide(self, output: Expr) -> Expr:
        b, type, step = self.b, self.type, self.spec.row_step
        kernel, stride, dilation = self._geometry(
            self.spec.spatial - 1, "kernel", "stride", "dilation"
        )
        first = b.let(SCRATCH + output * stride * type.element_bytes)
        with b.loop(kernel, carry=[self.fold.identity(type)], never_empty=True) as loop:
            pointer = first + loop.counter * dilation * type.element_bytes
            if step:
                parts = [b.load(type, pointer + part * type.bytes) for part in range(step)]
                value = ops.shuffle(parts, range(0, type.lanes * step, step))
            else:
                value = b.load(type, pointer, stride=stride * type.element_bytes)
            loop.next = [self.fold.combine(loop.carried[0], value)]
        return loop.results[0]
