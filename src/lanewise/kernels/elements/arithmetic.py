"""Arithmetic that takes a few instructions, with NumPy's meaning for bools, integers and floats."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I32, Kind
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math import floats
from lanewise.targets.target import Target


def _is_bool(x: Expr) -> bool:
    return x.type.kind is Kind.BOOL


@function(cost=0)
@function(cost=0, name="conjugate")
def positive(x: Expr, target: Target) -> Expr:
    return x


@function(cost=1)
def negative(x: Expr, target: Target) -> Expr:
    return const(x.type, -x.value) if floats.is_number(x) else -x


@function(cost=1)
@function(cost=1, name="fabs")
def absolute(x: Expr, target: Target) -> Expr:
    return abs(x) if x.type.is_float or x.type.is_signed else x


@function(cost=1)
def add(a: Expr, b: Expr, target: Target) -> Expr:
    return a | b if _is_bool(a) else a + b


@function(cost=1)
def subtract(a: Expr, b: Expr, target: Target) -> Expr:
    return a - b


@function(cost=1)
def multiply(a: Expr, b: Expr, target: Target) -> Expr:
    return a & b if _is_bool(a) else a * b


@function(cost=1)
def square(x: Expr, target: Target) -> Expr:
    return multiply(x, x, target)


@function(cost=5)
def divide(a: Expr, b: Expr, target: Target) -> Expr:
    if floats.is_number(b):
        fraction, exponent = math.frexp(b.value)
        if abs(fraction) == 0.5 and abs(exponent) < floats.format_of(b).bias - 1:
            return a * (1 / float(b.value))  # exact for a power of two
    return a / b


@function(cost=5)
def reciprocal(x: Expr, target: Target) -> Expr:
    if x.type.is_float:
        return 1 / x
    return ops.select(ops.eq(absolute(x, target), 1), x, 0)


@function(cost=6)
def sqrt(x: Expr, target: Target) -> Expr:
    return ops.unary(Op.SQRT, x)


@function(cost=5)
def sign(x: Expr, target: Target) -> Expr:
    if x.type.is_float:
        return ops.select(x < 0, -1, ops.select(x > 0, 1, abs(x)))
    return ops.clamp(x, -1, 1) if x.type.is_signed else ops.minimum(x, 1)


def _whole(op: Op, x: Expr) -> Expr:
    return ops.unary(op, x) if x.type.is_float else x


@function(cost=1)
def floor(x: Expr, target: Target) -> Expr:
    return _whole(Op.FLOOR, x)


@function(cost=1)
def ceil(x: Expr, target: Target) -> Expr:
    return _whole(Op.CEIL, x)


@function(cost=1)
def trunc(x: Expr, target: Target) -> Expr:
    return _whole(Op.TRUNC, x)


@function(cost=1)
@function(cost=1, typing=Typing.COMMON, name="round")
def rint(x: Expr, target: Target) -> Expr:
    return _whole(Op.ROUND, x)


@function(cost=1)
@function(cost=1, name="deg2rad")
def radians(x: Expr, target: Target) -> Expr:
    return x * (math.pi / 180)


@function(cost=1)
@function(cost=1, name="rad2deg")
def degrees(x: Expr, target: Target) -> Expr:
    return x * (180 / math.pi)


@function(cost=3)
def copysign(a: Expr, b: Expr, target: Target) -> Expr:
    return floats.copy_sign(a, b)


def _extreme(op: Op, a: Expr, b: Expr, nan_wins: bool) -> Expr:
    """The IR's MIN and MAX give their second operand when either is NaN."""
    if _is_bool(a):
        return a & b if op is Op.MIN else a | b
    if not a.type.is_float:
        return Expr(op, a.type, (b, a) if a.op is Op.CONST else (a, b))
    if floats.is_number(b):
        a, b = b, a
    if floats.is_number(a):
        return Expr(op, a.type, (a, b) if nan_wins else (b, a))
    return ops.select(ops.ne(a, a) if nan_wins else ops.ne(b, b), a, Expr(op, a.type, (a, b)))


@function(cost=2)
def minimum(a: Expr, b: Expr, target: Target) -> Expr:
    return _extreme(Op.MIN, a, b, nan_wins=True)


@function(cost=2)
def maximum(a: Expr, b: Expr, target: Target) -> Expr:
    return _extreme(Op.MAX, a, b, nan_wins=True)


@function(cost=3)
def fmin(a: Expr, b: Expr, target: Target) -> Expr:
    return _extreme(Op.MIN, a, b, nan_wins=False)


@function(cost=3)
def fmax(a: Expr, b: Expr, target: Target) -> Expr:
    return _extreme(Op.MAX, a, b, nan_wins=False)


@function(cost=2, typing=Typing.COMMON)
def clip(x: Expr, low: Expr, high: Expr, target: Target) -> Expr:
    return minimum(maximum(x, low, target), high, target)


@function(cost=6)
def heaviside(x: Expr, at_zero: Expr, target: Target) -> Expr:
    return ops.select(x < 0, 0, ops.select(x > 0, 1, ops.select(ops.eq(x, 0), at_zero, x)))


@function(cost=12)
def nextafter(x: Expr, towards: Expr, target: Target) -> Expr:
    """The bits of the result. `evaluate` passes 16-bit floats as they are stored."""
    signed = x.type.with_kind(Kind.INT)
    bits, goal = ops.bitcast(x, signed), ops.bitcast(towards, signed)
    if x.type.is_half:
        x, towards = (ops.cast(each, F32) for each in (x, towards))
    stepped = ops.select((x < towards) ^ (x < 0), bits + 1, bits - 1)
    stepped = ops.select(ops.eq(x, 0), (goal & signed.lowest) | 1, stepped)
    stepped = ops.select(ops.eq(x, towards) | ops.ne(towards, towards), goal, stepped)
    return ops.select(ops.ne(x, x), bits, stepped)


@function(cost=20)
def ldexp(x: Expr, exponent: Expr, target: Target) -> Expr:
    """Up to two exact scalings, then the only one that may round."""
    form = floats.format_of(x)
    limit = 2 * form.bias + form.mantissa_bits + 2
    left = ops.cast(ops.cast(ops.clamp(exponent, -limit, limit), I32), form.integer)
    # A step down stops short of the denormals unless the result is to be zero.
    lowest_step = form.mantissa_bits + 2 - form.bias
    for _ in range(2):
        step = ops.select(left < 1 - form.bias, const(left.type, lowest_step), 0)
        step = ops.select(left > form.bias, form.bias, step)
        x, left = x * floats.power_of_two(step + form.bias), left - step
    return x * floats.power_of_two(ops.clamp(left, 1 - form.bias, form.bias) + form.bias)
