"""The losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import INT64
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, one_of
from lanewise.ops.normalize import log_softmax
from lanewise.ops.take import take, take_along_axis
from lanewise.ops.widening import widened


@operator("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Value,
    target: Value,
    weight: Value = None,
    /,
    *,
    ignore_index: Any = None,
    reduction: str = "mean",
) -> Value:
    if x.ndim < 2 or target.shape != (x.shape[0], *x.shape[2:]):
        raise ShapeError(f"the labels have the shape {target.shape}; expected no axis of classes")
    if weight is not None and weight.shape != x.shape[1:2]:
        raise ShapeError(f"the weights have the shape {weight.shape}; expected {x.shape[1:2]}")
    labels = target.astype(INT64)
    counts = np.ones_like(labels, bool) if ignore_index is None else labels != ignore_index
    labels = np.where(counts, labels, 0)
    picked = widened(take_along_axis(x, labels[:, None], 1)[:, 0])
    shares = np.ones_like(picked) if weight is None else widened(take(weight, labels))
    loss = np.where(counts, -picked * shares, 0)
    if one_of(reduction, "reduction", "none", "sum", "mean") != "none":
        loss = np.sum(loss)
    if reduction == "mean":
        loss = loss / np.sum(np.where(counts, shares, 0))
    return loss.astype(x.dtype)


@operator("SoftmaxCrossEntropyLoss")
def cross_entropy_loss(
    scores: Value,
    labels: Value,
    weights: Value = None,
    /,
    *,
    ignore_index: Any = None,
    reduction: str = "mean",
) -> Value:
    logs = log_softmax(widened(scores), 1)
    loss = likelihood_loss(logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss.astype(scores.dtype), logs.astype(scores.dtype)
