"""Convolution with vectors that run across groups: depthwise, and groups of a few channels.

A strip of neighbouring outputs stays in registers, and each pixel that is loaded serves all the
taps of a kernel row. Where a group has several input channels, every lane multiplies only its own
input, and the sums rotate through the group's lanes instead: one shuffle per pass over the taps.
The same strips serve a first layer: a pass for each of its few channels, which all lanes share.

Nothing is masked. A last strip or vector that would be partial is moved back over the one before.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, PTR, Type
from lanewise.kernels.conv.lanes import Lanes
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import declare_axes, image_offset, overlapping_vectors, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target


@dataclass(frozen=True)
class DepthwiseSpec:
    source: Type
    lanes: Lanes
    raw: Type
    pixels: int  # in a strip
    taps: int  # along the width, that share loaded pixels
    stride: int  # between the strip's windows, in loaded pixels
    # Whether to prefetch the next strip of x, and of each array of the epilogue; or nothing.
    prefetched: tuple[bool, ...]
    finish_lanes: int  # for an epilogue that is not cheap: no more than a task has columns
    epilogue: Epilogue

    @property
    def columns(self) -> int:
        """The pixels that a strip loads for `taps` taps."""
        return (self.pixels - 1) * self.stride + self.taps

    @property
    def entry_bytes(self) -> int:
        """Scratch for one row of `taps` taps: its weights' offset and its pixels' addresses."""
        return (1 + self.columns) * PTR.bytes

    def build(self, target: Target) -> Kernel:
        return _DepthwiseWriter(self, target).kernel()


class _DepthwiseWriter:
    def __init__(self, spec: DepthwiseSpec, target: Target) -> None:
        self.spec, self.vector = spec, spec.lanes.type
        self.b = b = Builder("conv_depthwise")
        self.axes = declare_axes(b)
        self.out = spec.epilogue.declare(b, 5, target)

    def kernel(self) -> Kernel:
        b, spec, lanes = self.b, self.spec, self.vector.lanes
        depth, height, width = self.axes
        first, end = declare_block(b, "row")
        first_vector, end_vector = declare_block(b, "column")
        start = b.let(ops.minimum(first_vector * lanes, b.integer("columns") - lanes))
        stop = ops.minimum(end_vector * lanes, b.integer("columns"))

        table = b.allocate(3 * I64.bytes)
        b.store(table + 2 * I64.bytes, index(0))
        gap = b.integer("gap")  # between a strip's outputs; strips interleave where that is above 1

        def compute_strip(count: Expr, indices: Sequence[Expr]) -> None:
            block = ops.minimum(indices[3] * gap * spec.pixels, width.outputs - gap * spec.pixels)
            position = [*indices[:3], b.let(block + indices[4])]
            in_same_row = (count > 0) & (indices[3] + indices[4] > 0)
            table_bytes, shift = self._table(table, position, in_same_row)
            out = self.out.at(position)
            streams = self._next_strip(position, indices[4], out)
            with b.range(end_vector, start=first_vector, never_empty=True) as number:
                column = b.let(ops.minimum(number * lanes, b.integer("columns") - lanes))
                weights = b.pointer("weights") + number * b.integer("weights_vector_stride")
                for pointer, size in streams:
                    lines = -(-size // CACHE_LINE)
                    for line in range(lines):
                        b.prefetch(pointer + (number * size + line * size // lines), level=2)
                sums = self._sums(table_bytes, shift, column, b.let(weights))
                if spec.epilogue.is_cheap:
                    self._finish_vector(out.moved(-1, column), sums)
                else:
                    for pixel, total in enumerate(sums):
                        b.store(self._stored(index(pixel), column - start), total)
            if not spec.epilogue.is_cheap:
                self._finish_strip(out.moved(-1, start), b.let(stop - start))

        sizes = [depth.outputs, height.outputs, b.integer("strips"), gap]
        walk(b, first, end - first, sizes, compute_strip)
        return b.finish()

    def _next_strip(
        self, position: Sequence[Expr], phase: Expr, out: EpilogueCursor
    ) -> list[tuple[Expr, int]]:
        """Where the next strip's memory starts, and how many bytes of it each vector prefetches.

        The loads go down the channels of many pixels at once, which hardware does not foresee.
        """
        b, spec, (depth, height, width) = self.b, self.spec, self.axes
        if not spec.prefetched:
            return []
        ahead = b.let((b.integer("gap") + phase) * spec.pixels - phase)
        coming = out.moved(3, ahead)
        streams = [
            (b.let(cursor.pointer), spec.pixels * self.vector.lanes * cursor.operand.type.bytes)
            for cursor in compress([*coming.operands, *coming.outputs], spec.prefetched[1:])
        ]
        z, y = (
            ops.clamp(axis.first_pixel(i) + (axis.kernel - 1) * axis.dilation, 0, axis.size - 1)
            for axis, i in zip((depth, height), position[1:], strict=False)
        )
        size = spec.pixels * spec.stride * spec.lanes.loaded * spec.source.bytes
        for row in range(spec.stride if spec.prefetched[0] else 0):
            place = [
                position[0],
                z,
                ops.maximum(y - row, 0),
                width.first_pixel(position[3] + ahead),
            ]
            streams.append((b.let(b.pointer("x") + image_offset(b, place)), size))
        return streams

    def _table(self, state: Expr, position: Sequence[Expr], in_same_row: Expr) -> list[Expr]:
        """The size of the strip's table of pointers, and the bytes to add to each of them.

        Away from the padding, the strips of a row share one table.
        """
        b, width = self.b, self.axes[2]
        slots = [state + i * I64.bytes for i in range(3)]
        last = width.first_pixel(position[3] + b.integer("gap") * (self.spec.pixels - 1))
        end = last + (width.kernel - 1) * width.dilation
        is_inner = b.let(width.holds(width.first_pixel(position[3])) & width.holds(end))

        def share() -> list[Expr]:
            distance = (position[3] - b.load(I64, slots[1])) * width.stride
            return [b.load(I64, slots[0]), distance * b.integer("x_stride3")]

        def write() -> list[Expr]:
            size = self._point_at_pixels(position)
            for slot, value in zip(
                slots, (size, position[3], ops.cast(is_inner, I64)), strict=True
            ):
                b.store(slot, value)
            return [size, index(0)]

        return b.branch(in_same_row & is_inner & ops.ne(b.load(I64, slots[2]), 0), share, write)

    def _point_at_pixels(self, position: Sequence[Expr]) -> Expr:
        """Write an entry for each row of taps that is not above or below the image."""
        b, spec = self.b, self.spec
        depth, height, width = self.axes
        strides = [b.integer(f"x_stride{axis}") for axis in range(4)]
        image = b.let(b.pointer("x") + position[0] * strides[0])
        step = b.integer("gap") if spec.taps > 1 else width.stride
        with b.loop(depth.kernel, carry=[index(0)], never_empty=True) as layers:
            z = b.let(depth.first_pixel(position[1]) + layers.counter * depth.dilation)
            with b.loop(height.kernel, carry=layers.carried, never_empty=True) as rows:
                y = b.let(height.first_pixel(position[2]) + rows.counter * height.dilation)
                row = b.let(image + (z * strides[1] + y * strides[2]))
                first_tap = (layers.counter * height.kernel + rows.counter) * width.kernel
                taps = ops.select(depth.holds(z) & height.holds(y), width.kernel, 0)
                with b.loop(taps, step=spec.taps, carry=rows.carried) as entries:
                    entry = b.let(SCRATCH + entries.carried[0])
                    b.store(entry, (first_tap + entries.counter) * spec.lanes.weights.bytes)
                    left = width.first_pixel(position[3]) + entries.counter * width.dilation
                    self._point_at_row(entry + I64.bytes, row, b.let(left), step, strides[3])
                    entries.next = [entries.carried[0] + spec.entry_bytes]
                rows.next = entries.results
            layers.next = rows.results
        return layers.results[0]

    def _point_at_row(self, into: Expr, row: Expr, left: Expr, step: Expr, stride: Expr) -> None:
        b, columns, width = self.b, self.spec.columns, self.axes[2]

        def write(checked: bool) -> None:
            pixel = b.let(row + left * stride)
            for column in range(columns):
                inside = width.holds(left + step * column)
                pointer = ops.select(inside, pixel, b.pointer("zeros")) if checked else pixel
                b.store(into + column * PTR.bytes, pointer)
                pixel = b.let(pixel + step * stride)

        inside = width.holds(left) & width.holds(left + step * (columns - 1))
        b.branch(inside, lambda: write(checked=False), lambda: write(checked=True))

    def _sums(self, table_bytes: Expr, shift: Expr, column: Expr, weights: Expr) -> list[Expr]:
        b, lanes = self.b, self.spec.lanes
        zeros = [const(self.vector, 0)] * self.spec.pixels

        def offset(turn: Expr) -> Expr:
            return b.let(lanes.first_input(column, turn) * self.spec.source.bytes + shift)

        if lanes.passes == 1:
            return self._add_taps(zeros, table_bytes, offset(index(0)), weights)
        with b.loop(lanes.passes, carry=zeros, never_empty=True) as passes:
            here = b.let(weights + passes.counter * b.integer("weights_pass_stride"))
            rotated = [b.let(lanes.rotated(total)) for total in passes.carried]
            passes.next = self._add_taps(rotated, table_bytes, offset(passes.counter), here)
        return passes.results

    def _add_taps(
        self, sums: list[Expr], table_bytes: Expr, offset: Expr, weights: Expr
    ) -> list[Expr]:
        b, spec = self.b, self.spec
        lanes, loaded = spec.lanes, spec.source.with_lanes(spec.lanes.loaded)
        with b.loop(table_bytes, step=spec.entry_bytes, carry=sums) as entries:
            entry, totals = SCRATCH + entries.counter, list(entries.carried)
            row = weights + b.load(I64, entry)
            taps = [
                b.load(lanes.weights, row + tap * lanes.weights.bytes) for tap in range(spec.taps)
            ]
            for column in range(spec.columns):
                pixel = b.load(PTR, entry + (1 + column) * PTR.bytes)
                value = lanes.spread(b.load(loaded, pixel + offset))
                for output in range(spec.pixels):
                    tap = column - output * spec.stride
                    if 0 <= tap < spec.taps:
                        totals[output] = b.let(ops.dot(totals[output], value, taps[tap]))
            entries.next = totals
        return entries.results

    def _finish_vector(self, out: EpilogueCursor, sums: Sequence[Expr]) -> None:
        for total in sums:
            out.finish(ops.cast(total, self.spec.raw))
            out = out.moved(3, self.b.integer("gap")).at(())

    def _stored(self, pixel: Expr, column: Expr) -> Expr:
        sums = SCRATCH + self.b.integer("sums_at") + column * self.vector.element_bytes
        return sums + pixel * self.b.integer("sums_stride")

    def _finish_strip(self, out: EpilogueCursor, columns: Expr) -> None:
        b, spec = self.b, self.spec
        with b.range(spec.pixels, never_empty=True) as pixel:
            here = out.moved(3, pixel * b.integer("gap")).at(())
            with overlapping_vectors(b, index(0), columns, spec.finish_lanes) as at:
                total = b.load(self.vector.with_lanes(spec.finish_lanes), self._stored(pixel, at))
                here.moved(-1, at).finish(ops.cast(total, spec.raw))
