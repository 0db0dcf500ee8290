"""Operators that select elements by their values. Most results' sizes depend on the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import FLOAT32, INT64
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axis_of, integers, traced
from lanewise.ops.sorting import top_k
from lanewise.ops.suppression import non_max_suppression


@operator("TopK", sized="k")
def top_k_(
    x: Value, /, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, ...]:
    (count,) = [k] if type(k) is int else integers(k)
    return tuple(top_k(x, count, axis, largest=bool(largest)))


@operator("NonZero", folds=True)
def nonzero(x: Value, /) -> Value:
    """A scalar counts as a vector, as it does in ONNX Runtime."""
    return np.stack(np.nonzero(x if x.ndim else x.reshape(1))).astype(INT64)


@operator("Compress", folds=True, since=9)
def compress(x: Value, condition: Value, /, *, axis: int | None = None) -> Value:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    return np.compress(condition[: x.shape[axis]], x, axis)


@operator("Unique")
def unique(
    x: Value, /, *, axis: int | None = None, sorted: int = 1, outputs: list[str]
) -> tuple[Value, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if sorted and not any(outputs[1:]):
        return (np.unique(x, axis=axis),)
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    if sorted:
        return values, first, inverse, counts
    order = np.argsort(first)
    return np.take(values, order, axis), first[order], np.argsort(order)[inverse], counts[order]


@operator("NonMaxSuppression", since=10)
def suppress(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value = None,
    iou_threshold: Value = None,
    score_threshold: Value = None,
    /,
    *,
    center_point_box: int = 0,
) -> Value:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            f"boxes and scores have the shapes {boxes.shape} and {scores.shape}; "
            "expected [batch, boxes, 4] and [batch, classes, boxes]"
        )
    first, second = np.split(boxes.astype(FLOAT32), 2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    else:
        first, second = np.minimum(first, second), np.maximum(first, second)
    most, overlap = (
        traced(np.array(0, dtype) if x is None else x).astype(dtype).reshape(())
        for x, dtype in ((max_output_boxes_per_class, INT64), (iou_threshold, FLOAT32))
    )
    least = None if score_threshold is None else score_threshold.reshape(())
    return non_max_suppression(np.concatenate([first, second], -1), scores, most, overlap, least)
