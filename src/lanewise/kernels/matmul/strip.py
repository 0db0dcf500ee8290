"""The inner loops of the tiled matmul: a strip, which is one row of tiles in a column block."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, index
from lanewise.ir.statements import SCRATCH
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import Accumulator, Gemm, Tile
from lanewise.kernels.matmul.prefetch import NextBlock
from lanewise.kernels.operands import quotient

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
class StripSpec:
    """The part of the kernel's spec that a strip's code depends on."""

    gemm: Gemm
    tile: TileShape
    right_in_place: bool  # the right operand is plain rows, not panels
    chunked: bool  # there are several chunks, whose sums meet in scratch
    whole_rounds: bool  # every chunk is a positive multiple of UNROLL groups
    batch_rank: int
    epilogue: Epilogue
    epilogue_lanes: int

    @property
    def finishes_in_registers(self) -> bool:
        return self.epilogue.is_cheap and not self.chunked


@dataclass(frozen=True)
class Strip:
    left: Expr
    left_stride: Expr
    right: Expr
    groups: Expr
    columns: Expr
    staging: Expr
    out: EpilogueCursor
    row_terms: Expr  # where its rows' compensation terms are
    ahead: NextBlock | None  # of the right operand, which it helps to prefetch


class StripWriter:
    def __init__(self, b: Builder, spec: StripSpec) -> None:
        self.b, self.spec, self.gemm = b, spec, spec.gemm
        self.tile_columns = spec.tile.vectors * spec.gemm.lanes
        self.sums = spec.gemm.sum_vector

    def panel_stride(self) -> Expr:
        if self.spec.right_in_place:
            return index(self.gemm.panel_step)
        return self.b.integer("panel_stride")

    def right_step(self) -> Expr:
        if self.spec.right_in_place:
            return self.b.integer(f"right_stride{self.spec.batch_rank}")
        return index(self.gemm.panel_step)

    def compensation(self, axis: str, position: Expr) -> Expr:
        """Where scratch holds the compensation term of a task's row, or of a block's column."""
        return SCRATCH + self.b.integer(f"{axis}_terms") + position * self.sums.element_bytes

    def compensate_columns(self, panels: Expr, groups: Expr, width: Expr) -> None:
        b, gemm = self.b, self.gemm
        with b.range(width, step=gemm.panel_columns, never_empty=True) as column:
            panel = b.let(panels + quotient(column, gemm.panel_columns) * self.panel_stride())
            sums = gemm.column_compensation(b, gemm.panel_vectors(panel, gemm.vectors), groups)
            for vector, term in enumerate(sums):
                b.store(self.compensation("column", column + vector * gemm.lanes), -term)

    def _first_sums(self, strip: Strip, column: Expr, rows: int, vectors: int) -> Accumulator:
        b, gemm, element = self.b, self.gemm, self.gemm.sum_type
        if not gemm.caller_compensates:
            return gemm.zeros(b, rows, vectors)
        places = (self.compensation("column", column + v * gemm.lanes) for v in range(vectors))
        firsts = [b.load(self.sums, place) for place in places]
        if not gemm.has_row_compensation:
            return gemm.start_from(b, [firsts] * rows)
        terms = [b.load(element, strip.row_terms + row * element.bytes) for row in range(rows)]
        return gemm.start_from(b, [[x - broadcast(t, gemm.lanes) for x in firsts] for t in terms])

    def multiply(self, strip: Strip, tile: Expr) -> None:
        rows = self.spec.tile.rows
        if not self.spec.tile.uneven:
            self._strip(strip, rows)
            return
        self.b.branch(
            tile < self.b.integer("tall_tiles"),
            lambda: self._strip(strip, rows),
            lambda: self._strip(strip, rows - 1),
        )

    def _strip(self, strip: Strip, rows: int) -> None:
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
        self, strip: Strip, column: Expr, rows: int, vectors: int, last_count: Expr | None
    ) -> None:
        b, spec, gemm = self.b, self.spec, self.gemm
        panel = b.let(strip.right + quotient(column, gemm.panel_columns) * self.panel_stride())
        is_main = vectors == spec.tile.vectors and last_count is None
        is_minor = rows < spec.tile.rows or (spec.tile.has_whole and not is_main)
        unroll = gemm.most_unroll if not is_minor else 2 if spec.whole_rounds else 1
        lookahead = strip.ahead.lookahead(column, unroll) if strip.ahead and is_main else None
        sums = gemm.accumulate(
            b,
            self._first_sums(strip, column, rows, vectors),
            [strip.left + strip.left_stride * row for row in range(rows)],
            gemm.panel_vectors(panel, vectors, self.panel_stride()),
            strip.groups,
            right_step=self.right_step(),
            last_count=last_count if spec.right_in_place else None,
            unroll=unroll,
            whole_rounds=spec.whole_rounds,
            lookahead=lookahead,
        )
        if spec.finishes_in_registers:
            self._finish_tile(gemm.read(b, sums), strip.out.moved(-1, column), last_count)
            return
        for row, totals in enumerate(gemm.read(b, sums)):
            for vector, total in enumerate(totals):
                place = self._staged(strip, index(row), column) + vector * self.sums.bytes
                b.store(place, total + b.load(self.sums, place) if spec.chunked else total)

    def _finish_tile(self, tile: Tile, corner: EpilogueCursor, last_count: Expr | None) -> None:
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

    def _staged(self, strip: Strip, row: Expr, column: Expr) -> Expr:
        row_start = strip.staging + row * self.b.integer("staging_row")
        return row_start + column * self.sums.element_bytes

    def finish_staged(self, strip: Strip, rows: Expr) -> None:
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
