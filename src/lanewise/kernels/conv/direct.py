"""Direct convolution: a batch-reduce GEMM whose rows are output pixels, read where they lie.

Every row of a tile has its own pointer, so tiles run across the ends of rows and of images. A tap
that is padding for the whole tile is skipped; for part of it, those rows read zeros. Nothing about
the geometry is compiled in, which bounds the code's size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import I64, Type
from lanewise.kernels.brgemm import Gemm, Lookahead
from lanewise.kernels.conv.runs import Chunk, Run, load_chunk, load_run
from lanewise.kernels.conv.window import all_of, declare_axes, declare_block, walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.targets.target import Target

# The scratch starts with a record for each pixel of the task, of these 64-bit fields:
_OFFSET = 0  # of its window in x
_CORNER = 1  # the window's first position along the three axes
_INDICES = 4  # the pixel's four indices in the output
RECORD_BYTES = 64


@dataclass(frozen=True)
class DirectSpec:
    gemm: Gemm
    rows: int
    padded: tuple[bool, ...]  # for each axis, whether any window reaches past the image
    merges_taps: bool  # whether a run may have several pieces
    flat_output: bool  # whether the epilogue's views are [pixels, channels]
    epilogue: Epilogue
    unroll: int = 2

    def build(self, target: Target) -> Kernel:
        return _Writer(self, target).kernel()


class _Writer:
    def __init__(self, spec: DirectSpec, target: Target) -> None:
        self.spec, self.gemm = spec, spec.gemm
        self.b = b = Builder("conv_direct")
        self.axes = declare_axes(b)
        self.out = spec.epilogue.declare(b, 2 if spec.flat_output else 5, target)
        self.sum_type: Type = spec.gemm.accumulator.with_lanes(spec.gemm.lanes)
        self.sum_row_bytes = self.sum_type.bytes * spec.gemm.vectors

    def kernel(self) -> Kernel:
        b, spec, gemm = self.b, self.spec, self.gemm
        first_tile, end_tile = declare_block(b, "row", TASK)
        first_panel, end_panel = declare_block(b, "column", TASK)
        first_pixel, tiles = b.let(first_tile * spec.rows), b.let(end_tile - first_tile)
        pixels = b.let(ops.minimum(tiles * spec.rows, b.integer("pixels") - first_pixel))
        self._record_pixels(first_pixel, pixels, tiles * spec.rows)

        chunks, columns = b.integer("chunk_count"), b.integer("group_columns")
        # Between them, the tiles prefetch the next chunk of weights.
        ahead_step = b.let((tiles + (gemm.panel_step - 1)) // tiles)
        with b.range(end_panel, start=first_panel, never_empty=True) as panel:
            group = b.let(panel // b.integer("group_panels"))
            column = b.let((panel - group * b.integer("group_panels")) * gemm.panel_columns)
            x = b.let(b.pointer("x") + group * b.integer("x_group_stride"))
            weights = b.let(b.pointer("weights") + panel * b.integer("panel_stride"))
            with b.range(chunks, never_empty=True) as number:
                chunk = load_chunk(b, number)
                with b.range(tiles, never_empty=True) as tile:
                    row = b.let(tile * spec.rows)
                    records = b.let(SCRATCH + row * RECORD_BYTES)
                    stored = b.let(SCRATCH + b.integer("sums_at") + row * self.sum_row_bytes)
                    share = (tile * (chunk.end - chunk.start) - chunk.start) * ahead_step
                    ahead = Lookahead(weights + (chunk.end * gemm.panel_step + share), ahead_step)
                    sums = self._resume(stored, number)
                    sums = self._add_chunk(sums, records, x, weights, chunk, ahead)
                    self._save(stored, sums)
                    with b.when(ops.eq(number + 1, chunks)):
                        self._finish(
                            stored,
                            records,
                            first_pixel + row,
                            ops.minimum(pixels - row, spec.rows),
                            group * columns + column,
                            ops.minimum(columns - column, gemm.panel_columns),
                        )
        return b.finish()

    def _record_pixels(self, first: Expr, count: Expr, rows: Expr) -> None:
        """Rows past the last pixel repeat it, and are computed but not stored."""
        b = self.b
        strides = [b.integer(f"x_stride{axis}") for axis in range(4)]

        def record(row: Expr, indices: Sequence[Expr]) -> None:
            corner = [a.first_pixel(i) for a, i in zip(self.axes, indices[1:], strict=True)]
            offset = indices[0] * strides[0]
            for position, stride in zip(corner, strides[1:], strict=True):
                offset += position * stride
            values = [offset, *corner, *([] if self.spec.flat_output else indices)]
            for field, value in enumerate(values):
                b.store(SCRATCH + row * RECORD_BYTES + field * I64.bytes, value)

        walk(b, first, count, [axis.outputs for axis in self.axes], record)
        with b.range(rows, start=count) as row:
            for field in range(_INDICES):
                last = self._field(SCRATCH + (count - 1) * RECORD_BYTES, 0, field)
                b.store(SCRATCH + row * RECORD_BYTES + field * I64.bytes, last)

    def _field(self, records: Expr, row: int, field: int) -> Expr:
        return self.b.load(I64, records + (row * RECORD_BYTES + field * I64.bytes))

    def _resume(self, stored: Expr, chunk_number: Expr) -> list[Expr]:
        zeros = self.gemm.zeros(self.spec.rows, self.gemm.vectors)
        count = self.spec.rows * self.gemm.vectors

        def load() -> list[Expr]:
            places = (stored + i * self.sum_type.bytes for i in range(count))
            return [self.b.load(self.sum_type, place) for place in places] + zeros[count:]

        return self.b.branch(chunk_number > 0, load, lambda: zeros)

    def _save(self, stored: Expr, sums: Sequence[Expr]) -> None:
        tile = self.gemm.results(sums, self.gemm.vectors)
        for i, total in enumerate(total for row in tile for total in row):
            self.b.store(stored + i * self.sum_type.bytes, total)

    def _add_chunk(
        self,
        sums: list[Expr],
        records: Expr,
        x: Expr,
        weights: Expr,
        chunk: Chunk,
        ahead: Lookahead,
    ) -> list[Expr]:
        b, spec = self.b, self.spec
        with b.loop(chunk.end_run, start=chunk.first_run, carry=sums) as runs:
            run = load_run(b, runs.counter)
            whole = run._replace(piece_length=run.piece_length * run.pieces)
            if not (spec.merges_taps and spec.padded[-1]):
                runs.next = self._add_piece(runs.carried, records, x, weights, whole, ahead)
            else:
                width, inside = self.axes[-1], []
                for row in range(spec.rows):
                    left = self._field(records, row, _CORNER + 2) + run.width_shift
                    inside += [width.holds(left), width.holds(left + (run.pieces - 1))]
                at_once = b.let(all_of(inside))
                length = b.let(ops.select(at_once, whole.piece_length, run.piece_length))
                count = ops.select(at_once, 1, run.pieces)
                with b.loop(count, carry=runs.carried, never_empty=True) as pieces:
                    piece = run._replace(
                        offset=run.offset + pieces.counter * b.integer("x_stride3"),
                        width_shift=run.width_shift + pieces.counter,
                        start=run.start + pieces.counter * length,
                        piece_length=length,
                    )
                    pieces.next = self._add_piece(pieces.carried, records, x, weights, piece, ahead)
                runs.next = pieces.results
        return runs.results

    def _add_piece(
        self, sums: list[Expr], records: Expr, x: Expr, weights: Expr, piece: Run, ahead: Lookahead
    ) -> list[Expr]:
        b, spec, gemm = self.b, self.spec, self.gemm
        base, groups = b.let(x + piece.offset), piece.piece_length
        rows, live = [], None
        for row in range(spec.rows):
            pointer = base + self._field(records, row, _OFFSET)
            checks = [
                axis.holds(self._field(records, row, _CORNER + i) + piece.shifts[i])
                for i, axis in enumerate(self.axes)
                if spec.padded[i]
            ]
            if checks:
                inside = all_of(checks)
                pointer = ops.select(inside, pointer, b.pointer("zeros"))
                live = b.let(inside if live is None else live | inside)
            rows.append(b.let(pointer))
        if live is not None:
            groups = ops.select(live, groups, 0)
        panel = b.let(weights + piece.start * gemm.panel_step)
        lookahead = Lookahead(
            ahead.pointer + piece.start * ahead.step, b.let(ahead.step * spec.unroll)
        )
        vectors = gemm.panel_vectors(panel, gemm.vectors)
        return gemm.accumulate(
            b, sums, rows, vectors, b.let(groups), unroll=spec.unroll, lookahead=lookahead
        )

    def _finish(
        self, stored: Expr, records: Expr, pixel: Expr, rows: Expr, column: Expr, columns: Expr
    ) -> None:
        b, columns = self.b, self.b.let(columns)
        out = self.out.moved(-1, column).at(())
        with b.range(rows, never_empty=True) as row:
            indices = [pixel + row]
            if not self.spec.flat_output:
                record = records + row * RECORD_BYTES
                indices = [self._field(record, 0, _INDICES + axis) for axis in range(4)]
            sums = b.let(stored + row * self.sum_row_bytes)
            size = self.sum_type.element_bytes
            out.at(indices).finish_row(
                columns, self.gemm.lanes, lambda at: b.load(self.sum_type, sums + at * size)
            )
