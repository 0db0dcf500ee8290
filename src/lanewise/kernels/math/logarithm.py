"""Logarithms. Each splits its argument as 2**e (1 + f), with sqrt(1/2) <= 1 + f < sqrt(2)."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const, to_bits
from lanewise.ir.types import I32
from lanewise.kernels.functions import function
from lanewise.kernels.math import coefficients, exact
from lanewise.kernels.math.exponential import LN2, LOG2_E, exp, exp2, ln2_parts, unless_tiny
from lanewise.kernels.math.floats import (
    as_float,
    as_unsigned,
    bits_of,
    format_of,
    is_single,
    nan_where,
    polynomial,
)
from lanewise.targets.target import Target


def _magnified(x: Expr) -> Expr:
    """Denormals become normal, and -0 becomes 0."""
    return ops.muladd(x, 1 / format_of(x).epsilon, 0.0)


def _exponent_as_float(offset_bits: Expr, like: Expr) -> Expr:
    if is_single(like):
        return ops.cast(offset_bits >> format_of(like).mantissa_bits, like.type)
    upper = ops.cast(as_unsigned(offset_bits) >> 32, I32)  # few CPUs convert 64-bit lanes
    return ops.cast(upper >> format_of(like).mantissa_bits - 32, like.type)


def decompose(x: Expr) -> tuple[Expr, Expr]:
    """e and f, for a positive x. For 0 and infinity e is finite, and has the logarithm's sign."""
    form, root = format_of(x), to_bits(x.type, math.sqrt(0.5))
    width = form.mantissa_bits
    small = bits_of(_magnified(x)) - (width << width)
    offset = bits_of(ops.select(x < form.smallest_normal, as_float(small), x)) - root
    mantissa = as_float((offset & (1 << width) - 1) + root)
    return _exponent_as_float(offset, x), mantissa - 1


def _log1p_near_zero(f: Expr) -> Expr:
    s = f / (f + 2)
    z = s * s
    # 2 s equals f - s f, and so the division's rounding reaches only the smaller term.
    return ops.muladd(s, ops.muladd(z, polynomial(z, coefficients.LOG[f.type.bits]), -f), f)


def _logarithm(x: Expr, per_exponent: float, rest: Callable[[Expr, Expr], Expr]) -> Expr:
    exponent, f = decompose(x)
    is_zero_or_infinite = ops.eq(_magnified(x), x)
    factor = ops.select(is_zero_or_infinite, const(x.type, math.inf), per_exponent)
    return nan_where(~(x >= 0), ops.muladd(exponent, factor, rest(exponent, _log1p_near_zero(f))))


@function(cost=25)
def log(x: Expr, target: Target) -> Expr:
    return _logarithm(x, LN2, lambda _, natural: natural)


@function(cost=27)
def log2(x: Expr, target: Target) -> Expr:
    return _logarithm(x, 1, lambda _, natural: natural * LOG2_E)


@function(cost=27)
def log10(x: Expr, target: Target) -> Expr:
    ratio = coefficients.LN2[0], coefficients.LN10[0]
    high, low = exact.split_constant(x, ratio, spare_bits=11)
    return _logarithm(x, high, lambda e, natural: ops.muladd(natural, 1 / math.log(10), e * low))


def log1p_of_finite(x: Expr) -> Expr:
    """log(1 + x) for a finite x above -1."""
    form, root = format_of(x), to_bits(x.type, math.sqrt(0.5))
    offset = bits_of(x + 1) - root
    # f is x 2**-e + (2**-e - 1), which never sees the rounding of 1 + x. 4 * 2**-e is normal.
    scale = as_float(to_bits(x.type, 4) - (offset & -(1 << form.mantissa_bits)))
    f = ops.muladd(x * scale, 0.25, ops.muladd(scale, 0.25, -1))
    return ops.muladd(_exponent_as_float(offset, x), LN2, _log1p_near_zero(f))


@function(cost=28)
def log1p(x: Expr, target: Target) -> Expr:
    result = ops.select(ops.eq(x, math.inf), x, unless_tiny(x, log1p_of_finite(x)))
    return nan_where(x < -1, ops.select(ops.eq(x, -1), -math.inf, result))


def _gap(a: Expr, b: Expr) -> Expr:
    return ops.select(ops.eq(a, b), 0, -abs(a - b))  # equal infinities are no distance apart


@function(cost=45)
def logaddexp(a: Expr, b: Expr, target: Target) -> Expr:
    return ops.maximum(a, b) + log1p_of_finite(exp(_gap(a, b), target))


@function(cost=45)
def logaddexp2(a: Expr, b: Expr, target: Target) -> Expr:
    return ops.muladd(log1p_of_finite(exp2(_gap(a, b), target)), LOG2_E, ops.maximum(a, b))


def precise_log(x: Expr, target: Target) -> tuple[Expr, Expr]:
    """log(x) as a sum of two floats, with about ten more bits, for a positive finite x."""
    exponent, f = decompose(x)
    divisor, divisor_low = exact.ordered_sum(2, f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = ops.muladd(-s, divisor_low, exact.residual(f, s, divisor, target)) * inverse

    z, z_low = exact.product(s, s, target)
    cube, cube_low = exact.product(z, s, target)
    two_thirds, two_thirds_low = exact.split_constant(x, (2, 3))
    higher = polynomial(z, (two_thirds_low, *coefficients.LOG_PRECISE[x.type.bits]))
    series, series_low = exact.ordered_sum(two_thirds, higher)
    term, term_low = exact.product(cube, series, target)
    term_low = ops.muladd(cube, series_low, term_low)
    term_low = ops.muladd(ops.muladd(z_low, s, cube_low), series, term_low)
    term_low = ops.muladd(s_low, polynomial(z, (2, 2, 2)), term_low)  # the series' derivative

    ln2, ln2_low = ln2_parts(x)
    total, first_error = exact.ordered_sum(exponent * ln2, s + s)
    total, second_error = exact.ordered_sum(total, term)
    return total, ops.muladd(exponent, ln2_low, first_error + second_error + term_low)
