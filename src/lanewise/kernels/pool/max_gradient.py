"""The gradient of max pooling in one pass, from dy and x.

A window's winner is that of its rows' winners, so each row goes through three steps while it is
in a ring in scratch. *Find* notes its best pixel for each column of windows. *Choose* adds each
window's dy to the share of the row that won. *Spread* hands the shares to the pixels.

A tap in the padding reads the nearest pixel, which is in the same window. Windows beyond the
result are found too, but get no share. Each step prefetches for another: left to the hardware,
images that are larger than the cache took twice as long.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import product

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Fence, Kernel
from lanewise.ir.types import I32, Type
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Cursor, Operand, quotient
from lanewise.targets.target import Target

BEST, WINNER, SHARE = PARTS = range(3)  # the arrays that the ring holds for each row
_AHEAD = 2048  # bytes by which planes are prefetched, as their rows are short


@dataclass(frozen=True)
class MaxGradientSpec:
    """The axes are batch, height, width and channels; or for planes batch, channels, height and
    width. Every window holds a pixel, and none is dilated."""

    dy: Operand
    x: Operand
    raw: Type  # a vector
    epilogue: Epilogue
    kernel: tuple[int, int]
    stride: tuple[int, int]
    is_planar: bool
    streams: bool

    @property
    def ring_rows(self) -> int:
        return max(self.kernel[0], self.stride[0])

    def earlier(self, axis: int) -> int:
        """How many windows hold a pixel at the most, besides the last that starts before it."""
        return (self.kernel[axis] - 1) // self.stride[axis]

    def build(self, target: Target) -> Kernel:
        writer = (_PlanesRing if self.is_planar else _ChannelsRing)(self, target)
        writer.write()
        if self.streams:
            writer.b.add(Fence())
        return writer.b.finish()


def _first_greatest(values: Sequence[Expr], labels: Sequence[Expr]) -> tuple[Expr, Expr]:
    """Or the last NaN. Gives the value and its label."""
    if len(values) == 1:
        return values[0], labels[0]
    half = (len(values) + 1) // 2
    best, label = _first_greatest(values[:half], labels[:half])
    other, other_label = _first_greatest(values[half:], labels[half:])
    stays = other <= ops.minimum(best, math.inf)  # which makes a NaN infinite
    return ops.select(stays, best, other), ops.select(stays, label, other_label)


class _Ring(ABC):
    def __init__(self, spec: MaxGradientSpec, target: Target) -> None:
        self.spec, self.b, self.type = spec, (b := Builder("max_pool_gradient")), spec.raw
        self.labels = I32.with_bits(spec.raw.bits).with_lanes(spec.raw.lanes)
        self.starts, self.extents = task_box(b, 4)
        self.dy, self.x = spec.dy.declare(b, "dy", 4), spec.x.declare(b, "x", 4)
        self.epilogue = spec.epilogue.declare(b, 4, target)
        self.down = 1 + spec.is_planar  # the axis of the height
        self.first_window, self.end_window = self._windows(1)
        self.real_windows = (
            b.let(ops.maximum(self.first_window, 0)),
            b.let(ops.minimum(self.end_window, self.geometry(1, "outputs"))),
        )

    def geometry(self, axis: int, name: str) -> Expr:
        return self.b.integer(f"axis{axis}_{name}")

    def _windows(self, axis: int) -> tuple[Expr, Expr]:
        """The range of those that may hold a pixel of this task."""
        b, stride = self.b, self.spec.stride[axis]
        start = self.starts[self.down + axis] + self.geometry(axis, "before")
        last = quotient(start + self.extents[self.down + axis] - 1, stride)
        return b.let(quotient(start, stride) - self.spec.earlier(axis)), b.let(last + 1)

    def slot(self, row: Expr) -> Expr:
        number = row - quotient(row, self.spec.ring_rows) * self.spec.ring_rows
        return self.b.let(SCRATCH + number * self.b.integer("slot_bytes"))

    @abstractmethod
    def part(self, pointer: Expr, part: int) -> Expr: ...

    def write(self) -> None:
        b, spec, down = self.b, self.spec, self.down
        stride, height, before = (
            spec.stride[0],
            self.geometry(0, "size"),
            self.geometry(0, "before"),
        )
        (first, end), top = self._windows(0), self.starts[down]
        with places(b, self.starts, self.extents[:down]) as place:
            x, dy, out = self.x.at(place), self.dy.at(place), self.epilogue.at(place)
            with b.range(end, start=first, never_empty=True) as window:
                origin = b.let(window * stride - before)
                known = origin + ops.select(window > first, index(spec.ring_rows - stride), 0)
                unread = ops.minimum(origin + spec.ring_rows, height)
                with b.range(unread, start=ops.maximum(known, 0)) as row:
                    later = dy.moved(down, window).at(()), out.outputs[0].moved(down, row).at(())
                    self.find(x.moved(down, row).at(()), self.slot(row), *later)
                with b.when((window >= 0) & (window < self.geometry(0, "outputs"))):
                    rows = [ops.clamp(origin + tap, 0, height - 1) for tap in range(spec.kernel[0])]
                    slots = [self.slot(b.let(row)) for row in rows]
                    self.each_dy(
                        dy.moved(down, window).at(()), lambda *at: self._choose(slots, *at)
                    )
                done = ops.minimum(origin + stride, top + self.extents[down])
                with b.range(done, start=ops.maximum(origin, top)) as row:
                    next_x = x.moved(down, ops.minimum(row + spec.ring_rows, height - 1))
                    self.spread(self.slot(row), out.moved(down, row).at(()), next_x.at(()))

    def note(self, at: Expr, pixels: Sequence[Expr], labels: Sequence[Expr]) -> None:
        values = [self.b.let(widen(pixel, self.type.element)) for pixel in pixels]
        found = *_first_greatest(values, labels), const(self.type, 0)
        for part, value in zip(PARTS, found, strict=True):
            self.b.store(self.part(at, part), value)

    def _choose(self, slots: Sequence[Expr], offset: Expr, dy: Expr) -> None:
        b, dy = self.b, self.b.let(widen(dy, self.type.element))
        taps = [const(self.labels, tap) for tap in range(len(slots))]
        bests = [b.load(self.type, self.part(slot + offset, BEST)) for slot in slots]
        winner = b.let(_first_greatest(bests, taps)[1])
        for slot, tap in zip(slots, taps, strict=True):
            share = self.part(slot + offset, SHARE)
            total = b.load(self.type, share)
            b.store(share, ops.select(ops.eq(winner, tap), total + dy, total))

    def won(self, windows: Sequence[Expr], column: Expr) -> Expr:
        """The sum of the shares that these columns won, of the windows at these places."""
        b, total = self.b, None
        for at in windows:
            is_won = ops.eq(b.load(self.labels, self.part(at, WINNER)), column)
            share = b.load(self.type, self.part(at, SHARE))
            if total is None:
                total = ops.select(is_won, share, 0)
            else:
                total = ops.select(is_won, total + share, total)
        assert total is not None
        return total

    def label(self, column: Expr) -> Expr:
        return self.b.let(broadcast(ops.cast(column, self.labels.element), self.labels.lanes))

    @abstractmethod
    def find(self, row: Cursor, slot: Expr, next_dy: Cursor, next_out: Cursor) -> None: ...

    @abstractmethod
    def each_dy(self, row: Cursor, take: Callable[[Expr, Expr], None]) -> None:
        """Calls `take` with each vector's offset in a slot, and the vector."""

    @abstractmethod
    def spread(self, slot: Expr, out: EpilogueCursor, next_x: Cursor) -> None: ...


class _ChannelsRing(_Ring):
    """A slot holds the three parts for each vector of channels of each window. The last vector
    may overlap the one before it in the image, but not here."""

    def part(self, pointer: Expr, part: int) -> Expr:
        return pointer + part * self.type.bytes

    def _offset(self, window: Expr) -> Expr:
        return self.b.let((window - self.first_window) * self.b.integer("window_bytes"))

    def _each_vector(self, write: Callable[[Expr, Expr], None]) -> None:
        """Calls `write` with a vector's first channel, and its offset in a window's parts."""
        b, lanes = self.b, self.type.lanes
        last = self.starts[3] + self.extents[3] - lanes
        with b.range(self.extents[3], step=lanes, never_empty=True) as nominal:
            offset = b.let(nominal * (len(PARTS) * self.type.element_bytes))
            write(b.let(ops.minimum(self.starts[3] + nominal, last)), offset)

    def find(self, row: Cursor, slot: Expr, next_dy: Cursor, next_out: Cursor) -> None:
        b, spec, last = self.b, self.spec, self.geometry(1, "size") - 1
        with b.range(self.end_window, start=self.first_window, never_empty=True) as window:
            origin = b.let(window * spec.stride[1] - self.geometry(1, "before"))
            columns = [b.let(ops.clamp(origin + tap, 0, last)) for tap in range(spec.kernel[1])]
            pixels, labels = (
                [row.moved(2, at).at(()) for at in columns],
                [*map(self.label, columns)],
            )
            into, ahead = b.let(slot + self._offset(window)), [next_dy.moved(2, window).at(())]
            if not spec.streams:
                ahead += [next_out.moved(2, origin + n).at(()) for n in range(spec.stride[1])]

            def write(channel: Expr, offset: Expr) -> None:
                loaded = [pixel.moved(3, channel).load(self.type.lanes) for pixel in pixels]
                for cursor in ahead:
                    cursor.moved(3, channel).prefetch(self.type.lanes, 2)
                self.note(into + offset, loaded, labels)

            self._each_vector(write)

    def each_dy(self, row: Cursor, take: Callable[[Expr, Expr], None]) -> None:
        b, lanes = self.b, self.type.lanes
        with b.range(self.real_windows[1], start=self.real_windows[0]) as window:
            pixel, first = row.moved(2, window).at(()), self._offset(window)
            self._each_vector(
                lambda channel, offset: take(
                    b.let(first + offset), pixel.moved(3, channel).load(lanes)
                )
            )

    def spread(self, slot: Expr, out: EpilogueCursor, next_x: Cursor) -> None:
        b, spec, left = self.b, self.spec, self.starts[2]
        with b.range(left + self.extents[2], start=left, never_empty=True) as column:
            last = b.let(quotient(column + self.geometry(1, "before"), spec.stride[1]))
            windows = [b.let(slot + self._offset(last + n)) for n in range(-spec.earlier(1), 1)]
            label, pixel = self.label(column), out.moved(2, column).at(())
            ahead = next_x.moved(2, column).at(())

            def write(channel: Expr, offset: Expr) -> None:
                ahead.moved(3, channel).prefetch(self.type.lanes, 2)
                total = self.won([at + offset for at in windows], label)
                pixel.moved(3, channel).finish(total, None, spec.streams)

            self._each_vector(write)


class _PlanesRing(_Ring):
    """A slot holds a row of windows for each part. Two more rows follow the ring: x with its
    padding, and the result from the first pixel of the task's first stride on."""

    def part(self, pointer: Expr, part: int) -> Expr:
        return pointer + self.b.integer("part_bytes") * part

    def _origins(self, window: Expr) -> Expr:
        """Those of a vector of windows."""
        stride = self.spec.stride[1]
        steps = ops.vector(self.labels.element, range(0, self.type.lanes * stride, stride))
        return self.b.let(self.label(window * stride - self.geometry(1, "before")) + steps)

    def _padded(self, row: Cursor) -> Expr:
        """Copies the pixels of the task's windows. Padding is -inf, so it wins no tie but on the
        left, where its label is the first pixel's."""
        b, type, stride, size = self.b, self.type, self.spec.stride[1], self.type.element_bytes
        before, copy = self.geometry(1, "before"), SCRATCH + b.integer("padded_at")
        origin = b.let(self.first_window * stride - before)
        stop = (self.end_window - 1) * stride - before + self.spec.kernel[1]
        stop = b.let(ops.minimum(stop, self.geometry(1, "size")))
        with b.range(stop, start=ops.maximum(origin, 0), step=type.lanes) as column:
            pixels = self._load(row.moved(3, column), b.let(stop - column), -math.inf)
            b.store(copy + (column - origin) * size, pixels)
        return b.let(copy)

    def _load(self, at: Cursor, left: Expr, beyond: float) -> Expr:
        lanes, element = self.type.lanes, self.type.element

        def ragged() -> list[Expr]:
            is_inside = ops.ramp(self.labels) < self.label(left)
            return [ops.select(is_inside, widen(at.load(lanes, left), element), beyond)]

        return self.b.branch(left >= lanes, lambda: [widen(at.load(lanes), element)], ragged)[0]

    def write(self) -> None:
        b, first = self.b, self.b.integer("padded_at")
        with b.range(b.integer("result_at"), start=first, step=self.type.bytes) as at:
            b.store(SCRATCH + at, const(self.type, -math.inf))
        super().write()

    def find(self, row: Cursor, slot: Expr, next_dy: Cursor, next_out: Cursor) -> None:
        b, type, stride, padded = self.b, self.type, self.spec.stride[1], self._padded(row)
        size, taps = type.element_bytes, range(self.spec.kernel[1])
        with b.range(self.end_window - self.first_window, step=type.lanes, never_empty=True) as i:
            origins, at = self._origins(self.first_window + i), b.let(padded + i * (stride * size))
            b.prefetch(next_dy.moved(3, self.first_window + i).pointer + _AHEAD // stride, 2)
            for cursor, part in product((row, next_out), range(stride)):
                column = self.starts[3] + i * stride + part * type.lanes
                b.prefetch(cursor.moved(3, column).pointer + _AHEAD, 2)
            pixels = []
            for tap in taps:
                phase, start = tap % stride, at + (tap - tap % stride) * size
                parts = [b.load(type, start + part * type.bytes) for part in range(stride)]
                pixels.append(ops.shuffle(parts, range(phase, type.lanes * stride, stride)))
            self.note(slot + i * size, pixels, [ops.maximum(origins + tap, 0) for tap in taps])

    def each_dy(self, row: Cursor, take: Callable[[Expr, Expr], None]) -> None:
        b, (first, end) = self.b, self.real_windows
        with b.range(end, start=first, step=self.type.lanes) as window:
            offset = b.let((window - self.first_window) * self.type.element_bytes)
            take(offset, self._load(row.moved(3, window), b.let(end - window), 0))

    def spread(self, slot: Expr, out: EpilogueCursor, next_x: Cursor) -> None:
        b, type, stride, earlier = self.b, self.type, self.spec.stride[1], self.spec.earlier(1)
        size, result = type.element_bytes, b.let(SCRATCH + b.integer("result_at"))
        first = b.let(self.first_window + earlier)
        with b.range(self.end_window - first, step=type.lanes, never_empty=True) as i:
            origins = self._origins(first + i)
            windows = [slot + (i + n) * size for n in range(earlier + 1)]
            phases = [
                self.won(
                    windows[earlier - (self.spec.kernel[1] - 1 - phase) // stride :],
                    origins + phase,
                )
                if phase < self.spec.kernel[1]
                else const(type, 0)
                for phase in range(stride)
            ]
            b.store(result + i * (stride * size), ops.interleave(phases))
        left = b.let(result + (self.starts[3] + self.geometry(1, "before") - first * stride) * size)
        out.moved(3, self.starts[3]).at(()).finish_row(
            self.extents[3], type.lanes, lambda column: b.load(type, left + column * size)
        )
