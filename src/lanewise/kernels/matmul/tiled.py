"""The tiled matmul: five loops around a GEMM micro-kernel, as in BLIS.

A task owns a rectangle of the result, for a few batch items. It walks chunks of the summed axis,
then column blocks that stay in L2, then row tiles, then the block's tiles. Tiles have `rows` rows
or one fewer, which covers any height without a slow remainder.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.kernels.epilogue import EpilogueCursor
from lanewise.kernels.gemm.formats import WeightFormat
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout, decode_panels, pack_left, pack_right
from lanewise.kernels.matmul.prefetch import NextBlock
from lanewise.kernels.matmul.strip import Strip, StripSpec, StripWriter
from lanewise.kernels.operands import quotient, unravel
from lanewise.kernels.partition import declare_share
from lanewise.targets.target import Target

if TYPE_CHECKING:
    from lanewise.kernels.matmul.mapped import MappedOperand


@dataclass(frozen=True)
class TiledMatmul(StripSpec):
    packs_left: MatrixLayout | None
    packs_right: MatrixLayout | None
    decodes_right: WeightFormat | None  # of constant panels, which are decoded block by block
    prefetchers: int  # if not 0, the fewest strips that prefetch the next block between them
    mapped: tuple[MappedOperand, ...] = ()  # the operands that it computes, a block at a time

    def build(self, target: Target) -> Kernel:
        return _TiledWriter(self, target).write()


class _TiledWriter:
    def __init__(self, spec: TiledMatmul, target: Target) -> None:
        self.spec, self.gemm, self.b = spec, spec.gemm, Builder("matmul")
        self.out = spec.epilogue.declare(self.b, spec.batch_rank + 2, target)
        self.strips, self.target = StripWriter(self.b, spec), target
        self.batch: list[Expr] = []
        self.pack_left: Callable[..., None] = pack_left
        self.pack_right: Callable[..., None] = pack_right
        if self.gemm.SCALE_BLOCK:
            from lanewise.kernels.gemm.scaled_pack import round_left, round_right

            self.pack_left, self.pack_right = round_left, round_right
        self.tile_columns, self.sums = self.strips.tile_columns, self.strips.sums

    def write(self) -> Kernel:
        b, size, rank = self.b, self.b.integer, self.spec.batch_rank
        inner = [size(f"batch{axis}") for axis in range(1, rank)]
        *batch, major, minor = unravel(
            b, TASK, [*inner, size("major_blocks"), size("minor_blocks")][not rank :]
        )
        rows_first = ops.ne(size("rows_are_major"), 0)
        tiles = declare_share(b, "row_tiles", ops.select(rows_first, major, minor))
        first, last = declare_share(b, "column_tiles", ops.select(rows_first, minor, major))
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
        rows, self.batch = (self._first_row(tiles[0]), self._first_row(tiles[1])), batch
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
        left = self._mapped("left", left, (rows[0], k), (rows[1] - rows[0], depth))
        left, left_stride = self._left_block(left, tiles, rows, k, depth)
        if gemm.has_row_compensation:
            with b.range(rows[1] - rows[0], never_empty=True) as row:
                term = gemm.row_compensation(b, b.let(left + row * left_stride), groups)
                b.store(self.strips.compensation("row", row), term)
        block = size("block_columns")
        with b.range(columns[1], start=columns[0], step=block, never_empty=True) as column:
            width = b.let(ops.minimum(block, columns[1] - column))
            matrix = self._mapped("right", right, (k, column), (depth, width))
            panels = self._right_block(matrix, k, depth, column, width)
            if gemm.caller_compensates:
                self.strips.compensate_columns(panels, groups, width)
            following = self._following(k, is_last, column, columns)
            with b.range(tiles[1], start=tiles[0], never_empty=True) as tile:
                row = self._first_row(tile)
                staging = SCRATCH
                if spec.chunked:
                    staging += (row - rows[0]) * size("staging_row")
                    staging += (column - columns[0]) * self.sums.element_bytes
                strip = Strip(
                    left + (row - rows[0]) * left_stride,
                    left_stride,
                    panels,
                    groups,
                    width,
                    b.let(staging),
                    out.moved(-2, row).moved(-1, column).at([]),
                    self.strips.compensation("row", row - rows[0]),
                    self._next_block(right, following, tile - tiles[0]),
                )
                self.strips.multiply(strip, tile)
                if not spec.finishes_in_registers:
                    with b.when(is_last):
                        self.strips.finish_staged(strip, self._first_row(tile + 1) - row)

    def _mapped(
        self, name: str, matrix: Expr, corner: tuple[Expr, Expr], shape: tuple[Expr, Expr]
    ) -> Expr:
        """The address by which this block of an operand is read."""
        for operand in self.spec.mapped:
            if operand.name == name:
                return operand.block(self.b, self.target, self.batch, corner, shape)
        return matrix

    def _left_block(
        self, left: Expr, tiles: tuple[Expr, Expr], rows: tuple[Expr, Expr], k: Expr, depth: Expr
    ) -> tuple[Expr, Expr]:
        """The task's rows in this chunk, and their stride."""
        b, size, rank = self.b, self.b.integer, self.spec.batch_rank
        row_stride = size(f"left_stride{rank}")
        if self.spec.packs_left is None:
            return b.let(left + rows[0] * row_stride + k * self.gemm.left.bytes), row_stride
        source = self.spec.packs_left.at(left, row_stride, size(f"left_stride{rank + 1}"))
        packed, stride = b.let(SCRATCH + size("packed_left")), size("packed_row")

        def pack(first: Expr, stop: Expr, into: Expr) -> None:
            self.pack_left(
                b, self.gemm, source.starting_at(b, first, k), stop - first, depth, into, stride
            )

        if self.gemm.interleaves_rows:
            with b.range(tiles[1], start=tiles[0], never_empty=True) as tile:
                first = self._first_row(tile)
                pack(first, self._first_row(tile + 1), b.let(packed + (first - rows[0]) * stride))
        else:
            pack(*rows, packed)
        return packed, stride

    def _right_block(self, right: Expr, k: Expr, depth: Expr, column: Expr, width: Expr) -> Expr:
        b, size, gemm = self.b, self.b.integer, self.gemm
        if stored := self.spec.decodes_right:
            packed = b.let(SCRATCH + size("packed_right"))
            step, stride = stored.bytes_of(gemm.panel_columns * gemm.factor), size("stored_stride")
            source = right + quotient(column, gemm.panel_columns) * stride
            source = b.let(source + quotient(k, gemm.factor) * step)
            decode_panels(
                b, gemm, stored, source, stride, depth, width, packed, self.strips.panel_stride()
            )
            return packed
        if self.spec.packs_right is None:
            offset = quotient(column, gemm.panel_columns) * self.strips.panel_stride()
            if self.spec.right_in_place:
                return b.let(right + offset + k // gemm.factor * self.strips.right_step())
            return b.let(right + offset + gemm.panel_bytes(k // gemm.factor))
        block = self._source(right, self.spec.packs_right).starting_at(b, k, column)
        packed = b.let(SCRATCH + size("packed_right"))
        self.pack_right(b, gemm, block, depth, width, packed, self.strips.panel_stride())
        return packed

    def _source(self, right: Expr, layout: MatrixLayout) -> Matrix:
        size, rank = self.b.integer, self.spec.batch_rank
        return layout.at(right, size(f"right_stride{rank}"), size(f"right_stride{rank + 1}"))

    def _following(
        self, k: Expr, is_last: Expr, column: Expr, columns: tuple[Expr, Expr]
    ) -> tuple[Expr, Expr]:
        """The corner of the block that comes next, in this task or the following one."""
        if not self.spec.prefetchers:
            return k, column
        size = self.b.integer
        at_the_edge = column + size("block_columns") >= columns[1]
        # Unless its rows are major, the following task has the same columns.
        moves_on = is_last & (ops.ne(size("rows_are_major"), 0) | ops.eq(size("minor_blocks"), 1))
        next_column = ops.select(moves_on, columns[1], columns[0])
        next_column = ops.select(at_the_edge, next_column, column + size("block_columns"))
        next_column = ops.select(next_column < size("columns"), next_column, 0)
        next_k = ops.select(at_the_edge, ops.select(is_last, 0, k + size("chunk")), k)
        return self.b.let(next_k), self.b.let(next_column)

    def _next_block(self, right: Expr, corner: tuple[Expr, Expr], strip: Expr) -> NextBlock | None:
        spec = self.spec
        if not spec.prefetchers:
            return None
        b, gemm, stride = self.b, self.gemm, self.b.integer("panel_stride")
        if spec.decodes_right:
            gemm, stride = replace(gemm, weights=spec.decodes_right), b.integer("stored_stride")
        operand = self._source(right, spec.packs_right) if spec.packs_right else right
        return NextBlock(b, gemm, operand, stride, *corner, b.let(strip), spec.prefetchers)
