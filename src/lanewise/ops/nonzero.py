"""NumPy's functions that select or repeat elements, and whose results' sizes depend on data."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.graph.dtypes import BOOL, INT64
from lanewise.graph.known import known_array
from lanewise.graph.nodes import users_line
from lanewise.ops.arguments import as_array
from lanewise.ops.calls import store
from lanewise.ops.checks import checked_axis, require
from lanewise.ops.compaction import expanded, selected_count, selected_positions, selected_rows
from lanewise.ops.flat_indices import unravelled
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.searching import as_vector
from lanewise.ops.take import converted, repeated_to, scatter, take
from lanewise.ops.values import run_time_size


@numpy_name("flatnonzero")
def flatnonzero(a: Any) -> Any:
    mask = as_array(a, "nonzero").reshape(-1).astype(BOOL)
    if (known := known_array(mask.node)) is not None:
        return as_array(np.flatnonzero(known), "nonzero")
    return selected_positions(mask, run_time_size(selected_count(mask)) if mask.size else 0)


@numpy_name("nonzero", "ndarray.nonzero")
def _nonzero(a: Any) -> tuple[Any, ...]:
    x = as_array(a, "nonzero")
    if not x.ndim:
        raise ShapeError(f"np.nonzero got the shape (); expected at least one axis{users_line()}")
    return unravelled(flatnonzero(x), x.shape)


@numpy_name("argwhere")
def _argwhere(a: Any) -> Any:
    return np.stack(_nonzero(a), 1) if a.ndim else _argwhere(a.reshape(1))[:, :0]


@numpy_name("compress")
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    mask, x = as_vector(condition, "condition").astype(BOOL), as_array(a, "nonzero")
    if axis is None:
        x, axis = x.reshape(-1), 0
    if (
        checked_axis(x, axis) == 0
        and mask.shape == x.shape[:1]
        and mask.size
        and not mask.is_constant
    ):
        return selected_rows(x, mask, run_time_size(selected_count(mask)))
    return take(x, flatnonzero(mask), axis)


@numpy_name("ndarray.compress")
def _compress_method(a: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
    return np.compress(condition, a, *args, **kwargs)


@numpy_name("place")
def _place(arr: Any, mask: Any, vals: Any) -> None:
    x, chosen = as_array(arr, "place").reshape(-1), as_array(mask, "place").reshape(-1)
    values = converted(vals, x.dtype, "place").reshape(-1)
    changed = expanded(x, chosen, repeated_to(values, x.size) if values.size else values)
    store(changed.reshape(arr.shape), arr, "np.place")


@numpy_name("extract")
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(as_array(condition, "extract").reshape(-1), arr)


@numpy_name("repeat by an array")
def _repeat(a: Any, repeats: Any, axis: int) -> Any:
    counts, length = as_array(repeats, "repeat"), a.shape[axis]
    if counts.dtype.kind not in "biu" and counts.size:
        raise DTypeError(f"repeats are {counts.dtype}; expected integers{users_line()}")
    if counts.ndim > 1 or counts.size not in (1, length):
        raise ShapeError(
            f"repeats has the shape {counts.shape}; expected ({length},){users_line()}"
        )
    message = "np.repeat got a negative count; expected none"
    if (known := known_array(counts.node)) is not None:
        if (known < 0).any():
            raise ArgumentError(message + users_line())
        return take(a, np.repeat(np.arange(length), known.astype(INT64)), axis)
    require(counts >= 0, message)
    ends: Any = np.cumsum(np.broadcast_to(np.maximum(counts.astype(INT64), 0), (length,)))
    total = run_time_size(ends[-1]) if length else 0
    # An element's source is the number of runs that have ended by then.
    none: Any = np.zeros_like(ends, shape=(total + 1,))
    ones: Any = np.ones_like(ends)
    return take(a, np.cumsum(scatter(none, ends, ones, 0, "add")[:-1]), axis)
