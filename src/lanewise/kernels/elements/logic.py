"""Comparisons, tests, and operations on bits."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, compare, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, U8, Kind
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math.floats import as_unsigned, bits_of
from lanewise.targets.target import Target


def _compare(op: Op, a: Expr, b: Expr) -> Expr:
    if a.type.kind is Kind.BOOL:
        return {Op.EQ: ~(a ^ b), Op.NE: a ^ b, Op.LT: ~a & b, Op.LE: ~a | b}[op]
    if a.type is b.type:
        return compare(op, a, b)
    # NumPy compares int64 with uint64 exactly.
    negative = (a if a.type.is_signed else b) < 0
    as_bits = compare(op, as_unsigned(a), as_unsigned(b))
    holds_if_negative = op is Op.NE or (op is not Op.EQ and a.type.is_signed)
    return negative | as_bits if holds_if_negative else ~negative & as_bits


@function(cost=1)
def equal(a: Expr, b: Expr, target: Target) -> Expr:
    return _compare(Op.EQ, a, b)


@function(cost=1)
def not_equal(a: Expr, b: Expr, target: Target) -> Expr:
    return _compare(Op.NE, a, b)


@function(cost=1)
def less(a: Expr, b: Expr, target: Target) -> Expr:
    return _compare(Op.LT, a, b)


@function(cost=1)
def less_equal(a: Expr, b: Expr, target: Target) -> Expr:
    return _compare(Op.LE, a, b)


@function(cost=1)
def greater(a: Expr, b: Expr, target: Target) -> Expr:
    return _compare(Op.LT, b, a)


@function(cost=1)
def greater_equal(a: Expr, b: Expr, target: Target) -> Expr:
    return _compare(Op.LE, b, a)


def _always(x: Expr, truth: bool) -> Expr:
    return const(BOOL.with_lanes(x.type.lanes), truth)


@function(cost=1)
def isnan(x: Expr, target: Target) -> Expr:
    return ops.ne(x, x) if x.type.is_float else _always(x, False)


@function(cost=2)
def isinf(x: Expr, target: Target) -> Expr:
    return ops.eq(abs(x), math.inf) if x.type.is_float else _always(x, False)


@function(cost=2)
def isfinite(x: Expr, target: Target) -> Expr:
    return abs(x) < math.inf if x.type.is_float else _always(x, True)


@function(cost=1)
def signbit(x: Expr, target: Target) -> Expr:
    return bits_of(x) < 0


@function(cost=1, typing=Typing.OWN)
def where(condition: Expr, if_true: Expr, if_false: Expr, target: Target) -> Expr:
    return ops.select(ops.cast(condition, BOOL), if_true, if_false)


@function(cost=1)
def logical_not(x: Expr, target: Target) -> Expr:
    return ~ops.cast(x, BOOL)


@function(cost=1)
def logical_and(a: Expr, b: Expr, target: Target) -> Expr:
    return ops.cast(a, BOOL) & ops.cast(b, BOOL)


@function(cost=1)
def logical_or(a: Expr, b: Expr, target: Target) -> Expr:
    return ops.cast(a, BOOL) | ops.cast(b, BOOL)


@function(cost=1)
def logical_xor(a: Expr, b: Expr, target: Target) -> Expr:
    return ops.cast(a, BOOL) ^ ops.cast(b, BOOL)


@function(cost=1)
def invert(x: Expr, target: Target) -> Expr:
    return ~x


@function(cost=1)
def bitwise_and(a: Expr, b: Expr, target: Target) -> Expr:
    return a & b


@function(cost=1)
def bitwise_or(a: Expr, b: Expr, target: Target) -> Expr:
    return a | b


@function(cost=1)
def bitwise_xor(a: Expr, b: Expr, target: Target) -> Expr:
    return a ^ b


@function(cost=8)
def bitwise_count(x: Expr, target: Target) -> Expr:
    return ops.cast(ops.unary(Op.POPCOUNT, as_unsigned(abs(x) if x.type.is_signed else x)), U8)


# A negative amount counts as a huge one, and a huge one shifts every bit out.


@function(cost=2)
def left_shift(x: Expr, amount: Expr, target: Target) -> Expr:
    if amount.op is Op.CONST:
        return x << amount if amount.attr < x.type.bits else const(x.type, 0)
    return ops.select(as_unsigned(amount) < x.type.bits, x << amount, 0)


@function(cost=2)
def right_shift(x: Expr, amount: Expr, target: Target) -> Expr:
    width = x.type.bits
    if x.type.is_signed:
        if amount.op is Op.CONST:
            return x >> min(amount.attr, width - 1)
        return x >> ops.bitcast(ops.minimum(as_unsigned(amount), width - 1), x.type)
    if amount.op is Op.CONST:
        return x >> amount if amount.attr < width else const(x.type, 0)
    return ops.select(amount < width, x >> amount, 0)
