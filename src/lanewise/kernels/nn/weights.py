"""The exponential as softmax needs it."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.kernels.formula import Formula, Term
from lanewise.kernels.math.floats import format_of, is_single, polynomial, power_of_two
from lanewise.targets.target import Target

# A minimax fit of exp on [-ln(2) / 2, ln(2) / 2] that is exact at 0; its relative error is 1e-7.
_COEFFICIENTS = (1.0, 0.9999997, 0.4999915, 0.16667637, 0.041897975, 0.008290307)
WEIGHT_COST = 13  # instructions


def weight(score: Expr, highest: Expr, target: Target) -> Expr:
    """`exp(score - highest)`, where no score is above `highest`. Denormal f32 results may be 0.

    It is cheaper than `exp`: nothing can overflow, and as the subtraction has already rounded,
    a second part of ln(2) in the range reduction would add no accuracy.
    """
    gap = score - highest
    if not is_single(gap):
        dtype = gap.type.dtype
        return Formula((dtype,), (Term("exp", (0,), dtype),), (1,)).apply([gap], target)[0]
    format = format_of(gap)
    gap = ops.maximum(-format.bias * math.log(2), gap)  # here the exponent field, and so all, is 0
    shifter = format.shifter + format.bias
    shifted = ops.muladd(gap, 1 / math.log(2), shifter)
    remainder = ops.muladd(shifted - shifter, -math.log(2), gap)
    return polynomial(remainder, _COEFFICIENTS) * power_of_two(shifted)


def masked_score(score: Expr, mask: Expr, is_bool: bool) -> Expr:
    """`mask` has the score's type. A boolean one is 0 where attention is forbidden."""
    return ops.select(ops.eq(mask, 0), -math.inf, score) if is_bool else score + mask


def finite_level(highest: Expr) -> Expr:
    """What to subtract from scores, so that a row which is all -inf gets weights of 0."""
    return ops.select(ops.eq(highest, -math.inf), 0, highest)


def share_of(total: Expr) -> Expr:
    """What normalises weights with this sum. A row that attends to nothing gives 0."""
    return ops.select(ops.eq(total, 0), 0, 1 / total)
