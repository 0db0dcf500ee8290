"""Floor division and remainders. An integer divided by zero gives 0, as in NumPy, and no trap."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.functions import function
from lanewise.kernels.math.floats import as_unsigned, copy_sign
from lanewise.kernels.math.remainders import float_fmod
from lanewise.targets.target import Target


@function(cost=30)
def floor_divide(a: Expr, b: Expr, target: Target) -> Expr:
    if a.type.is_float:
        return _float_floor_divide(a, b, target)
    if _is_positive_literal(b):
        return _floor_by_literal(a, b.value)
    quotient = _truncated(a, b)
    if a.type.is_signed:
        quotient = ops.select(_falls_short(a - quotient * b, b), quotient - 1, quotient)
    return ops.select(ops.eq(b, 0), 0, quotient)


@function(cost=30)
def remainder(a: Expr, b: Expr, target: Target) -> Expr:
    """It has the sign of `b`."""
    if a.type.is_integer and _is_positive_literal(b):
        if _is_power_of_two(b.value):
            return a & (int(b.value) - 1)
        return a - _floor_by_literal(a, b.value) * b
    left = fmod(a, b, target)
    if a.type.is_float or a.type.is_signed:
        left = ops.select(_falls_short(left, b), left + b, left)
    return copy_sign(left, b) if a.type.is_float else left


@function(cost=25)
def fmod(a: Expr, b: Expr, target: Target) -> Expr:
    """It has the sign of `a`."""
    if a.type.is_float:
        return float_fmod(a, b, target)
    if _is_positive_literal(b):
        return a - a // b * b
    return ops.select(ops.eq(b, 0), 0, a - _truncated(a, b) * b)


def _is_positive_literal(x: Expr) -> bool:
    return x.op is Op.CONST and x.value > 0


def _is_power_of_two(number: int) -> bool:
    return number & number - 1 == 0


def _falls_short(left: Expr, b: Expr) -> Expr:
    """Whether the division that left this remainder rounded up."""
    return ops.ne(left, 0) & ((left < 0) ^ (b < 0))


def _floor_by_literal(a: Expr, divisor: int) -> Expr:
    if _is_power_of_two(divisor):
        return a >> divisor.bit_length() - 1
    if not a.type.is_signed:
        return a // divisor
    sign = a >> a.type.bits - 1  # for a negative a, a // d is ~(~a // d)
    return ops.cast(ops.cast(a ^ sign, as_unsigned(a).type) // divisor, a.type) ^ sign


def _truncated(a: Expr, b: Expr) -> Expr:
    """The quotient rounded towards zero. Where `b` is 0 it is `a`."""
    awkward = ops.eq(b, 0) | ops.eq(b, -1) if a.type.is_signed else ops.eq(b, 0)
    divisor = ops.select(awkward, const(b.type, 1), b)
    quotient = a // divisor
    return ops.select(ops.eq(b, -1), -a, quotient) if a.type.is_signed else quotient


def _float_floor_divide(a: Expr, b: Expr, target: Target) -> Expr:
    """The quotient that goes with `remainder`, which floor(a / b) is not always."""
    left = float_fmod(a, b, target)
    near = (a - left) / b
    near = ops.select(_falls_short(left, b), near - 1, near)
    below = ops.unary(Op.FLOOR, near)
    whole = ops.select(near - below > 0.5, below + 1, below)
    return ops.select(ops.eq(b, 0), a / b, copy_sign(whole, a / b))
