"""Arithmetic that keeps its rounding errors, for steps that need twice the precision."""

from __future__ import annotations

import math
from functools import cache

from lanewise.ir import ops
from lanewise.ir.expr import Expr, Value, unify
from lanewise.kernels.math.floats import as_float, bits_of, format_of
from lanewise.targets.target import Target

Ratio = tuple[int, int]


def split_constant(like: Expr, ratio: Ratio, parts: int = 2, spare_bits: int = 0) -> list[float]:
    """Floats of `like`'s type whose sum is the ratio.

    The product of any but the last with an integer of `spare_bits` bits is exact.
    """
    precision = format_of(like).mantissa_bits + 1
    return _split(ratio, (*[precision - spare_bits] * (parts - 1), precision))


@cache
def _split(ratio: Ratio, precisions: tuple[int, ...]) -> list[float]:
    numerator, denominator = ratio
    parts = []
    for precision in precisions:
        fraction, exponent = math.frexp(numerator / denominator)
        parts.append(math.ldexp(round(math.ldexp(fraction, precision)), exponent - precision))
        top, bottom = parts[-1].as_integer_ratio()
        numerator, denominator = numerator * bottom - top * denominator, denominator * bottom
    return parts


def ordered_sum(larger: Value, smaller: Value) -> tuple[Expr, Expr]:
    """The rounded sum and its error. `larger` is zero or has the larger exponent."""
    a, b = unify(larger, smaller)
    total = a + b
    return total, (a - total) + b


def halves(x: Expr) -> tuple[Expr, Expr]:
    """The upper half of the digits, and the rest."""
    upper = as_float(bits_of(x) & -(1 << format_of(x).mantissa_bits // 2 + 1))
    return upper, x - upper


def product(left: Value, right: Value, target: Target) -> tuple[Expr, Expr]:
    """The rounded product and its error."""
    a, b = unify(left, right)
    rounded = a * b
    if target.has_fma:
        return rounded, ops.muladd(a, b, -rounded)
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    error = ((a_high * b_high - rounded) + a_high * b_low) + a_low * b_high
    return rounded, error + a_low * b_low


def residual(total: Value, a: Expr, b: Expr, target: Target) -> Expr:
    """`total - a * b` with the product unrounded, where the two nearly cancel."""
    minuend, _ = unify(total, a)
    if target.has_fma:
        return ops.muladd(-a, b, minuend)
    rounded, error = product(a, b, target)
    return (minuend - rounded) - error
