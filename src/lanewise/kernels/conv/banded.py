"""Convolution of bytes that are multiplied as 16-bit integers, a band of rows at a time.

A bundle is the groups that share a vector of outputs, or some vectors of one group. A task copies
a bundle's band into its scratch: padded, widened, and spread over the lanes as `Lanes` says.
A product then takes its operand straight from there, at a fixed distance from the one before.

Nothing is masked. A last tile or bundle that would be partial is moved back over the one before.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, Type
from lanewise.kernels.conv.lanes import Lanes
from lanewise.kernels.conv.tasks import declare_block, even_share
from lanewise.kernels.conv.window import declare_axes, image_offset, overlapping_vectors
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.operands import quotient
from lanewise.targets.target import Target

_COPIED_TOGETHER = 4  # vectors


@dataclass(frozen=True)
class BandedSpec:
    source: Type
    lanes: Lanes  # of one slice
    slices: int  # into which a group's inputs are cut; each is a vector of the copy
    rows: int  # of a tile
    pixels: int  # in each of those
    stride: int  # along the width
    unroll: int  # divides the steps for a row of taps; a step is one slice of one tap
    epilogue: Epilogue

    @property
    def pixel_bytes(self) -> int:
        """The size of one pixel in the task's copy of the band."""
        return self.slices * self.lanes.type.bytes

    def build(self, target: Target) -> Kernel:
        return _BandedWriter(self, target).kernel()


class _BandedWriter:
    def __init__(self, spec: BandedSpec, target: Target) -> None:
        self.spec, self.vector = spec, spec.lanes.type
        self.b = b = Builder("conv_banded")
        _, self.height, self.width = declare_axes(b)
        self.out = spec.epilogue.declare(b, 5, target)
        self.row_bytes = b.integer("row_bytes")
        self.stored_sums = b.allocate(spec.rows * spec.pixels * self.vector.bytes)

    def kernel(self) -> Kernel:
        b, spec, height = self.b, self.spec, self.height
        first, end = declare_block(b, "row")
        first_bundle, end_bundle = declare_block(b, "column")
        bands, bundle_columns = b.integer("bands"), b.integer("bundle_columns")
        with b.range(end, start=first, never_empty=True) as number:
            image = b.let(number // bands)
            tiles = even_share(b, number - image * bands, bands, b.integer("tile_rows"))
            top = b.let(ops.minimum(tiles[0] * spec.rows, height.outputs - spec.rows))
            rows = b.let(ops.minimum(tiles[1] * spec.rows, height.outputs) - top)
            first_row = b.let(height.first_pixel(top))
            span = (height.kernel - 1) * height.dilation + 1
            copied_rows = b.let((rows - 1) * height.stride + span)
            self._clear_padding(first_row, copied_rows)
            with b.range(end_bundle, start=first_bundle, never_empty=True) as bundle:
                start = ops.minimum(bundle * bundle_columns, b.integer("columns") - bundle_columns)
                group = quotient(start, b.integer("group_columns"))
                channel = group * b.integer("group_channels")
                x = b.pointer("x") + (image_offset(b, [image]) + channel * spec.source.bytes)
                self._copy(b.let(x), first_row, copied_rows)
                with b.range(bundle_columns, step=self.vector.lanes, never_empty=True) as column:
                    place = (bundle * bundle_columns + column) * b.integer("column_bytes")
                    out = self.out.at([image, 0, top, 0]).moved(-1, start + column).at(())
                    self._compute(out, b.let(b.pointer("weights") + place), top, rows)
        return b.finish()

    def _clear_padding(self, first_row: Expr, rows: Expr) -> None:
        b, zero = self.b, const(self.vector, 0)
        left = b.integer("left_pixels") * self.spec.pixel_bytes
        right = left + b.integer("inner_pixels") * self.spec.pixel_bytes
        with b.range(rows, never_empty=True) as row:
            start = b.let(SCRATCH + row * self.row_bytes)
            resume = ops.select(self.height.holds(first_row + row), right, left)
            for first, end in (index(0), left), (resume, self.row_bytes):
                with b.range(end, start=first, step=self.vector.bytes) as at:
                    b.store(start + at, zero)

    def _copy(self, x: Expr, first_row: Expr, rows: Expr) -> None:
        b, spec, step = self.b, self.spec, self.b.integer("x_stride3")
        loaded, pixels = spec.source.with_lanes(spec.lanes.loaded), b.integer("inner_pixels")
        left = b.integer("left_pixels")

        def copy_pixels(places: Sequence[Expr], count: Expr, together: int) -> list[Expr]:
            with b.loop(count, step=together, carry=places) as loop:
                source, into = loop.carried
                for _ in range(together):
                    for i in range(spec.slices):
                        values = spec.lanes.spread(b.load(loaded, source + i * loaded.bytes))
                        b.store(into + i * self.vector.bytes, values)
                    source, into = b.let(source + step), into + spec.pixel_bytes
                loop.next = [source, into]
            return loop.results

        together = max(_COPIED_TOGETHER // spec.slices, 1)
        end = ops.minimum(rows, self.height.size - first_row)
        with b.range(end, start=ops.maximum(-first_row, 0)) as row:
            offset = (first_row + row) * b.integer("x_stride2") + (left - self.width.before) * step
            places = [x + offset, SCRATCH + (row * self.row_bytes + left * spec.pixel_bytes)]
            places = copy_pixels(places, pixels & -together, together)
            if together > 1:
                copy_pixels(places, pixels & (together - 1), 1)

    def _compute(self, out: EpilogueCursor, weights: Expr, top: Expr, rows: Expr) -> None:
        b, spec = self.b, self.spec
        row_step = b.let(self.height.stride * self.row_bytes)
        with overlapping_vectors(b, index(0), rows, spec.rows) as row:
            steps = self._steps_inside(top + row)
            with overlapping_vectors(b, index(0), self.width.outputs, spec.pixels) as pixel:
                corner = SCRATCH + pixel * (spec.stride * spec.pixel_bytes)
                starts = [b.let(corner + (row + i) * row_step) for i in range(spec.rows)]
                sums = self._sums(starts, weights, *steps)
                self._finish(out.moved(2, row).moved(3, pixel).at(()), sums)

    def _steps_inside(self, row: Expr) -> tuple[Expr, Expr]:
        """For a tile at this output row, the steps that may reach the image: one at least."""
        b, height = self.b, self.height
        last_tap = b.let((height.kernel - 1) * height.dilation)

        def above(rows: Expr, most: Expr) -> Expr:
            place = ops.minimum(ops.maximum(rows, 0), most)
            return b.let(b.load(I64, b.pointer("steps_above") + place * I64.bytes))

        hidden = b.let(-height.first_pixel(row + (self.spec.rows - 1)))
        first = above(hidden, last_tap)
        end = above(height.size - height.first_pixel(row), last_tap + 1)
        return first, b.let(ops.maximum(end, first + b.integer("row_steps")))

    def _sums(self, starts: Sequence[Expr], weights: Expr, first: Expr, end: Expr) -> list[Expr]:
        """Each pass takes the steps from `first` to `end`; the others lie in the padding."""
        b, spec, lanes = self.b, self.spec, self.spec.lanes
        operand = lanes.left.with_lanes(lanes.weights.lanes)
        places = [
            (start, pixel * spec.stride * spec.pixel_bytes)
            for start in starts
            for pixel in range(spec.pixels)
        ]
        zeros = [const(self.vector, 0)] * len(places)
        with b.loop(lanes.passes, carry=zeros, never_empty=True) as passes:
            start = weights + (passes.counter * b.integer("steps") + first) * lanes.weights.bytes
            carry = [start, *(b.let(lanes.rotated(total)) for total in passes.carried)]
            with b.loop(end, start=first, step=spec.unroll, carry=carry, never_empty=True) as loop:
                here, *totals = loop.carried
                for step in range(spec.unroll):
                    offset = b.load(I64, b.pointer("offsets") + (loop.counter + step) * I64.bytes)
                    factors = b.load(lanes.weights, here + step * lanes.weights.bytes)
                    for i, (start, distance) in enumerate(places):
                        values = b.load(operand, start + offset + distance)
                        totals[i] = b.let(ops.dot(totals[i], values, factors))
                loop.next = [here + spec.unroll * lanes.weights.bytes, *totals]
            passes.next = loop.results[1:]
        return passes.results

    def _finish(self, out: EpilogueCursor, sums: Sequence[Expr]) -> None:
        b, spec = self.b, self.spec
        if spec.epilogue.is_cheap:
            for line in range(spec.rows):
                here = out.moved(2, line).at(())
                for total in sums[line * spec.pixels :][: spec.pixels]:
                    here.finish(total)
                    here = here.moved(3, 1).at(())
            return
        for i, total in enumerate(sums):
            b.store(self.stored_sums + i * self.vector.bytes, total)
        with (
            b.range(spec.rows, never_empty=True) as row,
            b.range(spec.pixels, never_empty=True) as pixel,
        ):
            place = self.stored_sums + (row * spec.pixels + pixel) * self.vector.bytes
            out.moved(2, row).moved(3, pixel).finish(b.load(self.vector, place))
