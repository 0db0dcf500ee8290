"""NumPy's functions that look values up in a sorted vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import BOOL, FLOAT64, INT64, UINT64
from lanewise.graph.nodes import users_line
from lanewise.graph.selection import Search
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.promotion import common_type
from lanewise.ops.rules import apply
from lanewise.ops.sorting import argsorted_lines, sortable_type, sorted_lines
from lanewise.ops.take import as_array, take

_MOST_COMPARED = 16  # `isin` compares with so many elements directly


def as_vector(value: Any, name: str) -> Any:
    x = as_array(value, name)
    if x.ndim != 1:
        raise ShapeError(f"{name} has the shape {x.shape}; expected one axis{users_line()}")
    return x


@numpy_name("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ArgumentError(f"side is {side!r}; expected 'left' or 'right'{users_line()}")
    table, values = as_vector(a, "a"), as_array(v, "v")
    if sorter is not None:
        order = as_vector(sorter, "sorter")
        if order.shape != table.shape:
            raise ShapeError(f"sorter has the shape {order.shape}; expected {table.shape}")
        table = take(table, order)
    if not table.size:
        return np.zeros_like(values, INT64)
    dtype = sortable_type(common_type(table.dtype, values.dtype))
    places = apply(Search(side == "right"), table.astype(dtype), values.reshape(-1).astype(dtype))
    return places.reshape(values.shape).copy()


@numpy_name("digitize")
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_vector(bins, "bins"), "left" if right else "right"
    rises = ~np.any(edges[1:] < edges[:-1])
    falls = ~np.any(edges[1:] > edges[:-1])
    require(rises | falls, "bins go up and down; expected them to increase or to decrease")
    places = searchsorted(np.where(rises, edges, edges[::-1]), x, side)
    return np.where(rises, places, count_operand(edges.size, INT64) - places)


@numpy_name("interp")
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (
        a.astype(FLOAT64) for a in (as_array(x, "x"), as_vector(xp, "xp"), as_vector(fp, "fp"))
    )
    if xp.shape != fp.shape or not xp.size:
        raise ShapeError(
            f"xp and fp have the shapes {xp.shape} and {fp.shape}; "
            f"expected one shape, which is not empty{users_line()}"
        )
    if period is not None:
        period, left, right = abs(as_array(period, "period").astype(FLOAT64)), None, None
        require(period != 0, "period is 0; expected any other")
        x, order = x % period, argsorted_lines(xp % period)
        xp, fp = take(xp % period, order), take(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    y = fp[0] if xp.size == 1 else _between(x, xp, fp)
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    return np.where(x < xp[0], fp[0] if left is None else left, y)


def _between(x: Any, xp: Any, fp: Any) -> Any:
    """Where the line from one end of an interval is NaN, NumPy tries the other, then a flat one."""
    interval = searchsorted(xp[1:-1], x, "right")
    x0, x1, y0, y1 = (take(each, interval) for each in (xp, xp[1:], fp, fp[1:]))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = np.where(y == y, y, slope * (x - x1) + y1)
    y = np.where((x == x0) | ((y != y) & (y0 == y1)), y0, y)
    return np.where(x != x, x, np.where(x == x1, y1, y))


@numpy_name("isin")
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, wanted = as_array(element, "element"), as_array(test_elements, "test_elements").reshape(-1)
    np.isin(np.empty(0, x.dtype), np.empty(0, wanted.dtype), kind=kind)  # NumPy rejects a wrong one
    found: Any = np.zeros_like(x, BOOL)
    if type(wanted.size) is int and wanted.size <= _MOST_COMPARED:
        for each in wanted:
            found = found | (x == each)
    elif wanted.size:
        keys: Any = x
        if {x.dtype.kind, wanted.dtype.kind} == {"i", "u"} and UINT64 in (x.dtype, wanted.dtype):
            # Their common type is a float, which is too coarse to find the one candidate.
            keys = x.astype(wanted.dtype)
        table = sorted_lines(wanted)
        found = take(table, searchsorted(table[:-1], keys)) == x
    return ~found if invert else found
