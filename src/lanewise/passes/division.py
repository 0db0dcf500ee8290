"""Division of vectors by a constant, as the high half of a product and a shift.

The method is Granlund and Montgomery's. Bounds on the dividend often allow its short form.
"""

from __future__ import annotations

from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary
from lanewise.ir.opcodes import Op
from lanewise.ir.types import U16, Kind
from lanewise.passes.bounds import bounds
from lanewise.rewrite.pattern import NARROW_INTEGERS, any_, constant, node
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target


def _unsigned_quotient(x: Expr, divisor: int, largest: int) -> Expr:
    """`x // divisor` for an unsigned `x` that is at most `largest`."""
    bits, places = x.type.bits, (divisor - 1).bit_length()
    if divisor == 1 << places:
        return x >> places
    for shift in range(places):
        scale = 1 << bits + shift
        multiplier = ceil_div(scale, divisor)
        if (multiplier * divisor - scale) * largest < scale:  # the excess never reaches a whole
            return binary(Op.MULTIPLY_HIGH, x, multiplier) >> shift
    # The multiplier needs one more bit than a lane has, so its top bit is added on its own.
    high = binary(Op.MULTIPLY_HIGH, x, (((1 << places) - divisor) << bits) // divisor + 1)
    return (high + ((x - high) >> 1)) >> places - 1


def _divide(root: Expr, target: Target, x: Expr, c: Expr) -> Expr | None:
    type, divisor = x.type, c.value
    if divisor == 0:
        return None
    low, high = bounds(x)
    unsigned = type.with_kind(Kind.UINT)
    size = ops.cast(x if low >= 0 else abs(x), unsigned)
    size = ops.cast(size, U16) if type.bits == 8 else size
    quotient = ops.cast(_unsigned_quotient(size, abs(divisor), max(-low, high)), type)
    if low < 0:
        sign = x >> type.bits - 1
        quotient = (quotient ^ sign) - sign
    return -quotient if divisor < 0 else quotient


def _remainder(root: Expr, target: Target, x: Expr, c: Expr) -> Expr:
    return x - x // c * c


_x, _c = any_.x, constant.c

RULES = [
    Rule("divide_by_constant", node(Op.DIV, _x, _c, of=NARROW_INTEGERS), _divide),
    Rule("remainder_by_constant", node(Op.REM, _x, _c, of=NARROW_INTEGERS), _remainder),
]
