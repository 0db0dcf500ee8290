"""Constructors for the expressions that have no Python operator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.ir.expr import Expr, Value, binary, broadcast, compare, to_bits, unify
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I64, PTR, Kind, Type


def eq(a: Value, b: Value) -> Expr:
    return compare(Op.EQ, a, b)


def ne(a: Value, b: Value) -> Expr:
    return compare(Op.NE, a, b)


def minimum(a: Value, b: Value) -> Expr:
    """`a if a < b else b`: put the operand whose NaN must survive second."""
    return binary(Op.MIN, a, b)


def maximum(a: Value, b: Value) -> Expr:
    """`a if a > b else b`: put the operand whose NaN must survive second."""
    return binary(Op.MAX, a, b)


def clamp(x: Value, low: Value, high: Value) -> Expr:
    """`x` within its limits. A NaN in `x` survives."""
    return minimum(high, maximum(low, x))


def muladd(a: Value, b: Value, c: Value) -> Expr:
    x, y, z = unify(a, b, c)
    return Expr(Op.MULADD, x.type, (x, y, z)) if x.type.is_float else x * y + z


def select(condition: Expr, if_true: Value, if_false: Value) -> Expr:
    a, b = unify(if_true, if_false)
    lanes = max(condition.type.lanes, a.type.lanes)
    operands = tuple(broadcast(operand, lanes) for operand in (condition, a, b))
    return Expr(Op.SELECT, operands[1].type, operands)


def cast(x: Expr, element: Type) -> Expr:
    """Convert each lane. A 16-bit float converts to and from f32 only."""
    type = element.with_lanes(x.type.lanes)
    if type is x.type:
        return x
    return ne(x, 0) if type.kind is Kind.BOOL else Expr(Op.CAST, type, (x,))


def widen(x: Expr) -> Expr:
    """The same values in lanes of twice the width."""
    return cast(x, x.type.with_bits(2 * x.type.bits))


def saturating_cast(x: Expr, element: Type) -> Expr:
    type = element.with_lanes(x.type.lanes)
    return x if type is x.type else Expr(Op.SATURATING_CAST, type, (x,))


def bitcast(x: Expr, element: Type) -> Expr:
    """The same bits as lanes of `element`."""
    type = element.with_lanes(x.type.bits * x.type.lanes // element.bits)
    return x if type is x.type else Expr(Op.BITCAST, type, (x,))


def unary(op: Op, x: Expr) -> Expr:
    """SQRT, FLOOR, CEIL, TRUNC, ROUND, BYTESWAP or POPCOUNT."""
    return Expr(op, x.type, (x,))


def ldexp(x: Expr, exponent: Value) -> Expr:
    return binary(Op.LDEXP, x, exponent)


def absd(a: Value, b: Value) -> Expr:
    x, y = unify(a, b)
    return Expr(Op.ABSD, x.type if x.type.is_float else x.type.with_kind(Kind.UINT), (x, y))


def vector(element: Type, numbers: Iterable[int | float]) -> Expr:
    bits = tuple(to_bits(element, number) for number in numbers)
    if len(set(bits)) == 1:
        return Expr(Op.CONST, element.with_lanes(len(bits)), (), bits[0])
    return Expr(Op.VECTOR, element.with_lanes(len(bits)), (), bits)


def ramp(type: Type) -> Expr:
    """0, 1, 2..."""
    return vector(type.element, range(type.lanes))


def table(data: bytes) -> Expr:
    return Expr(Op.TABLE, PTR, (), data)


def lookup(element: Type, entries: Sequence[int | float], position: Expr) -> Expr:
    bits = tuple(to_bits(element, entry) for entry in entries)
    return Expr(Op.LOOKUP, element.with_lanes(position.type.lanes), (position,), bits)


def permute(entries: Expr, position: Expr) -> Expr:
    return Expr(Op.PERMUTE, position.type, (entries, position))


def compress(x: Expr, mask: Expr) -> Expr:
    return Expr(Op.COMPRESS, x.type, (x, mask))


def mask_bits(mask: Expr) -> Expr:
    """An i64 whose bit `i` is lane `i`. The lanes are a power of two, and at most 32."""
    return cast(bitcast(mask, Type(Kind.UINT, mask.type.lanes)), I64)


def shuffle(sources: Sequence[Expr], indices: Iterable[int]) -> Expr:
    picks = tuple(indices)
    if picks == tuple(range(sources[0].type.lanes)):
        return sources[0]
    return Expr(Op.SHUFFLE, sources[0].type.with_lanes(len(picks)), tuple(sources), picks)


def concat(parts: Sequence[Expr]) -> Expr:
    return shuffle(parts, range(len(parts) * parts[0].type.lanes))


def lanes_of(x: Expr, start: int, count: int = 1, step: int = 1) -> Expr:
    return shuffle([x], range(start, start + count * step, step))


def interleave(parts: Sequence[Expr]) -> Expr:
    lanes = parts[0].type.lanes
    return shuffle(parts, (p * lanes + lane for lane in range(lanes) for p in range(len(parts))))


def reduce(op: Op, x: Expr, factor: int | None = None) -> Expr:
    """REDUCE_ADD, REDUCE_MIN or REDUCE_MAX over each `factor` neighbours, by default all."""
    lanes = 1 if factor is None else x.type.lanes // factor
    return x if lanes == x.type.lanes else Expr(op, x.type.with_lanes(lanes), (x,))


def dot(accumulator: Expr, a: Expr, b: Expr) -> Expr:
    """Add to each lane of `accumulator` its share of the widened products of `a` and `b`."""
    wide = accumulator.type.element
    factor = a.type.lanes // accumulator.type.lanes
    if factor == 1:
        return muladd(cast(a, wide), cast(b, wide), accumulator)
    return accumulator + reduce(Op.REDUCE_ADD, cast(a, wide) * cast(b, wide), factor)
