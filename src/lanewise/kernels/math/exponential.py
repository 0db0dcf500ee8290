"""Exponentials. Each splits its argument as n ln(2) + r, and multiplies exp(r) by 2**n."""

from __future__ import annotations

import math

from lanewise.base.frozen import NamedTuple
from lanewise.ir import ops
from lanewise.ir.expr import Expr, Value
from lanewise.kernels.functions import function
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.exact import split_constant
from lanewise.kernels.math.floats import (
    as_float,
    bits_of,
    format_of,
    is_single,
    polynomial,
    power_of_two,
)
from lanewise.targets.target import Target

LN2, LOG2_E = math.log(2), 1 / math.log(2)


class Steps(NamedTuple):
    """A whole number n."""

    whole: Expr  # as a float
    shifted: Expr  # a float whose lowest bits hold n, plus the format's bias, plus an offset

    @property
    def power(self) -> Expr:
        """2**(n + offset), which must be normal; it is 0 or infinity just outside that range."""
        return power_of_two(self.shifted)


def nearest_steps(a: Expr, b: Value, offset: int = 0) -> Steps:
    """The whole number nearest to a * b."""
    form = format_of(a)
    shifter = form.shifter + form.bias + offset
    shifted = ops.muladd(a, b, shifter)
    return Steps(shifted - shifter, shifted)


def ln2_parts(like: Expr) -> list[float]:
    """ln(2) as two floats. The first times any binary exponent is exact."""
    return split_constant(like, coefficients.LN2, spare_bits=8 if is_single(like) else 11)


def less_ln2_times(x: Expr, n: Expr, unit: float = 1) -> Expr:
    """x - n ln(2) unit, where `unit` is a power of two."""
    for part in ln2_parts(x):
        x = ops.muladd(n, -part * unit, x)
    return x


def less_rounded_ln2_times(x: Expr, n: Expr, target: Target, unit: float = 1) -> Expr:
    """The same in fewer steps, for a function that is flat, or nearly 0, wherever n is large."""
    return ops.muladd(n, -LN2 * unit, x) if target.has_fma else less_ln2_times(x, n, unit)


def exp_near_zero(r: Expr) -> Expr:
    return polynomial(r, (1.0, *coefficients.EXP[r.type.bits]))


def exp2_near_zero(f: Expr) -> Expr:
    return polynomial(f, (1.0, *coefficients.EXP2[f.type.bits]))


def wide_steps(a: Expr, b: Value) -> Steps:
    """Steps for `scaled`."""
    return nearest_steps(a, b, offset=format_of(a).bias)


def scaled(x: Expr, steps: Steps, target: Target) -> Expr:
    """x * 2**n, right through the denormals and into overflow."""
    if target.has_ldexp:
        return ops.ldexp(x, steps.whole)
    # The bits hold n plus twice the bias, so half of them is the exponent of 2**floor(n / 2).
    width, bits = format_of(x).mantissa_bits, bits_of(steps.shifted)
    half = (bits << width - 1) & -(1 << width)
    return x * as_float(half) * as_float((bits << width) - half)


def exponent_range(x: Expr) -> tuple[int, int]:
    """Powers of two that round to 0 and to infinity."""
    form = format_of(x)
    return -form.bias - form.mantissa_bits - 1, form.bias + 2


@function(cost=17)
def exp(x: Expr, target: Target) -> Expr:
    low, high = exponent_range(x)
    x = ops.clamp(x, low * LN2, high * LN2)
    steps = wide_steps(x, LOG2_E)
    return scaled(exp_near_zero(less_ln2_times(x, steps.whole)), steps, target)


def exp_of_nonpositive(x: Expr, target: Target) -> Expr:
    """exp(x) for x <= 0 or NaN, as in a softmax. It is 0 where exp(x) is almost denormal."""
    x = ops.maximum(-format_of(x).bias * LN2, x)
    steps = nearest_steps(x, LOG2_E)
    return exp_near_zero(less_ln2_times(x, steps.whole)) * steps.power


@function(cost=15)
def exp2(x: Expr, target: Target) -> Expr:
    x = ops.clamp(x, *exponent_range(x))
    steps = wide_steps(x, 1)
    return scaled(exp2_near_zero(x - steps.whole), steps, target)


def quarter_expm1(x: Expr) -> Expr:
    """(exp(x) - 1) / 4, which stays finite a little longer. Tiny arguments lose digits."""
    form = format_of(x)
    x = ops.clamp(x, -(form.mantissa_bits + 3) * LN2, (form.bias + 2.25) * LN2)
    steps = nearest_steps(x, LOG2_E, offset=-2)
    r = less_ln2_times(x, steps.whole)
    near_zero = ops.muladd(r * r, polynomial(r, coefficients.EXPM1[x.type.bits]), r)
    return ops.muladd(steps.power, near_zero, steps.power - 0.25)


def unless_tiny(x: Expr, result: Expr) -> Expr:
    """`result`, or `x` itself where a function that starts as x + O(x**2) rounds to it."""
    return ops.select(abs(x) < format_of(x).epsilon / 4, x, result)


@function(cost=20)
def expm1(x: Expr, target: Target) -> Expr:
    return unless_tiny(x, quarter_expm1(x) * 4)
