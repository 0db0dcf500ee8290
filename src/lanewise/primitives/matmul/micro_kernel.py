"""Chooses the form of the micro-kernel for a product. Every form gives the same bits."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir.types import I16, U8, stored_type
from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.brgemm.crossed_pairs import CrossedPairs
from lanewise.kernels.brgemm.small_weights import SmallWeights
from lanewise.primitives.matmul.product import Product
from lanewise.primitives.matmul.small_weights import is_small
from lanewise.targets.target import Target

ROWS_TO_WIDEN = 48  # with fewer, widening in registers for each tile costs less than a copy
# With less than these, measuring an excess apart from the tiles costs more than it saves.
_ROWS_TO_MEASURE = 24
_SIDE_TO_CROSS = 32


def gemm_for_weights(product: Product, target: Target) -> Gemm:
    """What constant weights are packed for. It does not depend on the rows, so one copy serves."""
    left = stored_type(product.left.dtype)
    gemm = Gemm.of(left, stored_type(product.right.dtype), target)
    if target.sums_byte_pairs and gemm.left is I16 and left is U8 and is_small(product.right):
        return SmallWeights.instead_of(gemm)
    return gemm


def choose_gemm(product: Product, target: Target) -> Gemm:
    plain = Gemm.of(stored_type(product.left.dtype), stored_type(product.right.dtype), target)
    if plain.flips_left and product.rows >= _ROWS_TO_MEASURE:
        return replace(plain, leaves_excess=True)
    usual = gemm_for_weights(product, target)
    rows = 2 * ROWS_TO_WIDEN if isinstance(usual, SmallWeights) else ROWS_TO_WIDEN
    is_large = product.rows >= rows and min(product.columns, product.depth) >= _SIDE_TO_CROSS
    crosses = target.multiplies_slowly and plain.left is I16 and is_large
    return CrossedPairs.instead_of(plain) if crosses else usual
