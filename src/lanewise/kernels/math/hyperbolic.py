"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.functions import function
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.exponential import (
    LN2,
    LOG2_E,
    less_rounded_ln2_times,
    nearest_steps,
    quarter_expm1,
    unless_tiny,
)
from lanewise.kernels.math.floats import flip_sign, format_of, nan_where, polynomial
from lanewise.kernels.math.logarithm import log1p_of_finite
from lanewise.targets.target import Target


@function(cost=18)
def tanh(x: Expr, target: Target) -> Expr:
    """The addition theorem, for x = n ln(2) / 2 + r: the tanh of the first is (s - 1) / (s + 1)."""
    limit = (format_of(x).mantissa_bits + 4) * LN2 / 2
    x = ops.clamp(x, -limit, limit)
    steps = nearest_steps(x, 2 * LOG2_E)
    r = less_rounded_ln2_times(x, steps.whole, target, unit=0.5)
    tanh_r = r * polynomial(r * r, (1.0, *coefficients.TANH[x.type.bits]))
    above, below = 1 + steps.power, 1 - steps.power  # subtracting `below` keeps the sign of -0
    return ops.muladd(above, tanh_r, -below) / ops.muladd(-below, tanh_r, above)


@function(cost=30)
def sinh(x: Expr, target: Target) -> Expr:
    quarter = quarter_expm1(abs(x))
    return unless_tiny(x, flip_sign(ops.muladd(quarter, 2, 0.5 * quarter / (quarter + 0.25)), x))


@function(cost=25)
def cosh(x: Expr, target: Target) -> Expr:
    quarter_exp = quarter_expm1(abs(x)) + 0.25
    return ops.maximum(1, ops.muladd(quarter_exp, 2, 0.125 / quarter_exp))


def _log1p_or_log_of_twice(excess: Expr, a: Expr) -> Expr:
    """log(1 + excess); but log(2 a) for a large a, from which `excess` may have overflowed."""
    large = a > 1 / format_of(a).epsilon
    doubling = ops.select(large, const(a.type, LN2), 0)
    result = log1p_of_finite(ops.select(large, a, excess)) + doubling
    return ops.select(ops.eq(a, math.inf), a, result)


@function(cost=50)
def arcsinh(x: Expr, target: Target) -> Expr:
    a = abs(x)
    excess = ops.muladd(a, a / (1 + ops.unary(Op.SQRT, ops.muladd(a, a, 1))), a)
    return flip_sign(_log1p_or_log_of_twice(excess, a), x)


@function(cost=45)
def arccosh(x: Expr, target: Target) -> Expr:
    above = x - 1
    excess = above + ops.unary(Op.SQRT, ops.muladd(above, above, above + above))
    return nan_where(x < 1, _log1p_or_log_of_twice(excess, x))


@function(cost=40)
def arctanh(x: Expr, target: Target) -> Expr:
    a = abs(x)
    twice = a + a
    size = 0.5 * log1p_of_finite(ops.muladd(twice, a / (1 - a), twice))
    return nan_where(a > 1, flip_sign(ops.select(ops.eq(a, 1), math.inf, size), x))
