"""Smooth activations that are built on the exponential."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.exponential import (
    LN2,
    LOG2_E,
    exp,
    exp2_near_zero,
    exp_near_zero,
    expm1,
    less_ln2_times,
    less_rounded_ln2_times,
    nearest_steps,
)
from lanewise.kernels.math.floats import format_of, is_single, polynomial
from lanewise.kernels.math.logarithm import log1p_of_finite
from lanewise.targets.target import Target

GELU_LINEAR = 2 * math.sqrt(2 / math.pi)  # gelu_tanh(x) is x sigmoid(LINEAR x + CUBIC x**3)
GELU_CUBIC = GELU_LINEAR * 0.044715


def _saturation(x: Expr) -> float:
    """From here on 1 + exp(-x) rounds to 1."""
    return (format_of(x).mantissa_bits + 4) * LN2


@function(cost=17, typing=Typing.FLOAT)
def sigmoid(x: Expr, target: Target) -> Expr:
    """2**n / (2**n + exp(-r)), with both sides enlarged so that 2**n never is denormal."""
    form = format_of(x)
    enlargement = form.mantissa_bits + 4
    x = ops.clamp(x, -(form.bias + form.mantissa_bits + 1) * LN2, _saturation(x))
    steps = nearest_steps(x, LOG2_E, offset=enlargement)
    r, one = less_ln2_times(x, steps.whole), 2.0**enlargement
    series = (1.0, *coefficients.EXPM1[x.type.bits])  # the shorter EXP would reach 3.5 ULP
    mirrored = [c * one * (-1) ** k for k, c in enumerate(series, start=1)]
    return steps.power / polynomial(r, (steps.power + one, *mirrored))


@function(cost=19, typing=Typing.FLOAT)
def silu(x: Expr, alpha: Expr, target: Target) -> Expr:
    if alpha.value != 1:
        gate = sigmoid(ops.select(ops.eq(alpha, 0), 0, x * alpha), target)
        return ops.select(ops.eq(gate, 0), 0, x * gate)
    # At this limit 2**n is infinite.
    x = ops.maximum(-(format_of(x).bias + 1) * LN2, x)
    negated = -ops.minimum(_saturation(x), x)
    steps = nearest_steps(negated, LOG2_E)
    r = less_rounded_ln2_times(negated, steps.whole, target)
    return x / ops.muladd(exp_near_zero(r), steps.power, 1)


@function(cost=19, typing=Typing.FLOAT)
def gelu_tanh(x: Expr, target: Target) -> Expr:
    # At the lower limit 2**n is infinite, and at the upper the divisor rounds to 1.
    low, high = (-10.06, 5.25) if is_single(x) else (-21.16, 7.5)
    x = ops.maximum(low, x)
    inner = ops.minimum(high, x)
    slope = ops.muladd(inner * inner, -GELU_CUBIC * LOG2_E, -GELU_LINEAR * LOG2_E)
    steps = nearest_steps(inner, slope)
    f = ops.muladd(inner, slope, -steps.whole)
    return x / ops.muladd(exp2_near_zero(f), steps.power, 1)


@function(cost=19, typing=Typing.FLOAT)
def mish(x: Expr, target: Target) -> Expr:
    """x (e + 1/2) / (e**2 + e + 1/2), for e = exp(-x)."""
    x = ops.maximum(-(format_of(x).bias / 2 + 2) * LN2, x)  # there e**2 is infinite
    negated = -ops.minimum(_saturation(x), x)
    steps = nearest_steps(negated, LOG2_E)
    r = less_rounded_ln2_times(negated, steps.whole, target)
    if target.has_fma:
        e = exp_near_zero(r) * steps.power
    else:  # a longer series makes up for the products' roundings
        e = polynomial(r, (1.0, 1.0, *coefficients.EXPM1[x.type.bits])) * steps.power
    numerator = e + 0.5
    return x * numerator / ops.muladd(e, e, numerator)


@function(cost=20, typing=Typing.FLOAT)
def elu(x: Expr, alpha: Expr, target: Target) -> Expr:
    negative = expm1(x, target)
    return ops.select(x > 0, x, negative if alpha.value == 1 else alpha * negative)


@function(cost=38, typing=Typing.FLOAT)
def softplus(x: Expr, beta: Expr, target: Target) -> Expr:
    if beta.value == 1:
        return ops.maximum(0, x) + log1p_of_finite(exp(-abs(x), target))
    product = x * beta  # may overflow where the result does not
    return ops.select(product < 0, 0, x) + log1p_of_finite(exp(-abs(product), target)) / beta
