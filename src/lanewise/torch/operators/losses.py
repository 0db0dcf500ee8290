"""The negative log-likelihood, which follows a log-softmax in cross-entropy."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.ops import reduce
from lanewise.ops.axes import on_axis
from lanewise.ops.creation import positions
from lanewise.ops.take import take, take_along_axis
from lanewise.ops.widening import widened
from lanewise.torch.operators.indexing import from_start
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, filled, has_empty

_NONE, _MEAN = 0, 1  # PyTorch's numbers for the reductions


def _classes(x: Value, target: Value, weight: Value, ignored: int) -> tuple[Any, ...]:
    """The axis of classes; and with that axis of size 1, the targets, which of them count, and
    their weights."""
    axis = min(x.ndim - 1, 1)
    target = target.astype(np.int64).reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    counts = target != ignored
    target = np.where(counts, target, 0)
    weights = filled(1, x.dtype, ()) if weight is None else take(weight, from_start(target))
    return axis, target, counts, widened(weights)


@operator("nll_loss_forward nll_loss2d_forward", unless=has_empty)
def _nll_loss(x: Value, target: Value, weight: Value, reduction: int, ignored: int) -> Value:
    axis, classes, counts, weights = _classes(x, target, weight, ignored)
    losses = np.where(counts, -take_along_axis(x, from_start(classes), axis) * weights, 0)
    if reduction == _NONE and x.ndim > 1:
        return losses.reshape(target.shape), filled(0, x.dtype, ())
    total, count = reduce.sum(losses), reduce.sum(np.where(counts, weights, 0))
    return total / count if reduction == _MEAN else total, count


@operator("nll_loss_backward nll_loss2d_backward", unless=has_empty)
def _nll_loss_backward(
    g: Value, x: Value, target: Value, weight: Value, reduction: int, ignored: int, count: Value
) -> Value:
    axis, classes, counts, weights = _classes(x, target, weight, ignored)
    g = widened(g.reshape(classes.shape if reduction == _NONE else ()))
    slopes = np.where(counts, -weights * (g / count if reduction == _MEAN else g), 0)
    every = on_axis(positions(x.shape[axis], np.dtype(np.int32)), axis, x.ndim)
    return np.where(every == classes.astype(np.int32), slopes, 0)
