"""The gradient of the weights: a GEMM whose summed axis is the output pixels.

A task owns a block of the gradient, and a share of the pixels. It copies a few dozen pixels of
both operands at a time, which deals with padding, strides and element types in one place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, PTR
from lanewise.kernels.conv.runs import Chunk, Run, load_chunk, load_run
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import (
    AxisParameters,
    all_of,
    declare_axes,
    for_vectors,
    load_field,
    store_fields,
    walk,
)
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import Gemm, Lookahead, widen
from lanewise.kernels.operands import Cursor, Operand, quotient
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

PIXELS_TOGETHER = 96
_PIXELS_AHEAD = 8  # a block takes too short a stretch of each pixel for the hardware to follow
# The scratch starts with a record for each pixel: its window's address and corner, its address in
# dy, and whether the window is free of padding.
RECORD_BYTES = 48


@dataclass(frozen=True)
class WeightGradientSpec:
    """The epilogue's views are `[shares, groups, *kernel, a group's inputs, its outputs]`."""

    gemm: Gemm
    rows: int
    x: Operand
    dy: Operand
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        return _WeightGradientWriter(self, target).kernel()


class _WeightGradientWriter:
    def __init__(self, spec: WeightGradientSpec, target: Target) -> None:
        self.spec, self.gemm = spec, spec.gemm
        self.b = b = Builder("conv_weight_gradient")
        self.axes = declare_axes(b)
        self.x, self.dy = spec.x.declare(b, "x", 6), spec.dy.declare(b, "dy", 6)
        self.out = spec.epilogue.declare(b, 7, target)
        self.vector = spec.gemm.sum_vector
        self.size = self.vector.element_bytes
        self.patches = SCRATCH + b.integer("patches_at")
        self.panels = SCRATCH + b.integer("panels_at")
        self.panel_bytes = PIXELS_TOGETHER * spec.gemm.panel_step
        self.totals = SCRATCH + b.integer("totals_at")

    def kernel(self) -> Kernel:
        b, gemm = self.b, self.gemm
        share, _ = declare_block(b, "share")
        first_pixel, end_pixel = declare_block(b, "pixel")
        group, _ = declare_block(b, "group")
        chunk = load_chunk(b, declare_block(b, "row")[0])
        first_panel, end_panel = declare_block(b, "column")
        column, rows = b.let(first_panel * gemm.panel_columns), b.let(chunk.end - chunk.start)
        end_column = ops.minimum(end_panel * gemm.panel_columns, b.integer("group_columns"))
        columns = b.let(end_column - column)
        x, dy = self.x.moved(4, group).at(()), self.dy.moved(4, group).moved(5, column).at(())

        with b.range(b.integer("totals_bytes"), step=self.vector.bytes) as at:
            b.store(self.totals + at, const(self.vector, 0))
        with b.range(end_pixel, start=first_pixel, step=PIXELS_TOGETHER) as pixel:
            count = b.let(ops.minimum(end_pixel - pixel, PIXELS_TOGETHER))
            self._visit(b.let(b.integer("first_pixel") + pixel), count, x, dy, columns)
            self._copy_patches(chunk, count)
            ahead = self._ahead(chunk, columns, dy, pixel + count < end_pixel)
            self._multiply(rows, end_panel - first_panel, count, ahead)

        out = self.out.moved(-1, column).at([share, group])

        def finish(row: Expr, indices: Sequence[Expr]) -> None:
            totals = b.let(self.totals + row * b.integer("totals_stride"))
            out.at([0, 0, *indices]).finish_row(
                columns, gemm.lanes, lambda at: b.load(self.vector, totals + at * self.size)
            )

        sizes = [self.axes[1].kernel, self.axes[2].kernel, b.integer("channels")]
        walk(b, chunk.start, rows, sizes, finish)
        return b.finish()

    def _visit(self, first: Expr, count: Expr, x: Cursor, dy: Cursor, columns: Expr) -> None:
        """Record these pixels' windows, and copy their rows of `dy` into the panels."""
        b, (*outer, width) = self.b, self.axes
        first_row = b.let(quotient(first, width.outputs))
        rows = quotient(first + count - 1, width.outputs) + 1 - first_row

        def is_inside(axis: AxisParameters, corner: Expr) -> Expr:
            return axis.holds(corner) & axis.holds(corner + (axis.kernel - 1) * axis.dilation)

        def visit_row(row: Expr, indices: Sequence[Expr]) -> None:
            corner = [b.let(a.first_pixel(i)) for a, i in zip(outer, indices[1:], strict=True)]
            rows_inside = b.let(all_of(list(map(is_inside, outer, corner))))
            windows, gradients = x.at([indices[0], *corner]), dy.at(indices)
            before = b.let((first_row + row) * width.outputs - first)
            end = ops.minimum(count - before, width.outputs)
            with b.range(end, start=ops.maximum(-before, 0), never_empty=True) as column:
                number, left = b.let(before + column), b.let(width.first_pixel(column))
                source = gradients.moved(3, column).at(())
                inside = ops.cast(rows_inside & is_inside(width, left), I64)
                fields = [windows.moved(3, left).pointer, *corner, left, source.pointer, inside]
                store_fields(b, SCRATCH + number * RECORD_BYTES, fields)
                self._copy_to_panels(source, number, columns)

        walk(b, first_row, rows, [axis.outputs for axis in outer], visit_row)

    def _copy_to_panels(self, source: Cursor, pixel: Expr, columns: Expr) -> None:
        b, gemm = self.b, self.gemm

        def copy(column: Expr, into: Expr, count: Expr | None = None) -> None:
            b.prefetch(source.moved(5, column).moved(3, _PIXELS_AHEAD).pointer)
            b.store(into, widen(source.moved(5, column).load(gemm.lanes, count), gemm.sum_type))

        whole = b.let(quotient(columns, gemm.panel_columns) * gemm.panel_columns)
        with b.loop(
            whole, step=gemm.panel_columns, carry=[self.panels + pixel * gemm.panel_step]
        ) as loop:
            for at in range(0, gemm.panel_columns, gemm.lanes):
                copy(loop.counter + at, loop.carried[0] + at * self.size)
            loop.next = [loop.carried[0] + self.panel_bytes]
        with b.when(whole < columns):
            last = loop.results[0]
            for_vectors(
                b,
                columns - whole,
                gemm.lanes,
                True,
                lambda at, count: copy(whole + at, last + at * self.size, count),
            )

    def _copy_patches(self, chunk: Chunk, pixels: Expr) -> None:
        """A piece's last vector runs on into the place of the next, which is copied later."""
        b = self.b
        with b.range(chunk.end_run, start=chunk.first_run) as number:
            run = load_run(b, number)
            first = b.let(self.patches + (run.start - chunk.start) * self.size)
            length = b.let(run.piece_length * run.pieces)
            end = b.let(pixels * RECORD_BYTES)
            with b.loop(end, step=RECORD_BYTES, carry=[first], never_empty=True) as loop:
                record, (into,) = b.let(SCRATCH + loop.counter), loop.carried
                source = Cursor(b, self.x.operand, b.load(PTR, record) + run.offset, self.x.strides)
                b.branch(
                    ops.ne(load_field(b, record, 5), 0),
                    partial(self._copy, source.at(()), into, length),
                    partial(self._copy_at_edge, source, into, run, record),
                )
                loop.next = [into + b.integer("patch_stride")]

    def _copy_at_edge(self, source: Cursor, into: Expr, run: Run, record: Expr) -> None:
        b, (depth, height, width) = self.b, self.axes
        z, y, left = (
            load_field(b, record, field) + shift for field, shift in enumerate(run.shifts, 1)
        )
        row_inside = b.let(depth.holds(z) & height.holds(y))
        with b.range(run.pieces, never_empty=True) as piece:
            place = b.let(into + piece * run.piece_length * self.size)

            def clear() -> None:
                with b.range(run.piece_length, step=self.gemm.lanes, never_empty=True) as at:
                    b.store(place + at * self.size, const(self.vector, 0))

            copy = partial(self._copy, source.at([0, 0, 0, piece]), place, run.piece_length)
            b.branch(row_inside & width.holds(left + piece), copy, clear)

    def _copy(self, source: Cursor, into: Expr, length: Expr) -> None:
        ahead = self.axes[2].stride * _PIXELS_AHEAD

        def copy(at: Expr, count: Expr | None) -> None:
            self.b.prefetch(source.moved(5, at).moved(3, ahead).pointer)
            value = source.moved(5, at).load(self.gemm.lanes, count)
            self.b.store(into + at * self.size, widen(value, self.gemm.sum_type))

        for_vectors(self.b, length, self.gemm.lanes, True, copy)

    def _ahead(
        self, chunk: Chunk, columns: Expr, dy: Cursor, has_more: Expr
    ) -> Callable[[Expr], Lookahead]:
        """For each tile, a cache line of each of the next pixels to prefetch, until all are. Past
        the end of an image's row that is a guess."""
        b, run = self.b, load_run(self.b, chunk.end_run - 1)
        last = SCRATCH + (PIXELS_TOGETHER - 1) * RECORD_BYTES
        window, gradient = b.load(PTR, last), b.load(PTR, last + 4 * PTR.bytes)
        x_lines, dy_lines = (
            b.let(ops.select(has_more, (size * type.bytes + (CACHE_LINE - 1)) // CACHE_LINE, 0))
            for size, type in (
                (run.piece_length * run.pieces, self.spec.x.type),
                (columns, self.spec.dy.type),
            )
        )
        x_step = b.let(self.x.strides[3] * self.axes[2].stride)

        def for_tile(number: Expr) -> Lookahead:
            is_dy, is_wanted = number < dy_lines, number < dy_lines + x_lines
            start = ops.select(is_dy, gradient, window + (run.offset - dy_lines * CACHE_LINE))
            step = b.let(ops.select(is_wanted, ops.select(is_dy, dy.strides[3], x_step), 0))
            return Lookahead(
                b.let(ops.select(is_wanted, start + number * CACHE_LINE + step, SCRATCH)), step, 2
            )

        return for_tile

    def _multiply(
        self, rows: Expr, panels: Expr, pixels: Expr, ahead: Callable[[Expr], Lookahead]
    ) -> None:
        """Each batch of pixels is summed on its own, which keeps long sums accurate."""
        b, spec, gemm = self.b, self.spec, self.gemm
        stride = b.integer("totals_stride")
        with b.range(rows, step=spec.rows) as row, b.range(panels, never_empty=True) as panel:
            patches = b.let(self.patches + row * self.size)
            sums = gemm.accumulate(
                b,
                gemm.zeros(b, spec.rows, gemm.vectors),
                [patches + i * self.size for i in range(spec.rows)],
                gemm.panel_vectors(b.let(self.panels + panel * self.panel_bytes), gemm.vectors),
                pixels,
                left_step=b.integer("patch_stride"),
                unroll=2,
                lookahead=ahead(b.let(row // spec.rows * panels + panel)),
            )
            into = b.let(self.totals + (row * stride + panel * gemm.panel_step))
            for totals in gemm.read(b, sums):
                for vector, total in enumerate(totals):
                    place = into + vector * self.vector.bytes
                    b.store(place, b.load(self.vector, place) + total)
                into = b.let(into + stride)
