"""Computes with integers no wider than their values need: each halving doubles the lanes.

NumPy code widens freely, to int64 by default. Widening casts move towards the result, and
wrapping casts towards the inputs.
"""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, Kind, Type
from lanewise.passes.bounds import bounds, contains, unwrapped_bounds
from lanewise.passes.exact import narrowed, peeled
from lanewise.rewrite.pattern import INTEGERS, cast, node
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_NO_BYTE_FORM = (Op.MUL, Op.SHL, Op.SHR, Op.DIV, Op.REM)  # few vector units have these for bytes
_NARROWED = (
    *_NO_BYTE_FORM,
    *(Op.ADD, Op.SUB, Op.NEG, Op.ABS, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.SELECT),
    *(Op.ABSD, Op.ROUNDING_AVERAGE, Op.EQ, Op.NE, Op.LT, Op.LE),
)
# The low bits of these depend only on the low bits of their operands.
_WRAPPING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.SELECT, Op.SHL)


def _least_bits(op: Op) -> int:
    return 16 if op in _NO_BYTE_FORM else 8


def _in_element(root: Expr, element: Type) -> Expr | None:
    """`root` computed in `element`, if all of its operands are at hand there and it cannot wrap."""
    type = element.with_lanes(root.type.lanes)
    result = type.with_kind(Kind.UINT) if root.op is Op.ABSD else type
    if not root.type.is_integer:
        result = root.type
    elif (ideal := unwrapped_bounds(root)) is None or not contains(result, ideal):
        return None
    if root.op in (Op.SHL, Op.SHR) and not _shifts_within(root, type):
        is_sign = root.op is Op.SHR and type.is_signed and bounds(root.args[1])[0] >= type.bits
        source = narrowed(root.args[0], element) if is_sign else None
        return None if source is None else source >> type.bits - 1
    if root.op is Op.REM and type.is_signed and bounds(root.args[0])[0] == type.lowest:
        return None  # the quotient might overflow
    operands = []
    for arg in root.args:
        if (operand := narrowed(arg, element) if arg.type.is_integer else arg) is None:
            return None
        operands.append(operand)
    return Expr(root.op, result, tuple(operands))


def _narrow(root: Expr, target: Target) -> Expr | None:
    wide = root.args[-1].type
    if not wide.is_integer or all(arg.op is not Op.CAST for arg in root.args):
        return None
    for bits in (8, 16, 32):
        if _least_bits(root.op) <= bits < wide.bits:
            for kind in (Kind.UINT, Kind.INT):
                if (result := _in_element(root, Type(kind, bits))) is not None:
                    return ops.cast(result, root.type.element)
    return None


def _wrap_early(root: Expr, target: Target, wide: Expr) -> Expr | None:
    type = root.type.with_bits(max(root.type.bits, _least_bits(wide.op)))
    if type.bits >= wide.type.bits or (wide.op is Op.SHL and not _shifts_within(wide, type)):
        return None
    integers = [arg for arg in wide.args if arg.type.is_integer]
    costly = [
        arg
        for arg in integers
        if arg.op not in (Op.CONST, Op.BROADCAST) and peeled(arg).type.bits > type.bits
    ]
    # At 64 bits the operation itself is dear enough to pay for one more cast.
    if len(costly) > 1 and wide.type.bits < 64:
        return None
    operands = tuple(ops.cast(arg, type) if arg.type.is_integer else arg for arg in wide.args)
    return ops.cast(Expr(wide.op, type, operands), root.type)


def _shifts_within(shift: Expr, type: Type) -> bool:
    low, high = bounds(shift.args[1])
    return low >= 0 and high < type.bits


RULES = [
    Rule("narrow", node(_NARROWED, of=(*INTEGERS, BOOL)), _narrow),
    Rule("wrap_early", cast(node(_WRAPPING, of=INTEGERS, name="wide"), INTEGERS), _wrap_early),
]
