"""Splits vector reductions into stages: those that an instruction takes, then the rest."""

from __future__ import annotations

from functools import reduce

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F32, U32, Type
from lanewise.passes.bounds import bounds, contains
from lanewise.passes.exact import peeled
from lanewise.rewrite.pattern import INTEGERS, any_, bf16, cast, f32, node, reduce_add
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_COMBINES = {Op.REDUCE_ADD: Op.ADD, Op.REDUCE_MIN: Op.MIN, Op.REDUCE_MAX: Op.MAX}


def factor_of(reduction: Expr) -> int:
    return reduction.args[0].type.lanes // reduction.type.lanes


def finish_sum(partial: Expr, root: Expr) -> Expr:
    """The sum `root`, given the sums of a first stage, which must not have wrapped."""
    factor = partial.type.lanes // root.type.lanes
    return ops.reduce(Op.REDUCE_ADD, ops.cast(partial, root.type.element), factor)


def widened_pairs(x: Expr) -> tuple[Expr, Expr]:
    """The even and the odd lanes at twice the width, with no shuffle. For integers and bf16."""
    if x.type.element is BF16:
        words = ops.bitcast(x, U32)
        return ops.bitcast(words << 16, F32), ops.bitcast(words & 0xFFFF0000, F32)
    bits = x.type.bits
    words = ops.bitcast(x, Type(x.type.kind, 2 * bits))
    even = (words << bits) >> bits if x.type.is_signed else words & x.type.highest
    return even, words >> bits


def _bf16_dot(root: Expr, target: Target, total: Expr, a: Expr, b: Expr, sums: Expr) -> Expr | None:
    if factor_of(sums) != 2:
        return None
    (even_a, odd_a), (even_b, odd_b) = widened_pairs(a), widened_pairs(b)
    return ops.muladd(even_a, even_b, ops.muladd(odd_a, odd_b, total))


def _sum_pairs_narrowly(root: Expr, target: Target, x: Expr) -> Expr | None:
    """A widening sum doubles the width only as it halves the lanes."""
    source = peeled(x)
    if source.type.bits == x.type.bits:
        return None
    even, odd = widened_pairs(source)
    return finish_sum(even + odd, root)


def _sum_narrowly(root: Expr, target: Target, x: Expr) -> Expr | None:
    """Sum in the operand's own width where that cannot wrap."""
    source, factor = peeled(x), factor_of(root)
    low, high = bounds(source)
    if source.type.bits < x.type.bits and contains(source.type, (low * factor, high * factor)):
        return ops.cast(ops.reduce(Op.REDUCE_ADD, source, factor), root.type.element)
    return None


def _one_stage(root: Expr, target: Target, x: Expr) -> Expr:
    combine, factor, lanes = _COMBINES[root.op], factor_of(root), x.type.lanes
    ways = next(divisor for divisor in range(2, factor + 1) if factor % divisor == 0)
    if root.type.lanes == 1:  # whole halves are cheaper to take than alternate lanes
        parts = [ops.lanes_of(x, way * lanes // ways, lanes // ways) for way in range(ways)]
    else:
        parts = [ops.lanes_of(x, way, lanes // ways, ways) for way in range(ways)]
    return ops.reduce(root.op, reduce(lambda a, b: binary(combine, a, b), parts), factor // ways)


BF16_DOT = f32.total + reduce_add(cast(bf16.a, F32) * cast(bf16.b, F32), 2, name="sums")

RULES = [
    Rule("bf16_dot_by_pairs", BF16_DOT, _bf16_dot),
    Rule("sum_narrowly", reduce_add(any_.x, 1, INTEGERS), _sum_narrowly),
    Rule("sum_pairs_narrowly", reduce_add(any_.x, 2, INTEGERS), _sum_pairs_narrowly),
    Rule("reduce_one_stage", node(_COMBINES, any_.x), _one_stage),
]
