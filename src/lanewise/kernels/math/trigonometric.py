"""sin, cos and tan. Each splits the size of its argument as n pi / 2 + r."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.types import I32, U64
from lanewise.kernels.functions import function
from lanewise.kernels.math import coefficients, exact
from lanewise.kernels.math.exponential import nearest_steps
from lanewise.kernels.math.floats import (
    as_float,
    as_unsigned,
    bits_of,
    flip_sign,
    format_of,
    is_single,
    polynomial,
)
from lanewise.passes.rare import select_rarely
from lanewise.targets.target import Target

_HALF_PI = coefficients.PI[0], 2 * coefficients.PI[1]
_LIMB = 24  # bits: a limb is exact as an f32, and a few products of two add up within a u64
_LIMB_MASK = (1 << _LIMB) - 1
_LEADING_ZERO_LIMBS = 2


@function(cost=25)
def sin(x: Expr, target: Target) -> Expr:
    return flip_sign(_periodic(x, _sine, _huge_sine, target), x)


@function(cost=25)
def cos(x: Expr, target: Target) -> Expr:
    return _periodic(x, _cosine, _huge_cosine, target)


@function(cost=30)
def tan(x: Expr, target: Target) -> Expr:
    return flip_sign(_periodic(x, _tangent, _huge_tangent, target), x)


def _near_zero(r: Expr) -> tuple[Expr, Expr]:
    z = r * r
    sine = ops.muladd(r * z, polynomial(z, coefficients.SIN[r.type.bits]), r)
    return sine, polynomial(z, (1.0, *coefficients.COS[r.type.bits]))


def _is_odd(quadrant: Expr) -> Expr:
    return quadrant << quadrant.type.bits - 1 < 0


def _sine(r: Expr, quadrant: Expr) -> Expr:
    sine, cosine = _near_zero(r)
    second_half = as_float(quadrant << quadrant.type.bits - 2)
    return flip_sign(ops.select(_is_odd(quadrant), cosine, sine), second_half)


def _cosine(r: Expr, quadrant: Expr) -> Expr:
    return _sine(r, quadrant + 1)


def _tangent(r: Expr, quadrant: Expr) -> Expr:
    sine, cosine = _near_zero(r)
    odd = _is_odd(quadrant)
    return ops.select(odd, -cosine, sine) / ops.select(odd, sine, cosine)


def _huge_sine(a: Expr, target: Target) -> Expr:
    return _sine(*_reduce_huge(a, target))


def _huge_cosine(a: Expr, target: Target) -> Expr:
    return _cosine(*_reduce_huge(a, target))


def _huge_tangent(a: Expr, target: Target) -> Expr:
    return _tangent(*_reduce_huge(a, target))


def _periodic(
    x: Expr,
    finish: Callable[[Expr, Expr], Expr],
    if_huge: Callable[[Expr, Target], Expr],
    target: Target,
) -> Expr:
    """`finish(r, n)`, of which n is right in its two lowest bits."""
    from lanewise.codegen.routines import out_of_line  # a warm start must not load the compiler

    a = abs(x)
    if target.has_fma:
        limit_bits = 21 if is_single(x) else 40
        parts = exact.split_constant(x, _HALF_PI, parts=3)
    else:
        limit_bits = 10 if is_single(x) else 20
        parts = exact.split_constant(x, _HALF_PI, parts=4, spare_bits=limit_bits)
    steps = nearest_steps(a, _HALF_PI[1] / _HALF_PI[0], offset=-format_of(x).bias)
    r = a
    for part in parts:
        r = ops.muladd(steps.whole, -part, r)
    huge = out_of_line(if_huge, a, target=target)
    return select_rarely(a > 2.0**limit_bits, huge, finish(r, bits_of(steps.shifted)))


def _reduce_huge(a: Expr, target: Target) -> tuple[Expr, Expr]:
    """Payne and Hanek's reduction: multiply by just those digits of 2 / pi that matter."""
    limbs = _quarter_turns(a)
    # The first limb holds the quadrant in its top two bits. Round it, and keep the rest positive.
    rounds_up = (limbs[0] >> _LIMB - 3) & 1
    quadrant = ops.cast((limbs[0] >> _LIMB - 2) + rounds_up, format_of(a).integer)
    limbs = [(limb ^ -rounds_up) & _LIMB_MASK for limb in limbs]
    limbs[0] = limbs[0] & _LIMB_MASK >> 2

    terms = [
        ops.cast(ops.cast(limb, I32), a.type) * 2.0 ** (2 - _LIMB * place)
        for place, limb in enumerate(limbs, start=1)
    ]
    turns, turns_low = terms[0], const(a.type, 0)
    for term in terms[1:]:
        turns, error = exact.ordered_sum(turns, term)
        turns_low = turns_low + error
    half_pi, half_pi_low = exact.split_constant(a, _HALF_PI)
    r, r_low = exact.product(turns, half_pi, target)
    r = r + ops.muladd(turns, half_pi_low, ops.muladd(turns_low, half_pi, r_low))
    return ops.select(ops.ne(rounds_up, 0), -r, r) + (a - a), quadrant  # NaN for infinity


def _quarter_turns(a: Expr) -> list[Expr]:
    """a * 2 / pi modulo 4 in fixed point, as limbs in u64 lanes, the highest first."""
    form = format_of(a)
    bits = ops.cast(as_unsigned(a), U64)
    mantissa = (bits & (1 << form.mantissa_bits) - 1) | 1 << form.mantissa_bits
    first_digit = form.bias + form.mantissa_bits + 2 - _LEADING_ZERO_LIMBS * _LIMB
    position = ops.maximum(bits >> form.mantissa_bits, first_digit) - first_digit
    word = position // _LIMB
    shift = _LIMB - (position - word * _LIMB)

    count, pairs = (4, _limb_pairs(16)) if is_single(a) else (8, _limb_pairs(64))
    digits = [(ops.lookup(U64, pairs, word + i) >> shift) & _LIMB_MASK for i in range(count)]
    factors = [(mantissa >> at) & _LIMB_MASK for at in range(0, form.mantissa_bits + 1, _LIMB)]
    limbs, carry = [], const(bits.type, 0)
    for place in reversed(range(count)):
        for factor, digit in zip(factors, digits[place:], strict=False):
            carry = carry + factor * digit
        limbs.append(carry & _LIMB_MASK)
        carry = carry >> _LIMB
    return limbs[::-1]


def _limb_pairs(count: int) -> list[int]:
    """Each limb of 2 / pi, joined to the next."""
    width = _LIMB // 4
    digits = "0" * width * _LEADING_ZERO_LIMBS + coefficients.TWO_OVER_PI_DIGITS
    return [int(digits[i * width : (i + 2) * width], 16) for i in range(count)]
