"""Convolution with vectors along the width, for planes of pixels that have few channels to mix.

A task copies a rectangle of its input planes into scratch, with the padding, and with each phase
of the stride as a plane of its own. There a tap is a constant distance, so the rectangle is
computed as one long row, whose few surplus outputs are not stored.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, Type
from lanewise.kernels.conv.tasks import declare_block, even_share
from lanewise.kernels.conv.window import declare_axes, overlapping_vectors, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.targets.target import Target


@dataclass(frozen=True)
class PlanarSpec:
    """The epilogue's views are `[batch, channels, depth, height, width]`.

    The table `taps` has, for each term of the sum, its offsets in the scratch and in `w`.
    """

    source: Type
    weight: Type
    vector: Type  # of sums
    vectors: int  # that are summed side by side
    stride: int  # along the width: 1 or 2
    copy_lanes: int  # no more than a row of the image has, unless it has none to copy
    finish_lanes: int  # no more than a rectangle has columns
    raw: Type
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        return _PlanarWriter(self, target).kernel()


class _PlanarWriter:
    def __init__(self, spec: PlanarSpec, target: Target) -> None:
        self.spec, self.size = spec, spec.vector.element_bytes
        self.b = b = Builder("conv_planar")
        self.axes = declare_axes(b)
        self.out = spec.epilogue.declare(b, 5, target)
        self.pitch = b.integer("pitch")  # elements
        self.sums = SCRATCH + b.integer("sums_at")

    def kernel(self) -> Kernel:
        b, (depth, height, width) = self.b, self.axes
        first, end = declare_block(b, "rectangle")
        down, across = b.integer("rectangles_down"), b.integer("rectangles_across")
        outputs = b.integer("group_outputs")

        def compute(_: Expr, indices: Sequence[Expr]) -> None:
            image, group, layer, band, part = indices
            top, bottom = even_share(b, band, down, height.outputs)
            left, right = even_share(b, part, across, width.outputs)
            x = b.pointer("x") + (image * b.integer("x_stride0") + group * b.integer("x_stride4"))
            self._copy_planes(b.let(x), layer, top, b.let(bottom - top), left)
            with b.range(outputs, never_empty=True) as output:
                offset = group * b.integer("w_stride0") + output * b.integer("w_stride5")
                self._add_taps(b.let(b.pointer("w") + offset), (bottom - top) * self.pitch)
                out = self.out.at([image, group * outputs + output, layer, top, left])
                self._finish(out, bottom - top, b.let(right - left))

        walk(b, first, end - first, [b.integer("groups"), depth.outputs, down, across], compute)
        return b.finish()

    def _copy_planes(self, x: Expr, layer: Expr, top: Expr, rows: Expr, left: Expr) -> None:
        b, stride, (depth, height, width) = self.b, self.spec.stride, self.axes
        sizes = [depth.kernel, height.stride, index(stride)]

        def copy_plane(number: Expr, indices: Sequence[Expr]) -> None:
            channel, tap, row_phase, column_phase = indices
            z = b.let(depth.first_pixel(layer) + tap * depth.dilation)
            column = b.let(width.first_pixel(left) + column_phase)
            # The elements of a row, from `start` to `end`, that are pixels of the image.
            start, end = (
                b.let(ops.clamp(edge - column + (stride - 1), 0, self.pitch * stride) // stride)
                for edge in (index(0), width.size)
            )
            offset = channel * b.integer("x_stride5") + z * b.integer("x_stride1")
            source = b.let(x + (offset + column * self.spec.source.bytes))
            plane = b.let(SCRATCH + number * b.integer("plane_stride"))
            with b.range(rows + b.integer("extra_rows"), never_empty=True) as row:
                y = b.let(height.first_pixel(top + row) + row_phase)
                self._copy_row(
                    b.let(source + y * b.integer("x_stride2")),
                    b.let(plane + row * self.pitch * self.size),
                    start,
                    b.let(ops.select(depth.holds(z) & height.holds(y), end, start)),
                )

        walk(b, index(0), b.integer("planes"), sizes, copy_plane)

    def _copy_row(self, source: Expr, into: Expr, start: Expr, end: Expr) -> None:
        """The zeros at its end run on into the next row, which is written later."""
        b, spec, lanes = self.b, self.spec, self.spec.copy_lanes
        type, step = spec.source.with_lanes(lanes), spec.stride * spec.source.bytes

        def clear(first: Expr, last: Expr) -> None:
            with b.range(last, start=first, step=spec.vector.lanes) as at:
                b.store(into + at * self.size, const(spec.vector, 0))

        def put(at: Expr, value: Expr) -> None:
            b.store(into + at * self.size, widen(value, spec.vector.element))

        def by_vectors() -> None:
            with overlapping_vectors(b, start, end, lanes) as at:
                value = b.load(type, source + at * step)
                if spec.stride == 2 and lanes > 1:  # the second load ends on the last pixel wanted
                    more = b.load(type, source + at * step + (type.bytes - spec.source.bytes))
                    value = ops.shuffle(
                        [value, more], (2 * i + 2 * i // lanes for i in range(lanes))
                    )
                put(at, value)

        def one_by_one() -> None:
            with b.range(end, start=start) as at:
                put(at, b.load(spec.source, source + at * step))

        clear(index(0), start)
        b.branch(end - start >= lanes, by_vectors, one_by_one)
        clear(end, self.pitch)

    def _add_taps(self, w: Expr, length: Expr) -> None:
        b, spec, vector = self.b, self.spec, self.spec.vector
        with b.range(length * self.size, step=spec.vectors * vector.bytes, never_empty=True) as at:
            zeros = [const(vector, 0)] * spec.vectors
            with b.loop(b.integer("terms"), carry=zeros, never_empty=True) as terms:
                entry = b.pointer("taps") + terms.counter * (2 * I64.bytes)
                pixels = b.let(SCRATCH + at + b.load(I64, entry))
                weight = b.load(spec.weight, w + b.load(I64, entry + I64.bytes))
                terms.next = [
                    b.let(
                        ops.muladd(
                            b.load(vector, pixels + i * vector.bytes),
                            widen(weight, vector.element),
                            total,
                        )
                    )
                    for i, total in enumerate(terms.carried)
                ]
            for i, total in enumerate(terms.results):
                b.store(self.sums + at + i * vector.bytes, total)

    def _finish(self, out: EpilogueCursor, rows: Expr, columns: Expr) -> None:
        b, lanes = self.b, self.spec.finish_lanes
        with b.range(rows, never_empty=True) as row:
            sums, here = b.let(self.sums + row * self.pitch * self.size), out.at([0, 0, 0, row])
            with overlapping_vectors(b, index(0), columns, lanes) as at:
                total = b.load(self.spec.vector.with_lanes(lanes), sums + at * self.size)
                here.moved(-1, at).finish(ops.cast(total, self.spec.raw))
