"""Five loops around the micro-kernel.

A task owns a rectangle of the result, for a few batch items. It walks chunks of the summed axis,
then column blocks that stay in L2, then row tiles, then the block's tiles. Tiles have `rows` rows
or one fewer, which covers any height without a slow remainder.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.brgemm import Gemm, Lookahead
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.operands import quotient, unravel
from lanewise.kernels.pack import Layout, pack_left, pack_right, widen_panels
from lanewise.runtime.views import CACHE_LINE
from lanewise.targets.target import Target

UNROLL = 4  # a multiple of every tile's unrolling


@dataclass(frozen=True)
class TileShape:
    rows: int
    uneven: bool  # some tiles have one row fewer
    vectors: int
    has_whole: bool  # there is a tile of the full width
    tail_vectors: int  # of the last tile, if that is narrower
    ragged: bool  # the last vector is not full


@dataclass(frozen=True)
class TiledMatmul:
    gemm: Gemm
    tile: TileShape
    packs_left: Layout | None
    packs_right: Layout | None
    widens_right: Type | None  # of packed panels, which are widened block by block
    right_in_place: bool  # the right operand is plain rows, not panels
    chunked: bool  # there are several chunks, whose sums meet in scratch
    whole_rounds: bool  # every chunk is a positive multiple of UNROLL groups
    prefetches: bool  # the next block of the right operand
    batch_rank: int
    epilogue: Epilogue
    epilogue_lanes: int

    @property
    def finishes_in_registers(self) -> bool:
        return self.epilogue.is_cheap and not self.chunked

    def build(self, target: Target) -> Kernel:
        return _Writer(self, target).write()


@dataclass(frozen=True)
class _Strip:
    """One row tile across one column block."""

    left: Expr
    left_stride: Expr
    right: Expr
    groups: Expr
    columns: Expr
    staging: Expr
    out: EpilogueCursor
    row_excess: Expr
    ahead: Expr  # from a tile's panel to the memory that it prefetches


class _Writer:
    def __init__(self, spec: TiledMatmul, target: Target) -> None:
        self.spec, self.gemm, self.b = spec, spec.gemm, Builder("matmul")
        self.out = spec.epilogue.declare(self.b, spec.batch_rank + 2, target)
        self.tile_columns = spec.tile.vectors * spec.gemm.lanes
        self.sums = spec.gemm.accumulator.with_lanes(spec.gemm.lanes)

    def write(self) -> Kernel:
        b, size, rank = self.b, self.b.integer, self.spec.batch_rank
        inner = [size(f"batch{axis}") for axis in range(1, rank)]
        *batch, major, minor = unravel(
            b, TASK, [*inner, size("major_blocks"), size("minor_blocks")][not rank :]
        )
        rows_first = ops.ne(size("rows_are_major"), 0)
        tiles = self._share("row_tiles", ops.select(rows_first, major, minor))
        first, last = self._share("column_tiles", ops.select(rows_first, minor, major))
        columns = first * self.tile_columns, ops.minimum(last * self.tile_columns, size("columns"))
        columns = b.let(columns[0]), b.let(columns[1])
        if not rank:
            self._rectangle([], tiles, columns)
            return b.finish()
        start = batch[-1] * size("items_per_task")
        stop = ops.minimum(start + size("items_per_task"), size("items"))
        with b.range(stop, start=start, never_empty=True) as item:
            self._rectangle([*batch[:-1], item], tiles, columns)
        return b.finish()

    def _share(self, name: str, part: Expr) -> tuple[Expr, Expr]:
        """The bounds of one of several nearly equal parts."""
        each, extra = self.b.integer(f"{name}_each"), self.b.integer(f"{name}_extra")
        start, stop = (self.b.let(p * each + ops.minimum(p, extra)) for p in (part, part + 1))
        return start, stop

    def _first_row(self, tile: Expr) -> Expr:
        row = tile * self.spec.tile.rows
        if self.spec.tile.uneven:
            row -= ops.maximum(tile - self.b.integer("tall_tiles"), 0)
        return self.b.let(row)

    def _item(self, name: str, batch: list[Expr]) -> Expr:
        pointer = self.b.pointer(name)
        for axis, position in enumerate(batch):
            pointer += position * self.b.integer(f"{name}_stride{axis}")
        return self.b.let(pointer)

    def _rectangle(
        self, batch: list[Expr], tiles: tuple[Expr, Expr], columns: tuple[Expr, Expr]
    ) -> None:
        b, size, spec = self.b, self.b.integer, self.spec
        left, right, out = self._item("left", batch), self._item("right", batch), self.out.at(batch)
        rows = self._first_row(tiles[0]), self._first_row(tiles[1])
        if not spec.chunked:
            self._chunk(left, right, out, tiles, rows, columns, index(0))
            return
        with b.range((rows[1] - rows[0]) * size("staging_row"), step=self.sums.bytes) as offset:
            b.store(SCRATCH + offset, const(self.sums, 0))
        with b.range(size("depth"), step=size("chunk"), never_empty=True) as k:
            self._chunk(left, right, out, tiles, rows, columns, k)

    def _chunk(
        self,
        left: Expr,
        right: Expr,
        out: EpilogueCursor,
        tiles: tuple[Expr, Expr],
        rows: tuple[Expr, Expr],
        columns: tuple[Expr, Expr],
        k: Expr,
    ) -> None:
        b, size, spec, gemm = self.b, self.b.integer, self.spec, self.gemm
        depth = b.let(ops.minimum(size("chunk"), size("depth") - k))
        groups = b.let((depth + (gemm.factor - 1)) // gemm.factor)
        is_last = k + depth >= size("depth")
        left, left_stride = self._left_block(left, rows, k, depth)
        if gemm.has_row_excess:
            with b.range(rows[1] - rows[0], never_empty=True) as row:
                excess = gemm.row_excess(b, b.let(left + row * left_stride), groups)
                b.store(self._excess("row", row), excess)
        block = size("block_columns")
        with b.range(columns[1], start=columns[0], step=block, never_empty=True) as column:
            width = b.let(ops.minimum(block, columns[1] - column))
            panels = self._right_block(right, k, depth, column, width)
            if gemm.leaves_excess:
                self._measure_columns(panels, groups, width)
            next_block = self._next_block(k, is_last, column, columns)
            with b.range(tiles[1], start=tiles[0], never_empty=True) as tile:
                row = self._first_row(tile)
                staging = SCRATCH
                if spec.chunked:
                    staging += (row - rows[0]) * size("staging_row")
                    staging += (column - columns[0]) * self.sums.element_bytes
                strip = _Strip(
                    left + (row - rows[0]) * left_stride,
                    left_stride,
                    panels,
                    groups,
                    width,
                    b.let(staging),
                    out.moved(-2, row).moved(-1, column).at([]),
                    self._excess("row", row - rows[0]),
                    b.let(next_block + (tile - tiles[0]) * size("ahead_per_tile")),
                )
                self._strip_of_any_height(strip, tile)
                if not spec.finishes_in_registers:
                    with b.when(is_last):
                        self._finish_staged(strip, self._first_row(tile + 1) - row)

    def _excess(self, axis: str, position: Expr) -> Expr:
        """Where scratch holds the excess of one of the task's rows, or of the block's columns."""
        return SCRATCH + self.b.integer(f"{axis}_excess") + position * self.sums.element_bytes

    def _measure_columns(self, panels: Expr, groups: Expr, width: Expr) -> None:
        b, gemm = self.b, self.gemm
        with b.range(width, step=gemm.panel_columns, never_empty=True) as column:
            panel = b.let(panels + quotient(column, gemm.panel_columns) * self._panel_stride())
            sums = gemm.column_excess(b, gemm.panel_vectors(panel, gemm.vectors), groups)
            for vector, excess in enumerate(sums):
                b.store(self._excess("column", column + vector * gemm.lanes), -excess)

    def _first_sums(self, strip: _Strip, column: Expr, rows: int, vectors: int) -> list[Expr]:
        b, gemm, element = self.b, self.gemm, self.gemm.accumulator
        if not gemm.leaves_excess:
            return gemm.zeros(rows, vectors)
        places = (self._excess("column", column + v * gemm.lanes) for v in range(vectors))
        firsts = [b.load(self.sums, place) for place in places]
        if not gemm.has_row_excess:
            return firsts * rows
        excess = [b.load(element, strip.row_excess + row * element.bytes) for row in range(rows)]
        return [first - broadcast(by_row, gemm.lanes) for by_row in excess for first in firsts]

    def _left_block(
        self, left: Expr, rows: tuple[Expr, Expr], k: Expr, depth: Expr
    ) -> tuple[Expr, Expr]:
        """The task's rows in this chunk, and their stride."""
        b, size, rank = self.b, self.b.integer, self.spec.batch_rank
        row_stride = size(f"left_stride{rank}")
        if self.spec.packs_left is None:
            return b.let(left + rows[0] * row_stride + k * self.gemm.left.bytes), row_stride
        source = self.spec.packs_left.at(left, row_stride, size(f"left_stride{rank + 1}"))
        packed, stride = b.let(SCRATCH + size("packed_left")), size("packed_row")
        block = source.starting_at(b, rows[0], k)
        pack_left(b, self.gemm, block, rows[1] - rows[0], depth, packed, stride)
        return packed, stride

    def _right_block(self, right: Expr, k: Expr, depth: Expr, column: Expr, width: Expr) -> Expr:
        b, size, gemm, rank = self.b, self.b.integer, self.gemm, self.spec.batch_rank
        if narrow := self.spec.widens_right:
            shrink, packed = gemm.right.bits // narrow.bits, b.let(SCRATCH + size("packed_right"))
            step, stride = gemm.panel_step // shrink, size("narrow_panel_stride")
            source = right + quotient(column, gemm.panel_columns) * stride
            source = b.let(source + quotient(k, gemm.factor) * step)
            widen_panels(
                b, gemm, narrow, source, stride, depth, width, packed, self._panel_stride()
            )
            return packed
        if self.spec.packs_right is None:
            offset = quotient(column, gemm.panel_columns) * self._panel_stride()
            return b.let(right + offset + k // gemm.factor * self._right_step())
        strides = size(f"right_stride{rank}"), size(f"right_stride{rank + 1}")
        block = self.spec.packs_right.at(right, *strides).starting_at(b, k, column)
        packed = b.let(SCRATCH + size("packed_right"))
        pack_right(b, gemm, block, depth, width, packed, self._panel_stride())
        return packed

    def _panel_stride(self) -> Expr:
        if self.spec.right_in_place:
            return index(self.gemm.panel_step)
        return self.b.integer("panel_stride")

    def _right_step(self) -> Expr:
        if self.spec.right_in_place:
            return self.b.integer(f"right_stride{self.spec.batch_rank}")
        return index(self.gemm.panel_step)

    def _next_block(self, k: Expr, is_last: Expr, column: Expr, columns: tuple[Expr, Expr]) -> Expr:
        """The distance to the block that comes next, in this task or the following one."""
        if not self.spec.prefetches:
            return index(0)
        size, gemm = self.b.integer, self.gemm
        at_the_edge = column + size("block_columns") >= columns[1]
        next_column = ops.select(is_last, columns[1], columns[0])
        next_column = ops.select(at_the_edge, next_column, column + size("block_columns"))
        # Not past the weights' end: a prefetch from an unmapped page walks the page tables.
        next_column = ops.select(next_column < size("columns"), next_column, column)
        next_k = ops.select(at_the_edge, ops.select(is_last, 0, k + size("chunk")), k)
        panels = (next_column - column) // gemm.panel_columns
        groups = (next_k - k) // gemm.factor
        return self.b.let(panels * self._panel_stride() + groups * gemm.panel_step)

    def _strip_of_any_height(self, strip: _Strip, tile: Expr) -> None:
        rows = self.spec.tile.rows
        if not self.spec.tile.uneven:
            self._strip(strip, rows)
            return
        self.b.branch(
            tile < self.b.integer("tall_tiles"),
            lambda: self._strip(strip, rows),
            lambda: self._strip(strip, rows - 1),
        )

    def _strip(self, strip: _Strip, rows: int) -> None:
        b, shape, whole = self.b, self.spec.tile, index(0)
        if shape.has_whole:
            whole = b.let(quotient(strip.columns, self.tile_columns) * self.tile_columns)
            with b.range(whole, step=self.tile_columns) as column:
                self._tile(strip, column, rows, shape.vectors, None)
        if shape.tail_vectors:
            with b.when(whole < strip.columns):
                before_last = whole + (shape.tail_vectors - 1) * self.gemm.lanes
                count = strip.columns - before_last if shape.ragged else None
                self._tile(strip, whole, rows, shape.tail_vectors, count)

    def _tile(
        self, strip: _Strip, column: Expr, rows: int, vectors: int, last_count: Expr | None
    ) -> None:
        b, spec, gemm = self.b, self.spec, self.gemm
        panel = b.let(strip.right + quotient(column, gemm.panel_columns) * self._panel_stride())
        is_main = vectors == spec.tile.vectors and last_count is None
        is_minor = rows < spec.tile.rows or (spec.tile.has_whole and not is_main)
        unroll = gemm.most_unroll if not is_minor else 2 if spec.whole_rounds else 1
        lookahead = None
        if spec.prefetches and is_main:
            lines = -(-unroll * gemm.panel_step // CACHE_LINE)
            lookahead = Lookahead(panel + strip.ahead, b.integer("ahead_step"), lines)
        sums = gemm.accumulate(
            b,
            self._first_sums(strip, column, rows, vectors),
            [strip.left + strip.left_stride * row for row in range(rows)],
            gemm.panel_vectors(panel, vectors, self._panel_stride()),
            strip.groups,
            right_step=self._right_step(),
            last_count=last_count if spec.right_in_place else None,
            unroll=unroll,
            whole_rounds=spec.whole_rounds,
            lookahead=lookahead,
        )
        tile = gemm.results(sums, vectors)
        if spec.finishes_in_registers:
            self._finish_tile(tile, strip.out.moved(-1, column), last_count)
            return
        for row, totals in enumerate(tile):
            for vector, total in enumerate(totals):
                place = self._staged(strip, index(row), column) + vector * self.sums.bytes
                b.store(place, total + b.load(self.sums, place) if spec.chunked else total)

    def _finish_tile(
        self, tile: list[list[Expr]], corner: EpilogueCursor, last_count: Expr | None
    ) -> None:
        b, lanes, out = self.b, self.gemm.lanes, corner
        whole_vectors = len(tile[0]) - (last_count is not None)
        for totals in tile:
            for vector, total in enumerate(totals[:whole_vectors]):
                out.moved(-1, vector * lanes).finish(total)
            out = out.moved(-2, 1)
        if last_count is None:
            return
        # Without masks a partial store is a lot of code, so the rows share one in a loop.
        ends = b.allocate(len(tile) * self.sums.bytes)
        for row, totals in enumerate(tile):
            b.store(ends + row * self.sums.bytes, totals[-1])
        out, count = corner.moved(-1, whole_vectors * lanes).at([]), b.let(last_count)
        with b.range(len(tile), never_empty=True) as position:
            total = b.load(self.sums, ends + position * self.sums.bytes)
            out.moved(-2, position).finish(total, count)

    def _staged(self, strip: _Strip, row: Expr, column: Expr) -> Expr:
        row_start = strip.staging + row * self.b.integer("staging_row")
        return row_start + column * self.sums.element_bytes

    def _finish_staged(self, strip: _Strip, rows: Expr) -> None:
        b, sums = self.b, self.sums.with_lanes(self.spec.epilogue_lanes)

        def finish(first: Expr, columns: Expr) -> None:
            with b.range(rows, never_empty=True) as row:
                strip.out.moved(-2, row).moved(-1, first).at([]).finish_row(
                    columns,
                    sums.lanes,
                    lambda column: b.load(sums, self._staged(strip, row, first + column)),
                )

        if not self.spec.epilogue.is_strided:
            finish(index(0), strip.columns)
            return
        # The rows of a transposed array share cache lines, which a whole row's walk would evict.
        with b.range(strip.columns, step=sums.lanes, never_empty=True) as first:
            finish(first, b.let(ops.minimum(strip.columns - first, sums.lanes)))
