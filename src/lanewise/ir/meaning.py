"""What each node computes, in NumPy. Every rewrite and every instruction is tested against this.

A value is an array whose last axis holds the lanes; axes before it are independent trials.
Nothing here is written in terms of another node, so it shares no mistake with an expansion.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import Kind, Type

Array: TypeAlias = "np.ndarray[Any, Any]"


def lanes_from_bits(type: Type, bits: Sequence[int]) -> Array:
    return np.array(bits, f"u{type.element_bytes}").view(type.dtype)


def bits_of_lanes(lanes: Array) -> list[int]:
    return list(np.ascontiguousarray(lanes).view(f"u{lanes.itemsize}").ravel().tolist())


def _unbounded(x: Array) -> Array:
    """The integers in a type in which a sum or product of two cannot overflow."""
    return x.astype(np.int64 if x.itemsize < 4 else object)


def _saturated(x: Array, type: Type) -> Array:
    x = x.astype(object) if type.bits == 64 else x
    return np.asarray(np.clip(x, type.lowest, type.highest)).astype(type.dtype)


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _fused(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float32:
        # The product is exact in f64. Rounding the sum to odd keeps the second rounding right.
        product = a.astype(np.float64) * b
        total = product + c
        part = total - product
        lost = (product - (total - part)) + (c - part)
        moves = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
        odd = np.nextafter(total, np.copysign(np.inf, lost))
        return np.where(moves, odd, total).astype(np.float32)
    from fractions import Fraction

    def exactly(x: float, y: float, z: float) -> float:
        if not (np.isfinite(x) and np.isfinite(y)):
            return x * y + z
        if not np.isfinite(z):
            return z
        total = Fraction(x) * Fraction(y) + Fraction(z)
        try:
            return float(total) if total else x * y + z
        except OverflowError:
            return np.inf if total > 0 else -np.inf

    return np.asarray(np.frompyfunc(exactly, 3, 1)(a, b, c), np.float64)


def _ldexp(x: Array, exponent: Array) -> Array:
    return np.asarray(np.ldexp(x, np.clip(np.nan_to_num(exponent), -5000, 5000).astype(np.int32)))


def _saturating_cast(x: Array, type: Type) -> Array:
    if x.dtype.kind in "iu":
        return _saturated(x.astype(object) if x.itemsize == 8 else x.astype(np.int64), type)
    whole = np.clip(np.rint(np.nan_to_num(x.astype(np.float64))), -1e20, 1e20)
    return _saturated(np.frompyfunc(int, 1, 1)(whole) if type.bits == 64 else whole, type)


def _absd(a: Array, b: Array, type: Type) -> Array:
    difference = a - b if type.is_float else _unbounded(a) - _unbounded(b)
    return np.asarray(np.abs(difference)).astype(type.dtype)


_ELEMENTWISE: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.REM: np.fmod,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.MIN: lambda a, b: np.where(a < b, a, b),
    Op.MAX: lambda a, b: np.where(a > b, a, b),
    Op.SQRT: np.sqrt,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.BYTESWAP: lambda x: x.byteswap(),
    Op.POPCOUNT: lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")).astype(x.dtype),
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.SELECT: np.where,
    Op.OFFSET: np.add,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.ROUND: np.rint,
    Op.LDEXP: _ldexp,
}

# Functions of unbounded integers and the width, whose result is saturated.
_FIXED_POINT: dict[Op, Callable[[Any, Any, int], Any]] = {
    Op.SATURATING_ADD: lambda a, b, bits: a + b,
    Op.SATURATING_SUB: lambda a, b, bits: a - b,
    Op.ROUNDING_AVERAGE: lambda a, b, bits: (a + b + 1) // 2,
    Op.MULTIPLY_HIGH: lambda a, b, bits: a * b // 2**bits,
    Op.FRACTION_MULTIPLY: lambda a, b, bits: (2 * a * b + 2 ** (bits - 1)) // 2**bits,
}

_REDUCTIONS: dict[Op, np.ufunc] = {
    Op.REDUCE_ADD: np.add,
    Op.REDUCE_MIN: np.minimum,
    Op.REDUCE_MAX: np.maximum,
}


def compute(node: Expr, args: Sequence[Array], fused: bool = True) -> Array:
    """The lanes of `node`, given its operands'. `fused` says whether MULADD rounds once.

    VAR, TABLE and INSTRUCTION need an interpreter.
    """
    with np.errstate(all="ignore"):
        return np.asarray(_compute(node, args, fused))


def _compute(node: Expr, args: Sequence[Array], fused: bool) -> Any:
    op, type = node.op, node.type
    if op in _ELEMENTWISE:
        return _ELEMENTWISE[op](*args)
    if op in _FIXED_POINT:
        a, b = map(_unbounded, args)
        return _saturated(_FIXED_POINT[op](a, b, type.bits), type)
    if op in _REDUCTIONS:
        groups = args[0].reshape(*args[0].shape[:-1], type.lanes, -1)
        return _REDUCTIONS[op].reduce(groups, axis=-1, dtype=type.dtype)
    match op:
        case Op.CONST:
            return lanes_from_bits(type, [node.attr] * type.lanes)
        case Op.VECTOR:
            return lanes_from_bits(type, node.attr)
        case Op.MULADD:
            return _fused(*args) if fused else args[0] * args[1] + args[2]
        case Op.CAST:
            return args[0].astype(type.dtype)
        case Op.BITCAST:
            return _bitcast(args[0], type)
        case Op.BROADCAST:
            return np.repeat(args[0], type.lanes, axis=-1)
        case Op.SHUFFLE:
            return np.concatenate(np.broadcast_arrays(*args), axis=-1)[..., list(node.attr)]
        case Op.LOOKUP:
            positions = args[0].astype(np.int64) % len(node.attr)
            return lanes_from_bits(type, node.attr)[positions]
        case Op.PERMUTE:
            table, places = args[0], (args[1] & args[0].shape[-1] - 1).astype(np.int64)
            trials = np.broadcast_shapes(table.shape[:-1], places.shape[:-1])
            table, places = (np.broadcast_to(x, (*trials, x.shape[-1])) for x in (table, places))
            return np.take_along_axis(table, places, -1)
        case Op.COMPRESS:
            x, mask = np.broadcast_arrays(*args)
            order = np.argsort(~mask, axis=-1, kind="stable")
            return np.take_along_axis(np.where(mask, x, np.zeros_like(x)), order, -1)
        case Op.ABSD:
            return _absd(args[0], args[1], type)
        case Op.SATURATING_CAST:
            return _saturating_cast(args[0], type)
    raise ValueError(f"{op.name} has no meaning by itself")


def _bitcast(x: Array, type: Type) -> Array:
    if x.dtype == bool:  # a lane is one bit
        x = np.packbits(x, axis=-1, bitorder="little")
    x = np.ascontiguousarray(x)
    if type.kind is Kind.BOOL:
        return np.unpackbits(x.view(np.uint8), axis=-1, bitorder="little").astype(bool)
    return x.view(type.dtype)
