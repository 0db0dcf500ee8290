"""Chooses a product's micro-kernel. Unless `precision` permits others, all give the same bits."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir.types import I16, stored_type
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for, small_int8_gemm
from lanewise.kernels.gemm.crossed_pairs import CrossedPairs
from lanewise.kernels.gemm.formats import SMALL_INT8
from lanewise.kernels.gemm.pack import MatrixLayout, Order
from lanewise.kernels.gemm.weights import fits
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.problem import Settings

ROWS_TO_WIDEN = 48  # with fewer, widening in registers for each tile costs less than a copy
# With less than these, computing compensation terms apart from the tiles costs more than it saves.
_ROWS_TO_MEASURE = 24
_SIDE_TO_CROSS = 32
# An estimate, untimed: at this width the copy takes about 6% of the time, and saves 8 to 15%.
_COLUMNS_TO_INTERLEAVE = 192


def choose_gemm(product: Product, settings: Settings) -> Gemm:
    left, target = stored_type(product.left.dtype), settings.target
    gemm = gemm_for(left, stored_type(product.right.dtype), target)
    if settings.precision != "highest":
        from lanewise.kernels.matmul.rounding import rounding_gemm  # few programs need it

        if rounding := rounding_gemm(product, gemm, settings):
            return rounding
    if gemm.flips_left and product.rows >= _ROWS_TO_MEASURE:
        return replace(gemm, caller_compensates=True)
    if gemm.ROWS_AT_ONCE == 2:
        is_reused = product.columns >= _COLUMNS_TO_INTERLEAVE and product.rows >= _ROWS_TO_MEASURE
        return replace(
            gemm, interleaves_rows=is_reused and MatrixLayout.of(product.left).order is Order.ROWS
        )
    if gemm.left is not I16:
        return gemm
    sums_pairs = target.sums_byte_pairs and left is SMALL_INT8.activations
    if sums_pairs and fits(product.right, SMALL_INT8):
        # It beats crossing on a core with two busy threads.
        return small_int8_gemm(gemm)
    is_large = (
        product.rows >= ROWS_TO_WIDEN and min(product.columns, product.depth) >= _SIDE_TO_CROSS
    )
    return CrossedPairs.instead_of(gemm) if target.multiplies_slowly and is_large else gemm


def precision_notes(product: Product, settings: Settings, gemm: Gemm | None = None) -> list[str]:
    """For `explain`: which precision runs, where a lower one is permitted."""
    if settings.precision == "highest":
        return []
    from lanewise.kernels.matmul.rounding import notes_on

    return notes_on(product, gemm)
