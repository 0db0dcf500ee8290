"""The formats of f32 and f64, and operations on their bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.ir import ops
from lanewise.ir.expr import Expr, Value, const, from_bits, to_bits
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I32, I64, Kind, Type


class Format(NamedTuple):
    mantissa_bits: int  # those stored
    bias: int
    integer: Type  # the signed integer of the same width

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def largest(self) -> float:
        return math.ldexp(2 - self.epsilon, self.bias)

    @property
    def epsilon(self) -> float:
        return math.ldexp(1, -self.mantissa_bits)

    @property
    def shifter(self) -> float:
        """Adding this rounds a small float to an integer, which the sum's lowest bits then hold."""
        return math.ldexp(1.5, self.mantissa_bits)


_SINGLE, _DOUBLE = Format(23, 127, I32), Format(52, 1023, I64)


def is_single(x: Expr) -> bool:
    return x.type.element is F32


def format_of(x: Expr) -> Format:
    return _SINGLE if is_single(x) else _DOUBLE


def bits_of(x: Expr) -> Expr:
    """A float's bits, as a signed integer."""
    return ops.bitcast(x, x.type.with_kind(Kind.INT))


def as_float(bits: Expr) -> Expr:
    return ops.bitcast(bits, bits.type.with_kind(Kind.FLOAT))


def as_unsigned(x: Expr) -> Expr:
    return ops.bitcast(x, x.type.with_kind(Kind.UINT))


def rounded_like(x: Expr, number: float) -> float:
    """The number as a constant of `x`'s type holds it."""
    return from_bits(x.type, to_bits(x.type, number))


def is_number(x: Expr) -> bool:
    """Whether `x` is a literal other than NaN."""
    return x.op is Op.CONST and not math.isnan(x.value)


def sign_bit(x: Expr) -> Expr:
    return bits_of(x) & format_of(x).integer.lowest


def flip_sign(x: Expr, by: Expr) -> Expr:
    """`x`, negated where the sign bit of `by` is set."""
    return as_float(bits_of(x) ^ sign_bit(by))


def copy_sign(x: Expr, source: Expr) -> Expr:
    return as_float(bits_of(abs(x)) | sign_bit(source))


def nan_where(condition: Expr, x: Expr) -> Expr:
    """One OR with the mask, which is cheaper than a blend."""
    bits = bits_of(x)
    return as_float(bits | ops.select(condition, const(bits.type, -1), 0))


def power_of_two(biased: Expr) -> Expr:
    """The float whose exponent field is the lowest bits of `biased`."""
    bits = bits_of(biased)
    return as_float(bits << format_of(as_float(bits)).mantissa_bits)


def polynomial(x: Expr, coefficients: Sequence[Value]) -> Expr:
    """By Horner's rule. The constant term comes first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = ops.muladd(total, x, coefficient)
    return total if isinstance(total, Expr) else const(x.type, total)
