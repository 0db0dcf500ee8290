"""Decides whether a product rounds its operands, where `precision` permits that."""

from __future__ import annotations

from lanewise.ir.types import BF16, F64, Type, stored_type
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.precision import described, rounding_gemms
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.problem import Settings

LEAST = [48, 48, 48]


def rounding_gemm(product: Product, exact: Gemm, settings: Settings) -> Gemm | None:
    """The fastest micro-kernel that is permitted, if it beats the `exact` one.

    With constant weights it does not depend on the rows, so that a row's bits do not.
    """
    if not _is_roundable(product):
        return None
    for gemm in rounding_gemms(settings.precision, settings.target):
        if exact.left is BF16 and gemm.left.bits == 16:
            break
        if _pays(product, gemm):
            return gemm
    return None


def notes_on(product: Product, gemm: Gemm | None) -> list[str]:
    if not _is_roundable(product):
        return []
    if gemm and (gemm.SCALE_BLOCK or (gemm.left is BF16 and _types(product) != [BF16, BF16])):
        return [described(gemm)]
    return ['precision "highest": no lower one is faster here']


def _types(product: Product) -> list[Type]:
    return [stored_type(view.dtype) for view in (product.left, product.right)]


def _is_roundable(product: Product) -> bool:
    return all(type.is_float and type is not F64 for type in _types(product))


def _pays(product: Product, gemm: Gemm) -> bool:
    if product.columns < LEAST[2] or product.depth < LEAST[1]:
        return False
    return product.right.is_constant or product.rows >= LEAST[0]
