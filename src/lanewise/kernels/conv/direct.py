"""Direct convolution: a batch-reduce GEMM whose rows are output pixels, read where they lie.

Every row of a tile has its own pointer, so tiles run across the ends of rows and of images. A tap
that is padding for the whole tile is skipped; for part of it, those rows read zeros. Nothing about
the geometry is compiled in, which bounds the code's size.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.kernels.conv.pixels import CORNER, OFFSET, RECORD_BYTES, SPARE, Pixels, load_panel
from lanewise.kernels.conv.runs import Chunk, Run, load_chunk, load_run
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import declare_axes, load_field, store_fields
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import Accumulator, Gemm, Lookahead
from lanewise.targets.target import Target

# A tile's first record also has how far all its windows are from any padding, and the range of
# their corners along the width.
_MARGIN, _LEFTMOST, _RIGHTMOST = range(SPARE, SPARE + 3)


@dataclass(frozen=True)
class DirectSpec:
    gemm: Gemm
    rows: int
    pixels: Pixels
    merges_taps: bool  # whether a run may have several pieces
    chunked: bool  # whether there are several chunks
    short_run: int  # the length that all runs have, if that is worth unrolling, or 0
    prefetches: bool  # weights, where they do not stay in the core's cache
    finish_lanes: int
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        return _DirectWriter(self, target).kernel()


@dataclass(frozen=True)
class _TileInputs:
    records: Expr
    x: Expr
    weights: Expr
    ahead: Lookahead  # as of the summed axis's start


@dataclass(frozen=True)
class _Result:
    """Where a tile goes."""

    out: EpilogueCursor  # at its first column
    records: Expr
    rows: Expr
    columns: Expr


class _DirectWriter:
    def __init__(self, spec: DirectSpec, target: Target) -> None:
        self.spec, self.gemm = spec, spec.gemm
        self.b = b = Builder("conv_direct")
        self.axes = declare_axes(b)
        self.padded_axes = spec.pixels.padded_axes
        self.out = spec.epilogue.declare(b, spec.pixels.output_rank, target)
        self.vector = spec.gemm.sum_vector
        self.sum_row_bytes = self.vector.bytes * spec.gemm.vectors

    def kernel(self) -> Kernel:
        b, spec, gemm = self.b, self.spec, self.gemm
        first_tile, end_tile = declare_block(b, "row")
        first_panel, end_panel = declare_block(b, "column")
        first_pixel, tiles = b.let(first_tile * spec.rows), b.let(end_tile - first_tile)
        pixels = b.let(ops.minimum(tiles * spec.rows, b.integer("pixels") - first_pixel))
        self._record_pixels(first_pixel, pixels, tiles * spec.rows)
        if self.padded_axes:
            with b.range(tiles, never_empty=True) as position:
                self._record_margins(b.let(SCRATCH + position * (spec.rows * RECORD_BYTES)))

        chunks, together = b.integer("chunk_count"), b.integer("panels_together")
        with (
            b.range(end_panel, start=first_panel, step=together, never_empty=True) as block,
            b.range(chunks, never_empty=True) as number,
        ):
            chunk, is_last = load_chunk(b, number), ops.eq(number + 1, chunks)
            panels = b.let(ops.minimum(together, end_panel - block))
            # Between them, the tiles prefetch the next chunk of weights, or the next block's first.
            # That wraps around, since a prefetch of memory that is not mapped is very slow.
            next_block = ops.minimum(block + together, b.integer("column_total") - panels)
            next_block = ops.select(next_block > block, next_block, first_panel)
            to_next_block = (next_block - block) * b.integer("panel_stride")
            following = b.let(ops.select(is_last, to_next_block, chunk.end * gemm.panel_step))
            next_chunk = load_chunk(b, ops.select(is_last, 0, number + 1))
            next_bytes = (next_chunk.end - next_chunk.start) * gemm.panel_step
            ahead_step = b.let(next_bytes // (tiles * (chunk.end - chunk.start)) + 1)
            tile_share = b.let(next_bytes // tiles)
            with b.range(tiles, never_empty=True) as position:
                row = b.let(position * spec.rows)
                records = b.let(SCRATCH + row * RECORD_BYTES)
                rows = b.let(ops.minimum(pixels - row, spec.rows))
                ahead = b.let(following + position * tile_share - chunk.start * ahead_step)
                tile_sums = b.let(SCRATCH + b.integer("sums_at") + row * b.integer("sums_stride"))
                with b.range(panels, never_empty=True) as panel:
                    x_offset, column, columns = load_panel(b, block + panel)
                    x = b.let(b.pointer("x") + x_offset)
                    weights = b.pointer("weights") + (block + panel) * b.integer("panel_stride")
                    tile = _TileInputs(
                        records, x, b.let(weights), Lookahead(weights + ahead, ahead_step)
                    )
                    stored = tile_sums + panel * (spec.rows * self.sum_row_bytes)
                    sums = gemm.zeros(b, spec.rows, gemm.vectors)
                    if spec.chunked:
                        sums = gemm.resume(b, sums, number > 0, partial(self._stored_row, stored))
                    sums = self._add_chunk(sums, tile, chunk)
                    result = _Result(self.out.moved(-1, column), records, rows, columns)
                    self._store_or_finish(sums, stored, is_last, result)
        return b.finish()

    def _record_pixels(self, first: Expr, count: Expr, rows: Expr) -> None:
        """Rows past the last pixel repeat it, and are computed but not stored."""
        b = self.b
        self.spec.pixels.record(b, self.axes, first, count)
        with b.range(rows, start=count) as row:
            last = SCRATCH + (count - 1) * RECORD_BYTES
            for field in [OFFSET, *(CORNER + axis for axis in self.padded_axes)]:
                store_fields(b, SCRATCH + row * RECORD_BYTES, [load_field(b, last, field)], field)

    def _record_margins(self, records: Expr) -> None:
        b, margins = self.b, []
        for i in self.padded_axes:
            axis = self.axes[i]
            corners = [self._field(records, row, CORNER + i) for row in range(self.spec.rows)]
            low, high = reduce(ops.minimum, corners), reduce(ops.maximum, corners)
            margins += [low, axis.size - 1 - (axis.kernel - 1) * axis.dilation - high]
        fields = [
            reduce(ops.minimum, margins),
            *([low, high] if self.spec.pixels.padded[-1] else []),
        ]
        store_fields(b, records, fields, _MARGIN)

    def _field(self, records: Expr, row: int, field: int) -> Expr:
        return load_field(self.b, records + row * RECORD_BYTES, field)

    def _stored_row(self, stored: Expr, row: Value) -> Expr:
        return stored + row * self.sum_row_bytes

    def _add_chunk(self, sums: Accumulator, tile: _TileInputs, chunk: Chunk) -> Accumulator:
        b, first, end = self.b, chunk.first_run, chunk.end_run

        def add_runs(add: Callable[[Accumulator, _TileInputs, Run], Accumulator]) -> list[Expr]:
            with b.loop(end, start=first, carry=sums.state, never_empty=True) as runs:
                runs.next = add(sums.holding(runs.carried), tile, load_run(b, runs.counter)).state
            return runs.results

        inside = partial(add_runs, self._add_inner_run)
        if not self.padded_axes:
            return sums.holding(inside())
        merges = self.spec.merges_taps and self.spec.pixels.padded[-1]
        border = partial(add_runs, self._add_in_pieces if merges else self._add_border_run)
        return sums.holding(b.branch(self._field(tile.records, 0, _MARGIN) >= 0, inside, border))

    def _add_inner_run(self, sums: Accumulator, tile: _TileInputs, run: Run) -> Accumulator:
        base = self.b.let(tile.x + run.offset)
        rows = [base + self._field(tile.records, row, OFFSET) for row in range(self.spec.rows)]
        groups = self.spec.short_run or run.piece_length * run.pieces
        return self._accumulate(sums, tile, rows, run.start, groups)

    def _add_in_pieces(self, sums: Accumulator, tile: _TileInputs, run: Run) -> Accumulator:
        b, width = self.b, self.axes[-1]
        low, high = (self._field(tile.records, 0, field) for field in (_LEFTMOST, _RIGHTMOST))
        at_once = (low + run.width_shift >= 0) & (high + run.width_shift + run.pieces <= width.size)
        pieces = b.let(ops.select(at_once, run.pieces, 1))
        with b.loop(run.pieces, step=pieces, carry=sums.state, never_empty=True) as loop:
            piece = run._replace(
                offset=run.offset + loop.counter * b.integer("x_stride3"),
                width_shift=run.width_shift + loop.counter,
                start=run.start + loop.counter * run.piece_length,
                pieces=pieces,
            )
            loop.next = self._add_border_run(sums.holding(loop.carried), tile, piece).state
        return sums.holding(loop.results)

    def _add_border_run(self, sums: Accumulator, tile: _TileInputs, run: Run) -> Accumulator:
        b = self.b
        base, rows, groups = b.let(tile.x + run.offset), [], index(0)
        for row in range(self.spec.rows):
            positions = {
                i: self._field(tile.records, row, CORNER + i) + run.shifts[i]
                for i in self.padded_axes
            }
            pointer = base + self._field(tile.records, row, OFFSET)
            length = run.piece_length * run.pieces
            for i, position in positions.items():
                pointer = ops.select(self.axes[i].holds(position), pointer, b.pointer("zeros"))
                length = ops.select(self.axes[i].holds(position), length, groups)
            rows.append(b.let(pointer))
            groups = b.let(length)  # stays 0, which skips the run, unless some row is inside
        return self._accumulate(sums, tile, rows, run.start, groups)

    def _accumulate(
        self,
        sums: Accumulator,
        tile: _TileInputs,
        rows: list[Expr],
        start: Expr,
        groups: Expr | int,
    ) -> Accumulator:
        b, gemm, lookahead = self.b, self.gemm, None
        if self.spec.prefetches:
            lookahead = Lookahead(tile.ahead.pointer + start * tile.ahead.step, tile.ahead.step)
        vectors = gemm.panel_vectors(b.let(tile.weights + start * gemm.panel_step), gemm.vectors)
        if isinstance(groups, int):
            return gemm.accumulate(b, sums, rows, vectors, groups, unroll=groups, whole_rounds=True)
        return gemm.accumulate(b, sums, rows, vectors, b.let(groups), lookahead=lookahead)

    def _store_or_finish(
        self, sums: Accumulator, stored: Expr, is_last: Expr, result: _Result
    ) -> None:
        """Keep the sums for the next chunk, or after the last one run the epilogue on them."""
        b, spec, gemm = self.b, self.spec, self.gemm

        def through_memory() -> None:
            gemm.store(b, sums, partial(self._stored_row, stored))
            out = result.out.at(())
            with b.range(ops.select(is_last, result.rows, 0)) as row:
                record = result.records + row * RECORD_BYTES
                totals = b.let(self._stored_row(stored, row))
                wide = self.vector.with_lanes(spec.finish_lanes)
                spec.pixels.finish(out, record, totals, result.columns, wide)

        def from_registers() -> None:
            corner = result.out.at(())
            for row, totals in enumerate(gemm.read(b, sums)):
                out = spec.pixels.output(corner, result.records + row * RECORD_BYTES)
                for vector, total in enumerate(totals):
                    out.moved(-1, vector * gemm.lanes).finish(total)

        if spec.pixels.flat_output and spec.epilogue.is_cheap:
            is_whole = ops.eq(result.rows, spec.rows) & (
                result.columns >= gemm.vectors * gemm.lanes
            )
            b.branch(is_last & is_whole, from_registers, through_memory)
        else:
            through_memory()
