"""Selecting rows by a mask, in arrays whose shapes do not depend on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import BOOL, INT64
from lanewise.graph.nodes import users_line
from lanewise.graph.records import Take
from lanewise.graph.selection import Compact, Expand, Search
from lanewise.graph.shaping import iota
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.tensor import Tensor


def selected_count(mask: Tensor) -> Tensor:
    count: Any = np.sum(mask.astype(BOOL))
    return count  # type: ignore[no-any-return]


def selected_rows(x: Tensor, mask: Tensor, count: int) -> Tensor:
    """`x[mask]` for a vector that selects `count` rows."""
    _check_length(x, mask)
    return apply(Compact(count), mask.astype(BOOL), x)


def selected_positions(mask: Tensor, count: int) -> Tensor:
    """The positions of the `count` true elements of a vector."""
    return apply(Compact(count), mask.astype(BOOL))


def expanded(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    """x, with the rows that the vector `mask` selects replaced by the leading rows of `values`.
    The call fails if those are too few."""
    _check_length(x, mask)
    rows: Any = np.broadcast_to(values.astype(x.dtype), (values.shape[0], *x.shape[1:]))
    return apply(Expand(), x, rows, mask.astype(BOOL))


@decomposition(Compact)
def _compact(compact: Compact, mask: Any, x: Any = None) -> Any:
    """Row `k` lies where the running count first passes `k`."""
    if not mask.size:
        shape, dtype = ((), INT64) if x is None else (x.shape[1:], x.dtype)
        return np.zeros_like(mask, dtype, shape=(compact.rows, *shape))
    places = apply(Search(True), np.cumsum(mask, dtype=INT64), Tensor(iota(compact.rows, INT64)))
    return places if x is None else _nearest_rows(x, places)


@decomposition(Expand)
def _expand(expand: Expand, x: Any, values: Any, mask: Any) -> Any:
    counts, rows = np.cumsum(mask, dtype=INT64), values.shape[0]
    message = f"the values have {rows} rows; expected one for each that the mask selects"
    require(counts[-1] <= count_operand(rows, INT64), message)
    if not rows:
        return x
    return np.where(mask.reshape(-1, *[1] * (x.ndim - 1)), _nearest_rows(values, counts - 1), x)


def _nearest_rows(x: Any, places: Any) -> Any:
    places = np.clip(places, 0, count_operand(x.shape[0] - 1, INT64))
    return apply(Take((places.size, *x.shape[1:]), x.dtype, 0, is_in_range=True), x, places)


@gradient(Compact)
def _compact_gradient(compact: Compact, g: Tensor, y: Tensor, mask: Tensor, x: Tensor) -> Any:
    zeros: Any = np.zeros_like(x)
    return None, expanded(zeros, mask, g) if g.size else zeros


@gradient(Expand)
def _expand_gradient(expand: Expand, g: Any, y: Any, x: Any, values: Any, mask: Any) -> Any:
    rows = values.shape[0]
    picked = selected_rows(g, mask, rows)
    is_used = Tensor(iota(rows, INT64)) < selected_count(mask)
    ones = (1,) * (g.ndim - 1)
    by_values = np.where(is_used.reshape(rows, *ones), picked, 0)
    return np.where(mask.reshape(mask.shape + ones), 0, g), by_values, None


def _check_length(x: Tensor, mask: Tensor) -> None:
    if mask.shape != x.shape[:1]:
        raise ShapeError(
            f"the mask has the shape {mask.shape}; expected {x.shape[:1]}{users_line()}"
        )
