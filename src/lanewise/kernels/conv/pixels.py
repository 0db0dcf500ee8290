"""The table of output pixels, in scratch, from which `direct` and `by_taps` address their rows."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import SCRATCH
from lanewise.ir.types import I64, Type
from lanewise.kernels.conv.window import (
    AxisParameters,
    image_offset,
    load_field,
    store_fields,
    walk,
)
from lanewise.kernels.epilogue import EpilogueCursor

# The scratch starts with a record for each pixel, of these 64-bit fields:
OFFSET = 0  # of its window in x
CORNER = 1  # the window's first position along the three axes
INDICES = 4  # the pixel's indices in the epilogue's views: one, or four
SPARE = 8  # three fields for the kernel's own use
RECORD_BYTES = 11 * I64.bytes


@dataclass(frozen=True)
class Pixels:
    padded: tuple[bool, ...]  # for each axis, whether any window reaches past the image
    flat_output: bool  # whether the epilogue's views are [pixels, channels]

    @property
    def padded_axes(self) -> list[int]:
        return [axis for axis, is_padded in enumerate(self.padded) if is_padded]

    @property
    def output_rank(self) -> int:
        return 2 if self.flat_output else 5

    def record(self, b: Builder, axes: Sequence[AxisParameters], first: Expr, count: Expr) -> None:
        """Only the corners along padded axes are written."""
        width = axes[2]
        first_row = b.let(first // width.outputs)
        rows = (first + count - 1) // width.outputs + 1 - first_row

        def record_row(number: Expr, indices: Sequence[Expr]) -> None:
            outer = [b.let(a.first_pixel(i)) for a, i in zip(axes[:2], indices[1:], strict=True)]
            row_start = b.let((first_row + number) * width.outputs)
            start = b.let(ops.maximum(first - row_start, 0))
            end = ops.minimum(first + count - row_start, width.outputs)
            left, step = width.first_pixel(start), b.let(width.stride * b.integer("x_stride3"))
            offset = image_offset(b, [indices[0], *outer, left])
            carry = [SCRATCH + (row_start + start - first) * RECORD_BYTES, offset, left]
            with b.loop(end, start=start, carry=carry, never_empty=True) as loop:
                record, offset, left = loop.carried
                b.store(record, offset)
                for axis in self.padded_axes:
                    store_fields(b, record, [[*outer, left][axis]], CORNER + axis)
                position = [*indices, loop.counter]
                flat = [row_start + loop.counter]
                store_fields(b, record, flat if self.flat_output else position, INDICES)
                loop.next = [record + RECORD_BYTES, offset + step, left + width.stride]

        walk(b, first_row, rows, [axis.outputs for axis in axes[:2]], record_row)

    def output(self, out: EpilogueCursor, record: Expr) -> EpilogueCursor:
        fields = range(INDICES, INDICES + self.output_rank - 1)
        return out.at([load_field(out.b, record, field) for field in fields])

    def finish(
        self, out: EpilogueCursor, record: Expr, sums: Expr, columns: Expr, vector: Type
    ) -> None:
        """The epilogue of one pixel, whose sums are in memory."""
        b, size = out.b, vector.element_bytes
        self.output(out, record).finish_row(
            columns, vector.lanes, lambda at: b.load(vector, sums + at * size)
        )


def load_panel(b: Builder, number: Expr) -> list[Expr]:
    """From the table `panels`: its group's offset in x, its first column, and its columns."""
    entry = b.pointer("panels") + number * (3 * I64.bytes)
    return [load_field(b, entry, field) for field in range(3)]
