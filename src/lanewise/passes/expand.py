"""The portable form of every node that no instruction took. It holds for scalars and vectors."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, F64, I32, Kind
from lanewise.passes import division, expand_floats, reductions
from lanewise.passes.bounds import bounds
from lanewise.rewrite.pattern import Build, Pattern, any_, integer, node, saturating_cast, unsigned
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target


def _absd(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    if a.type.is_float:
        return abs(a - b)
    return ops.cast(ops.maximum(a, b) - ops.minimum(a, b), root.type.element)


def _saturating_add(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    """Clamp `a` first, so that the sum cannot wrap."""
    type = a.type
    if not type.is_signed:
        return ops.minimum(a, ~b) + b
    return ops.clamp(a, type.lowest - ops.minimum(b, 0), type.highest - ops.maximum(b, 0)) + b


def _saturating_sub(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    type = a.type
    if not type.is_signed:
        return ops.maximum(a, b) - b
    return ops.clamp(a, type.lowest + ops.maximum(b, 0), type.highest + ops.minimum(b, 0)) - b


def clamp_and_cast(root: Expr, target: Target, x: Expr) -> Expr:
    type, (low, high) = root.type, bounds(x)
    if low < type.lowest:
        x = ops.maximum(x, type.lowest)
    if high > type.highest:
        x = ops.minimum(x, type.highest)
    return ops.cast(x, type.element)


def _rounding_average(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    return (a | b) - ((a ^ b) >> 1)


def _multiply_high(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    return ops.cast((ops.widen(a) * ops.widen(b)) >> a.type.bits, a.type.element)


def _fraction_multiply(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    product, places = ops.widen(a) * ops.widen(b), a.type.bits - 1
    return ops.saturating_cast((product + (1 << places - 1)) >> places, a.type)


def _lookup(root: Expr, target: Target, position: Expr) -> Expr:
    """Choose between the table's halves, until an instruction takes one or it is one entry."""
    entries, half = root.attr, len(root.attr) // 2
    if len(set(entries)) == 1:
        return Expr(Op.CONST, root.type, (), entries[0])
    low, high = (Expr(Op.LOOKUP, root.type, root.args, t) for t in (entries[:half], entries[half:]))
    return _from_halves(position, half, low, high)


def _permute(root: Expr, target: Target, table: Expr, position: Expr) -> Expr:
    """Choose between the halves of a table in registers, as `_lookup` does for a constant."""
    half = table.type.lanes // 2
    if not half:
        return broadcast(table, position.type.lanes)
    low, high = (ops.permute(ops.lanes_of(table, start, half), position) for start in (0, half))
    return _from_halves(position, half, low, high)


def _from_halves(position: Expr, half: int, low: Expr, high: Expr) -> Expr:
    """The bit that tells a table's halves apart is moved to the sign, which a blend reads."""
    signed = ops.cast(position, position.type.with_kind(Kind.INT))
    return ops.select(signed << (signed.type.bits - half.bit_length()) < 0, high, low)


def _compress(root: Expr, target: Target, x: Expr, mask: Expr) -> Expr:
    """From the last lane to the first, each that is selected is pushed in at the front."""
    lanes, result = x.type.lanes, const(x.type, 0)
    for lane in reversed(range(lanes)):
        pushed = ops.shuffle([x, result], [lane, *range(lanes, 2 * lanes - 1)])
        result = ops.select(ops.shuffle([mask], [lane] * lanes), pushed, result)
    return result


def _divide_as_floats(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
    """CPUs divide vectors of floats only. With bits to spare, the truncated quotient is exact."""
    if a.type.bits > 32 or target.is_gpu:
        return None
    if root.op is Op.REM:
        return a - a // b * b
    real = F32 if a.type.bits < 32 else F64
    quotient = ops.cast(a, real) / ops.cast(b, real)
    return ops.cast(ops.cast(quotient, I32 if real is F32 else a.type), a.type)


def _binary(op: Op) -> Pattern:
    return node(op, any_.a, any_.b)


def _expansion(name: str, pattern: Pattern, build: Build) -> Rule:
    return Rule(f"expand_{name}", pattern, build, scalars=True)


RULES = [
    *reductions.RULES,
    *division.RULES,
    *expand_floats.RULES,
    _expansion("absd", _binary(Op.ABSD), _absd),
    _expansion("saturating_add", _binary(Op.SATURATING_ADD), _saturating_add),
    _expansion("saturating_sub", _binary(Op.SATURATING_SUB), _saturating_sub),
    _expansion("saturating_cast", saturating_cast(integer.x), clamp_and_cast),
    _expansion("rounding_average", _binary(Op.ROUNDING_AVERAGE), _rounding_average),
    _expansion("multiply_high", _binary(Op.MULTIPLY_HIGH), _multiply_high),
    _expansion("fraction_multiply", _binary(Op.FRACTION_MULTIPLY), _fraction_multiply),
    _expansion("lookup", node(Op.LOOKUP, any_.position), _lookup),
    _expansion("permute", node(Op.PERMUTE, unsigned.table, unsigned.position), _permute),
    _expansion("compress", node(Op.COMPRESS, any_.x, any_.mask), _compress),
    Rule("divide_as_floats", node((Op.DIV, Op.REM), integer.a, integer.b), _divide_as_floats),
]
