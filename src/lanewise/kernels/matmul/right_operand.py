"""Chooses how the right operand of a tiled product reaches the micro-kernel."""

from __future__ import annotations

from enum import Enum

from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.pack import MatrixLayout, Order, is_row_major
from lanewise.kernels.matmul.micro_kernel import ROWS_TO_WIDEN
from lanewise.kernels.matmul.product import Product
from lanewise.targets.target import Target


class Right(Enum):
    CONSTANT = "constant weights, packed once"
    WIDENED = "constant weights, packed once and widened block by block"
    PACKED = "packed block by block"
    IN_PLACE = "read in place"
    STREAMED = "streamed in place"
    STREAMED_PACKED = "streamed, and packed a few rows at a time"

    @property
    def is_packed(self) -> bool:
        return self in (Right.PACKED, Right.STREAMED_PACKED)

    @property
    def is_copied(self) -> bool:
        return self.is_packed or self is Right.WIDENED

    @property
    def is_streamed(self) -> bool:
        """Read along its rows, a few at a time, because it is large and used by few tiles."""
        return self in (Right.STREAMED, Right.STREAMED_PACKED)


def choose_right(product: Product, gemm: Gemm, target: Target) -> Right:
    right = product.right
    if right.is_constant:
        is_encoded = gemm.weights != gemm.weights.decoded
        return Right.WIDENED if is_encoded and product.rows >= ROWS_TO_WIDEN else Right.CONSTANT
    if gemm.SCALE_BLOCK:
        return Right.PACKED
    layout, is_ragged = MatrixLayout.stepped(right), product.columns % gemm.lanes > 0
    span = product.depth * abs(right.strides[-2])
    few_tiles = 2 if span <= target.l2_bytes else 4  # packing from further away costs more
    has_few_rows = product.rows <= few_tiles * gemm.most_rows(gemm.vectors)
    masks = target.has_masks(gemm.weights.element.bits) and (
        has_few_rows or not target.masks_slowly
    )
    is_readable = gemm.factor == 1 and layout.order is Order.ROWS and (masks or not is_ragged)
    is_small = span <= target.l1_bytes // 2
    if not is_small and not (has_few_rows and is_row_major(right)):
        return Right.PACKED
    if is_small or product.columns <= 2 * gemm.panel_columns:
        return Right.IN_PLACE if is_readable else Right.PACKED
    is_stepped = gemm.factor == 1 and layout.step and not is_ragged
    return Right.STREAMED if is_readable or is_stepped else Right.STREAMED_PACKED
