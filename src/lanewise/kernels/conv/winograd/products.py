"""The middle stage of Winograd convolution: a GEMM for each point of the transformed tile."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import SCRATCH
from lanewise.ir.types import I64
from lanewise.kernels.conv.winograd.weights import BLOCK_DEPTH, WeightTransform
from lanewise.kernels.gemm import Gemm, Lookahead

CHUNK_STEPS = 4 * BLOCK_DEPTH  # of weights that a task transforms at a time
_UNROLL = 2


class Buffer(NamedTuple):
    """In scratch, with a row for each tile and point."""

    start: Expr
    tile_stride: Expr
    point_stride: Expr

    @staticmethod
    def declare(b: Builder, name: str) -> Buffer:
        strides = b.integer(f"{name}_tile_stride"), b.integer(f"{name}_point_stride")
        return Buffer(SCRATCH + b.integer(f"{name}_at"), *strides)


class _Stretch(NamedTuple):
    """A range of the summed axis, for one point and panel."""

    pixels: Expr
    matrix: Expr
    products: Expr
    steps: Expr
    coming: Expr | None = None  # weights to prefetch
    resumes: Expr | None = None  # whether `products` has sums to go on from


class Multiplier:
    """Multiplies the transformed tiles in strips, whose heights differ by one at most.

    The table `matrices` has, for each point, the offset of its weights within a panel.
    """

    def __init__(self, b: Builder, gemm: Gemm, rows: int, points: int, tiles: Expr) -> None:
        self._b, self._gemm, self._rows, self._points = b, gemm, rows, points
        self._pixels, self._products = Buffer.declare(b, "pixels"), Buffer.declare(b, "products")
        self._strips = strips = b.let((tiles + (rows - 1)) // rows)
        self._low, self._taller = b.let(tiles // strips), b.let(tiles % strips)
        self._ahead_step = b.let((strips + (gemm.panel_step - 1)) // strips)

    def multiply_panels(self, group: Expr, first: Expr, panels: Expr) -> None:
        b, gemm = self._b, self._gemm
        weights = b.let(b.pointer("weights") + group * b.integer("weights_group_stride"))

        def matrix(panel: Expr, point: Expr) -> Expr:
            return b.let(weights + (panel * b.integer("panel_stride") + self._matrix_offset(point)))

        with (
            b.range(self._points, never_empty=True) as point,
            b.range(panels, never_empty=True) as panel,
        ):
            # Between them, the strips prefetch this panel's next matrix, or one of the next block.
            # Not past the end, since a prefetch of memory that is not mapped is very slow.
            is_last = ops.eq(point, self._points - 1)
            later = first + panel + ops.select(is_last, panels, 0)
            later = ops.minimum(later, b.integer("column_total") - 1)
            coming = matrix(later, ops.select(is_last, 0, point + 1))
            pixels = b.let(self._pixels.start + point * self._pixels.point_stride)
            column = panel * (gemm.panel_columns * gemm.sum_type.bytes)
            products = b.let(self._products.start + (point * self._products.point_stride + column))
            steps = b.integer("steps")
            self._multiply(_Stretch(pixels, matrix(first + panel, point), products, steps, coming))

    def transform_and_multiply(self, transform: WeightTransform, group: Expr, panel: Expr) -> None:
        """A chunk at a time, so that the transformed weights never leave the cache."""
        b, gemm = self._b, self._gemm
        weights, w = SCRATCH + b.integer("weights_at"), transform.w.at([group])
        with b.range(b.integer("steps"), step=CHUNK_STEPS, never_empty=True) as start:
            steps = b.let(ops.minimum(b.integer("steps") - start, CHUNK_STEPS))
            with b.range(steps, step=BLOCK_DEPTH, never_empty=True) as step:
                into = b.let(weights + step * gemm.panel_step)
                transform.write_block(w, panel, b.let(start + step), into)
            with b.range(self._points, never_empty=True) as point:
                offset = point * self._pixels.point_stride + start * gemm.left_step
                pixels = b.let(self._pixels.start + offset)
                matrix = b.let(weights + self._matrix_offset(point))
                products = b.let(self._products.start + point * self._products.point_stride)
                self._multiply(_Stretch(pixels, matrix, products, steps, resumes=start > 0))

    def _matrix_offset(self, point: Expr) -> Expr:
        return self._b.load(I64, self._b.pointer("matrices") + point * I64.bytes)

    def _multiply(self, stretch: _Stretch) -> None:
        b, rows, lines = self._b, self._rows, self._gemm.lines_ahead(_UNROLL)
        with b.range(self._strips, never_empty=True) as strip:
            tile = b.let(strip * self._low + ops.minimum(strip, self._taller))
            height, ahead = b.let(self._low + ops.cast(strip < self._taller, I64)), None
            if stretch.coming is not None:
                share = stretch.coming + strip * stretch.steps * self._ahead_step
                ahead = Lookahead(share, b.let(self._ahead_step * _UNROLL // lines), lines)
            b.branch(
                ops.eq(height, rows),
                partial(self._multiply_strip, stretch, tile, ahead, rows, None),
                partial(self._multiply_strip, stretch, tile, ahead, rows - 1, height),
            )

    def _multiply_strip(
        self, stretch: _Stretch, tile: Expr, ahead: Lookahead | None, rows: int, filled: Expr | None
    ) -> None:
        """Rows past the `filled` ones repeat the last."""
        b, gemm = self._b, self._gemm
        numbers = [row if filled is None else ops.minimum(filled - 1, row) for row in range(rows)]
        left = b.let(stretch.pixels + tile * self._pixels.tile_stride)
        products = b.let(stretch.products + tile * self._products.tile_stride)

        def row_at(row: int) -> Expr:
            at = products + self._products.tile_stride * numbers[row]
            if gemm.SCALE_BLOCK and filled is not None:  # a repeated row would be added twice
                at = ops.select(filled > row, at, SCRATCH + b.integer("floats_at"))
            return b.let(at)

        lefts = [left + self._pixels.tile_stride * number for number in numbers]
        product = lefts, gemm.panel_vectors(stretch.matrix, gemm.vectors), stretch.steps
        if stretch.resumes is None:
            gemm.multiply_into(b, row_at, *product, add=False, unroll=_UNROLL, lookahead=ahead)
            return
        sums = gemm.resume(b, gemm.zeros(b, rows, gemm.vectors), stretch.resumes, row_at)
        gemm.store(b, gemm.accumulate(b, sums, *product, unroll=_UNROLL, lookahead=ahead), row_at)
