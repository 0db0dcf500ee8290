"""From scores to weights, for softmax and attention."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.kernels.math.exponential import exp_of_nonpositive
from lanewise.targets.target import Target

WEIGHT_COST = 13  # instructions


def weight(score: Expr, highest: Expr, target: Target) -> Expr:
    """No score is above `highest`."""
    return exp_of_nonpositive(score - highest, target)


def masked_score(score: Expr, mask: Expr, is_bool: bool) -> Expr:
    """`mask` has the score's type. A boolean one is 0 where attention is forbidden."""
    return ops.select(ops.eq(mask, 0), -math.inf, score) if is_bool else score + mask


def finite_level(highest: Expr) -> Expr:
    """What to subtract from scores, so that a row which is all -inf gets weights of 0."""
    return ops.select(ops.eq(highest, -math.inf), 0, highest)


def share_of(total: Expr) -> Expr:
    """What normalises weights with this sum. A row that attends to nothing gives 0."""
    return ops.select(ops.eq(total, 0), 0, 1 / total)
