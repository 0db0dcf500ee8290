"""Determinants, by elimination with row pivoting, of all matrices of a batch at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import INT32
from lanewise.ops.control import fori_loop
from lanewise.ops.creation import positions
from lanewise.ops.take import take, take_along_axis


def determinant(x: Any) -> Any:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"x has the shape {x.shape}; expected square matrices")
    batch, size = x.shape[:-2], x.shape[-1]
    if x.size == 0:
        return np.ones_like(x, shape=batch)
    rows = positions(size, INT32)[:, None]

    def eliminate(step: Any, state: Any) -> Any:
        """`a` is `[row, column, matrix]`, so that vectors run along the batch."""
        (a, product), k = state, step.astype(INT32)
        column = take(a, k, 1)
        best = np.argmax(np.where(rows < k, -1, np.abs(column)), 0).astype(INT32)
        chosen = take_along_axis(a, best[None, None], 0)[0]
        pivot, displaced = take(chosen, k), take(a, k)
        # Row k is done with, so of the exchange only its move to the pivot's place remains.
        is_moved = rows == best
        column = np.where(is_moved, take(displaced, k), column)
        factors = np.where(pivot == 0, 0, column / pivot)
        a = np.where(is_moved[:, None], displaced, a) - factors[:, None] * chosen
        return a, product * np.where(best == k, pivot, -pivot)

    matrices = x.reshape(math.prod(batch), size, size).transpose(1, 2, 0)
    ones = np.ones_like(x, shape=matrices.shape[-1:])
    return fori_loop(0, size, eliminate, (matrices, ones))[1].reshape(batch)
