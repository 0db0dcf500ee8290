"""Decides whether a product rounds its operands, where `precision` permits that."""

from __future__ import annotations

from dataclasses import replace

from lanewise.base.sizes import least
from lanewise.ir.types import BF16, F64, I8, Type, stored_type
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.pack import is_row_major
from lanewise.kernels.gemm.precision import described, product_time, rounding_gemms
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.problem import NOT_ROUNDED, Settings
from lanewise.targets.target import Target

# Fitted to an AMD Zen 5, with AVX-512 and with AVX2. The unit is one lane of an f32 multiply-add.
_SCALING = 8  # a sum
_ROUNDING = 16  # an element of the left operand
_FINDING_SCALE = 400  # of a row
_ROUNDING_ACROSS, _ROUNDING_ALONG = 20, 8  # a plain weight, beyond what packing it costs
_TASK_ROWS = 128  # each task rounds plain weights anew
_LEAST_DEPTH = 32  # with less, storing the result takes the time
_LEAST_WEIGHTS = 8192  # with fewer, a single row waits longer for its scale than it gains
_MARGIN = 0.97
_STEPS = 256  # work is an integer, so that it may be a run-time size


def rounding_gemm(product: Product, exact: Gemm, settings: Settings) -> Gemm | None:
    """The fastest micro-kernel that is permitted, if it beats the `exact` one.

    With constant weights it does not depend on the rows, so that a row's bits do not. Plain
    weights are rounded by each call, which only enough rows repay.
    """
    if not _is_roundable(product):
        return None
    target = settings.target
    exact_time = product_time(exact, target) if exact.left is BF16 else 1
    for gemm in rounding_gemms(settings.precision, target):
        widens = gemm.left.bits > stored_type(product.right.dtype).bits  # slower for few rows
        if not widens and _pays(product, gemm, exact_time, target):
            if isinstance(gemm, ScaledGemm) and product.depth <= gemm.SCALE_BLOCK:
                return replace(gemm, has_one_block=True)
            return gemm
    return None


def notes_on(product: Product, gemm: Gemm | None) -> list[str]:
    if not _is_roundable(product):
        return []
    if gemm and (gemm.SCALE_BLOCK or (gemm.left is BF16 and _types(product) != [BF16, BF16])):
        return [described(gemm)]
    return [NOT_ROUNDED]


def _types(product: Product) -> list[Type]:
    return [stored_type(view.dtype) for view in (product.left, product.right)]


def _is_roundable(product: Product) -> bool:
    left, right = _types(product)
    return left.is_float and (right.is_float or right is I8) and F64 not in (left, right)


def _pays(product: Product, gemm: Gemm, exact_time: float, target: Target) -> bool:
    """Times are those of f32 multiply-adds, for one row of the result."""
    depth, columns = product.depth, product.columns
    if depth < _LEAST_DEPTH or depth * columns < _LEAST_WEIGHTS:
        return False
    gain = _MARGIN * exact_time - product_time(gemm, target)
    cost = _SCALING * columns + _ROUNDING * depth + _FINDING_SCALE
    saved = depth * columns * round(gain * _STEPS) // _STEPS - cost
    if product.right.is_constant or saved <= 0:
        return saved > 0
    saved *= least(product.rows, _TASK_ROWS)
    if is_row_major(product.right):
        return saved > _ROUNDING_ACROSS * depth * columns
    return saved > (_ROUNDING_ALONG * depth + _FINDING_SCALE) * columns
