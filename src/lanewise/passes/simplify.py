"""Rewrites that keep every bit of a result and make it cheaper on any target."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary, broadcast, const
from lanewise.ir.meaning import bits_of_lanes, compute
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, F32, F64, I32, Kind
from lanewise.passes.bounds import bounds, fits
from lanewise.passes.exact import peeled
from lanewise.rewrite.pattern import (
    FLOATS,
    INTEGERS,
    Bindings,
    Pattern,
    any_,
    boolean,
    cast,
    constant,
    f32,
    integer,
    node,
    real,
    saturating_cast,
)
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_LEAVES = {Op.VAR, Op.CONST, Op.VECTOR, Op.TABLE}
_FOLDED = set(Op) - _LEAVES - {Op.OFFSET, Op.INSTRUCTION, Op.MULADD}  # MULADD depends on the target
_HOISTED = (
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.NEG, Op.ABS, Op.MIN, Op.MAX, Op.MULADD, Op.SQRT),
    *(Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.CAST),
)
_COMPARISONS = (Op.EQ, Op.NE, Op.LT, Op.LE)
_WHOLE = (*INTEGERS, BOOL)


class _AllOperands(Pattern):
    """A node of one of `ops`, each of whose operands is of one of the `kinds`."""

    __slots__ = ("kinds",)

    def __init__(self, ops: tuple[Op, ...], kinds: tuple[Op, ...]) -> None:
        super().__init__(ops)
        self.kinds = kinds

    def match(self, node: Expr, bindings: Bindings) -> bool:
        kinds = self.kinds
        return node.args[-1].op in kinds and all(arg.op in kinds for arg in node.args)


def _fold(root: Expr, target: Target) -> Expr:
    bits = bits_of_lanes(compute(root, [compute(arg, ()) for arg in root.args]))
    if len(set(bits)) == 1:
        return Expr(Op.CONST, root.type, (), bits[0])
    return Expr(Op.VECTOR, root.type, (), tuple(bits))


def _hoist(root: Expr, target: Target) -> Expr | None:
    """What is the same in every lane is computed once."""
    for type in (root.type, root.args[0].type):
        if type.is_half or type.kind is Kind.BOOL:  # cheaper in vectors than in scalars
            return None
    scalars = tuple(
        arg.args[0] if arg.args else Expr(Op.CONST, arg.type.element, (), arg.attr)
        for arg in root.args
    )
    return broadcast(Expr(root.op, root.type.element, scalars), root.type.lanes)


def _only_value(root: Expr, target: Target) -> Expr | None:
    low, high = bounds(root)
    return const(root.type, low) if low == high else None


def _identity(root: Expr, target: Target, x: Expr, c: Expr) -> Expr | None:
    all_ones = (1 << root.type.bits) - 1
    if root.op is Op.AND:
        # A mask of low bits changes nothing that is already below it.
        is_low_mask = c.attr & (c.attr + 1) == 0
        if c.attr == all_ones or (is_low_mask and 0 <= bounds(x)[0] <= bounds(x)[1] <= c.attr):
            return x
        return c if c.attr == 0 else None
    if root.op is Op.OR and c.attr == all_ones:
        return c
    if root.op in (Op.OR, Op.XOR):
        return x if c.attr == 0 else None
    return binary(root.op, x, c)  # which knows the identities of arithmetic and of shifts


def _decided_comparison(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if root.op is Op.LT:
        always, never = a_high < b_low, a_low >= b_high
    elif root.op is Op.LE:
        always, never = a_high <= b_low, a_low > b_high
    else:
        apart = a_high < b_low or b_high < a_low
        always, never = apart and root.op is Op.NE, apart and root.op is Op.EQ
    return const(root.type, always) if always or never else None


def _decided_extreme(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
    for lesser, greater in ((a, b), (b, a)):
        if bounds(lesser)[1] <= bounds(greater)[0]:
            return lesser if root.op is Op.MIN else greater
    return None


def _decided_select(root: Expr, target: Target, test: Expr, a: Expr, b: Expr) -> Expr | None:
    if test.op is Op.CONST:
        return a if test.attr else b
    return a if a is b else None


def _select_as_extreme(root: Expr, target: Target, test: Expr, a: Expr, b: Expr) -> Expr | None:
    if test.op in (Op.LT, Op.LE) and test.args in ((a, b), (b, a)):
        return ops.minimum(a, b) if test.args[0] is a else ops.maximum(a, b)
    return None


def _cast_of_cast(root: Expr, target: Target, x: Expr) -> Expr | None:
    middle = root.args[0]
    if root.type.bits <= middle.type.bits or peeled(middle) is not middle:
        return ops.cast(x, root.type.element)
    return None


def _bitcast_as_cast(root: Expr, target: Target, x: Expr) -> Expr | None:
    """Bounds are known through a cast."""
    return ops.cast(x, root.type) if x.type.bits == root.type.bits else None


def _float_from_i32(root: Expr, target: Target, x: Expr) -> Expr | None:
    """i32 is the one integer type that every vector unit converts."""
    if x.type.element is I32 or not fits(x, I32):
        return None
    return ops.cast(ops.cast(x, I32), root.type.element)


def _saturate_before_widening(root: Expr, target: Target, x: Expr) -> Expr:
    return ops.saturating_cast(peeled(x), root.type.element)


def _power_of_two_divisor(root: Expr, target: Target, x: Expr, c: Expr) -> Expr | None:
    divisor: int = c.value
    if divisor < 1 or divisor & divisor - 1 or bounds(x)[0] < 0:
        return None
    return x >> divisor.bit_length() - 1 if root.op is Op.DIV else x & divisor - 1


def _operand(root: Expr, target: Target, x: Expr) -> Expr:
    return x


_IDENTITIES = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SHL, Op.SHR, Op.AND, Op.OR, Op.XOR)
_BOUNDED = (Op.MUL, Op.DIV, Op.REM, Op.MIN, Op.MAX, Op.SHR, Op.AND, Op.SATURATING_CAST)
_SELECT = node(Op.SELECT, any_.test, any_.a, any_.b)

RULES = [
    Rule("fold", _AllOperands(tuple(_FOLDED), (Op.CONST, Op.VECTOR)), _fold, scalars=True),
    Rule("hoist", _AllOperands(_HOISTED, (Op.CONST, Op.BROADCAST)), _hoist),
    Rule("only_value", node(_BOUNDED, of=INTEGERS), _only_value),
    Rule("identity", node(_IDENTITIES, any_.x, constant.c, of=_WHOLE), _identity),
    Rule("decided_comparison", node(_COMPARISONS, integer.a, integer.b), _decided_comparison),
    Rule("decided_extreme", node((Op.MIN, Op.MAX), any_.a, any_.b, of=INTEGERS), _decided_extreme),
    Rule("decided_select", _SELECT, _decided_select, scalars=True),
    Rule(
        "select_as_extreme",
        node(Op.SELECT, any_.test, any_.a, any_.b, of=INTEGERS),
        _select_as_extreme,
    ),
    Rule(
        "abs_of_nonnegative",
        node(Op.ABS, any_.x, of=INTEGERS),
        lambda root, target, x: x if bounds(x)[0] >= 0 else None,
    ),
    Rule("double_negation", node(Op.NEG, node(Op.NEG, any_.x)), _operand),
    Rule(
        "bitcast_of_bitcast",
        node(Op.BITCAST, node(Op.BITCAST, any_.x)),
        lambda root, target, x: ops.bitcast(x, root.type.element),
    ),
    Rule("bitcast_as_cast", node(Op.BITCAST, integer.x, of=INTEGERS), _bitcast_as_cast),
    Rule(
        "mask_through_integer",
        node(Op.NE, cast(boolean.x, INTEGERS), 0),
        _operand,
    ),
    Rule("cast_of_cast", cast(cast(integer.x, INTEGERS), INTEGERS), _cast_of_cast),
    Rule("float_from_i32", cast(integer.x, FLOATS), _float_from_i32),
    Rule("float_round_trip", cast(cast(f32.x, F64), F32), _operand),
    Rule("saturate_before_widening", saturating_cast(integer.x), _saturate_before_widening),
    Rule(
        "saturation_rounds",
        saturating_cast(node(Op.ROUND, real.x)),
        lambda root, target, x: ops.saturating_cast(x, root.type.element),
    ),
    Rule(
        "power_of_two_divisor",
        node((Op.DIV, Op.REM), any_.x, constant.c, of=INTEGERS),
        _power_of_two_divisor,
    ),
]
