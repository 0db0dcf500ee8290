"""Direct convolution a tap at a time, for small images with many channels.

Much of a small image's windows is padding. So each tap is a GEMM of its own, whose rows are just
those pixels for which it lies in the image, and the sums wait in scratch between the taps.
"""

from __future__ import annotations

from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64
from lanewise.kernels.conv.pixels import CORNER, OFFSET, RECORD_BYTES, Pixels, load_panel
from lanewise.kernels.conv.runs import Run, load_run
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import all_of, declare_axes, load_field, store_fields
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import Gemm, Lookahead
from lanewise.kernels.operands import quotient
from lanewise.targets.target import Target

# Each run has a list, with an entry for each of its rows: their offsets in x and in the sums.
# An entry before those says how many strips they make, and how many rows there are.
ENTRY_BYTES = 2 * I64.bytes
_HEIGHTS = 3  # of strips, from the tallest down
_UNROLL = 2


@dataclass(frozen=True)
class ByTapsSpec:
    gemm: Gemm
    rows: int  # of the tallest strip
    pixels: Pixels
    finish_lanes: int
    epilogue: Epilogue

    @property
    def sums_bytes(self) -> int:
        """The scratch that one pixel's sums take."""
        return self.gemm.vectors * self.gemm.lanes * self.gemm.sum_type.bytes

    def build(self, target: Target) -> Kernel:
        return _ByTapsWriter(self, target).kernel()


class _ByTapsWriter:
    def __init__(self, spec: ByTapsSpec, target: Target) -> None:
        self.spec, self.gemm = spec, spec.gemm
        self.b = b = Builder("conv_by_taps")
        self.axes = declare_axes(b)
        self.out = spec.epilogue.declare(b, spec.pixels.output_rank, target)
        self.vector = spec.gemm.sum_vector
        self.sums = SCRATCH + b.integer("sums_at")
        self.heights = range(spec.rows, max(spec.rows - _HEIGHTS, 0), -1)

    def kernel(self) -> Kernel:
        b, spec = self.b, self.spec
        first, end = declare_block(b, "row")
        first_panel, end_panel = declare_block(b, "column")
        pixels, runs = b.let(end - first), b.integer("run_count")
        spec.pixels.record(b, self.axes, first, pixels)
        with b.range(runs, never_empty=True) as number:
            self._list_rows(self._list(number), load_run(b, number), pixels)

        with b.range(end_panel, start=first_panel, never_empty=True) as panel:
            x_offset, column, columns = load_panel(b, panel)
            with b.range(pixels * spec.sums_bytes, step=self.vector.bytes, never_empty=True) as at:
                b.store(self.sums + at, const(self.vector, 0))
            with b.range(runs, never_empty=True) as number:
                run = load_run(b, number)
                offset = panel * b.integer("panel_stride") + run.start * self.gemm.panel_step
                x = b.let(b.pointer("x") + (x_offset + run.offset))
                self._add_run(self._list(number), x, b.let(offset), run.piece_length)
            out, wide = self.out.moved(-1, column).at(()), self.vector.with_lanes(spec.finish_lanes)
            with b.range(pixels, never_empty=True) as pixel:
                sums = b.let(self.sums + pixel * spec.sums_bytes)
                spec.pixels.finish(out, SCRATCH + pixel * RECORD_BYTES, sums, columns, wide)
        return b.finish()

    def _list(self, run: Expr) -> Expr:
        b = self.b
        return b.let(SCRATCH + (b.integer("lists_at") + run * b.integer("list_stride")))

    def _list_rows(self, head: Expr, run: Run, pixels: Expr) -> None:
        """A list that is shorter than a strip goes on with rows whose sums nobody reads."""
        b, spec = self.b, self.spec
        with b.loop(pixels, carry=[index(0)], never_empty=True) as loop:
            record, (count,) = SCRATCH + loop.counter * RECORD_BYTES, loop.carried
            fields = [load_field(b, record, OFFSET), loop.counter * spec.sums_bytes]
            store_fields(b, head + (count + 1) * ENTRY_BYTES, fields)
            inside = [
                self.axes[i].holds(load_field(b, record, CORNER + i) + run.shifts[i])
                for i in spec.pixels.padded_axes
            ]
            loop.next = [count + ops.cast(all_of(inside), I64)]
        (count,) = loop.results
        strips = b.let((count + (spec.rows - 1)) // spec.rows)
        rows = b.let(ops.maximum(count, strips * self.heights[-1]))
        with b.range(rows, start=count) as row:
            spare = [load_field(b, head + ENTRY_BYTES, 0), pixels * spec.sums_bytes]
            store_fields(b, head + (row + 1) * ENTRY_BYTES, spare)
        store_fields(b, head, [strips, rows])

    def _add_run(self, head: Expr, x: Expr, weights_at: Expr, groups: Expr) -> None:
        """Takes the rows in strips, each as tall as leaves enough rows for the later ones."""
        b, gemm = self.b, self.gemm
        strips, rows = load_field(b, head, 0), load_field(b, head, 1)
        weights, run_bytes = b.let(b.pointer("weights") + weights_at), groups * gemm.panel_step
        # Between them, the strips prefetch as many weights again. Not past the end, since a
        # prefetch of memory that is not mapped is very slow.
        last = b.integer("column_total") * b.integer("panel_stride") - run_bytes
        coming = b.let(b.pointer("weights") + ops.minimum(weights_at + run_bytes, last))
        lines = gemm.lines_ahead(_UNROLL)
        round_bytes = _UNROLL * gemm.panel_step // lines
        step = b.let(quotient(index(round_bytes), ops.maximum(strips, 1)))
        with b.loop(strips, carry=[index(0)]) as loop:
            (row,), later = loop.carried, strips - 1 - loop.counter
            height = b.let(ops.minimum(rows - row - later * self.heights[-1], self.spec.rows))
            entries = b.let(head + (row + 1) * ENTRY_BYTES)
            share = groups // _UNROLL * step * lines
            ahead = Lookahead(b.let(coming + loop.counter * share), step, lines)
            add = partial(self._add_strip, entries, x, weights, groups, ahead)

            def by_height(heights: range) -> None:
                if len(heights) == 1:
                    add(heights[0])
                else:
                    is_first = ops.eq(height, heights[0])
                    b.branch(is_first, lambda: add(heights[0]), lambda: by_height(heights[1:]))

            by_height(self.heights)
            loop.next = [row + height]

    def _add_strip(
        self, entries: Expr, x: Expr, weights: Expr, groups: Expr, ahead: Lookahead, rows: int
    ) -> None:
        b, gemm = self.b, self.gemm

        def row_at(row: int) -> Expr:
            return b.let(self.sums + load_field(b, entries, 2 * row + 1))

        lefts = [x + load_field(b, entries, 2 * row) for row in range(rows)]
        vectors = gemm.panel_vectors(weights, gemm.vectors)
        gemm.multiply_into(
            b, row_at, lefts, vectors, groups, add=True, unroll=_UNROLL, lookahead=ahead
        )
