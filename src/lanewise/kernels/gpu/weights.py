"""From scores to weights, by the instructions that CUDA has for it."""

from __future__ import annotations

from functools import cache

from lanewise.ir import ops
from lanewise.ir.expr import Expr, unify
from lanewise.ir.opcodes import Instruction, Op
from lanewise.ir.types import F32
from lanewise.kernels.gpu.teams import lanes_in
from lanewise.kernels.math.exponential import LOG2_E, exp2, exp_of_nonpositive
from lanewise.targets.gpu import engine_of, gpu_target
from lanewise.targets.target import Target

_EXP2 = Instruction(
    "ex2.approx.ftz.f32",
    "ex2.approx.ftz.f32",
    frozenset(),
    '{out} = call float asm "ex2.approx.ftz.f32 $0, $1;", "=f,f"(float {0})',
    cache(lambda x: ops.select(x < -126, 0, exp2(x, gpu_target("cuda")))),
)
_MAX = Instruction(
    "max.f32",
    "max.f32",
    frozenset(),
    '{out} = call float asm "max.f32 $0, $1, $2;", "=f,f,f"(float {0}, float {1})',
    lambda a, b: ops.select(ops.ne(b, b), a, ops.maximum(a, b)),
)


def _by_lane(instruction: Instruction, *operands: Expr) -> Expr:
    lanes = zip(*map(lanes_in, unify(*operands)), strict=True)
    return ops.concat([Expr(Op.INSTRUCTION, F32, each, instruction) for each in lanes])


def _has_instructions(x: Expr, target: Target) -> bool:
    return engine_of(target) == "cuda" and x.type.element is F32


def higher(a: Expr, b: Expr, target: Target) -> Expr:
    """Either, if one is NaN. That reaches the results through the sum of the weights."""
    return _by_lane(_MAX, a, b) if _has_instructions(a, target) else ops.maximum(a, b)


def binary_weight(gap: Expr) -> Expr:
    """2**gap in f32 on CUDA, within 2 ULP. It is 0 in place of a denormal."""
    return _by_lane(_EXP2, gap)


def weight_of(gap: Expr, target: Target) -> Expr:
    """exp(gap), for a gap that is not positive."""
    if _has_instructions(gap, target):
        return binary_weight(gap * LOG2_E)
    return exp_of_nonpositive(gap, target)
