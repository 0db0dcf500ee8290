"""From scores to weights, for softmax and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.kernels.math.exponential import exp_of_nonpositive
from lanewise.targets.target import Target

WEIGHT_COST = 13  # instructions


def weight(score: Expr, highest: Expr, target: Target) -> Expr:
    """No score is above `highest`."""
    return exp_of_nonpositive(score - highest, target)


def masked_score(score: Expr, masks: Sequence[Expr], first_is_bool: bool) -> Expr:
    """`masks` have the score's type. A boolean one is 0 where the score is dropped."""
    if first_is_bool:
        kept, *masks = masks
        score = ops.select(ops.eq(kept, 0), 0 if masks else -math.inf, score)
    return score + masks[0] if masks else score


def finite_level(highest: Expr) -> Expr:
    """What to subtract from scores, so that a row which is all -inf gets weights of 0."""
    return ops.select(ops.eq(highest, -math.inf), 0, highest)


def share_of(total: Expr) -> Expr:
    """What normalises weights with this sum. A row that attends to nothing gives 0."""
    return ops.select(ops.eq(total, 0), 0, 1 / total)


def normalized(total: Expr, share: Expr, clears_nans: bool) -> Expr:
    """A weighted sum of values times its share, which is NaN if a weight is."""
    return ops.select(ops.eq(share, share), total * share, 0) if clears_nans else total * share
