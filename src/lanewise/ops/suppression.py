"""Greedy non-maximum suppression of boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.dtypes import INT64
from lanewise.graph.selection import Suppress
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.flat_indices import unravelled
from lanewise.ops.rules import apply
from lanewise.ops.sorting import argsorted_lines
from lanewise.ops.take import take


def non_max_suppression(boxes: Any, scores: Any, most: Any, overlap: Any, least: Any = None) -> Any:
    """A row (batch, class, box) for each box that is kept, by class and then by falling score.

    `boxes` [batch, boxes, 4] are f32: the lower corner and then the upper one. `scores` are
    [batch, classes, boxes]. Of each class, at `most` so many boxes are kept, whose scores are above
    `least`. A box goes if its intersection over union with a kept one is above `overlap`.
    """
    require((overlap >= 0) & (overlap <= 1), "iou_threshold is out of range; expected 0 to 1")
    batch, classes, count = scores.shape
    if not scores.size:
        return np.zeros_like(scores, INT64, shape=(0, 3))
    length = count_operand(count, INT64)
    starts = positions(batch * classes + 1) * length
    if least is None:
        order = argsorted_lines(-scores.reshape(batch * classes, count))
        places = (order + starts[:-1, None]).reshape(-1)
    else:
        places = np.flatnonzero(scores > least)
        if not places.size:
            return np.zeros_like(scores, INT64, shape=(0, 3))
        starts = np.searchsorted(places, starts)
        places = take(places, np.lexsort((-take(scores.reshape(-1), places), places // length)))
    item, _, box = unravelled(places, scores.shape)
    corners = take(boxes.reshape(batch * count, 4), item * length + box)
    kept = np.compress(apply(Suppress(), corners, starts, most, overlap), places)
    return np.stack(unravelled(kept, scores.shape), 1)
