"""The exact remainder of two floats."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F64, I64, U64
from lanewise.kernels.math.exact import halves
from lanewise.kernels.math.floats import (
    as_unsigned,
    flip_sign,
    format_of,
    is_single,
    nan_where,
    power_of_two,
)
from lanewise.passes.rare import select_rarely
from lanewise.targets.target import Target


def float_fmod(x: Expr, y: Expr, target: Target) -> Expr:
    """C's fmod: it has the sign of `x`."""
    from lanewise.codegen.routines import out_of_line  # a warm start must not load the compiler

    a, b, form = abs(x), abs(y), format_of(x)
    quotient = ops.unary(Op.TRUNC, a / b)  # right, or one too many
    if target.has_fma:
        left = ops.muladd(-quotient, b, a)
        inexact = quotient >= 1 / form.epsilon
    else:
        upper, lower = halves(b)
        left = (a - quotient * upper) - quotient * lower
        inexact = (quotient >= 2 ** (form.mantissa_bits // 2 - 1)) | (a > form.largest / 2)
    defined = (a < math.inf) & (b > 0)
    left = select_rarely(
        defined & inexact,
        out_of_line(_fmod_by_integers, a, b, target=target),
        ops.select(left < 0, left + b, left),
    )
    return nan_where(~defined, flip_sign(ops.select(a < b, a, left), x))


def _fmod_by_integers(a: Expr, b: Expr, target: Target) -> Expr:
    """With a = m 2**d and b = n in units of b's last place: m (2**d mod n) mod n, by squaring."""
    (numerator, high), (modulus, low) = _integer_and_exponent(a), _integer_and_exponent(b)
    modulus, distance = ops.maximum(modulus, 1), ops.maximum(high, low) - low
    multiply = _narrow_product if is_single(a) else _wide_product
    squarings = 2 if is_single(a) else 5  # what is left of the distance is below 64
    power = (const(distance.type, 1) << (distance >> squarings)) % modulus
    for bit in reversed(range(squarings)):
        power = (multiply(power, power, modulus) << ((distance >> bit) & 1)) % modulus
    units = ops.cast(multiply(numerator % modulus, power, modulus) % modulus, I64)
    form = format_of(a)
    return ops.cast(units, a.type) * form.epsilon * power_of_two(ops.cast(low, form.integer))


def _integer_and_exponent(a: Expr) -> tuple[Expr, Expr]:
    width, bits = format_of(a).mantissa_bits, ops.cast(as_unsigned(a), U64)
    exponent = ops.maximum(bits >> width, 1)
    return bits - (exponent - 1 << width), exponent


def _narrow_product(a: Expr, b: Expr, modulus: Expr) -> Expr:
    return a * b


def _wide_product(a: Expr, b: Expr, modulus: Expr) -> Expr:
    """A number below 2**58 that is congruent to a * b, which itself would not fit."""
    left, right, divisor = (ops.cast(ops.cast(each, I64), F64) for each in (a, b, modulus))
    quotient = ops.cast(ops.cast(left * right / divisor, I64), U64)  # out by less than 4
    return a * b - (quotient - 4) * modulus
