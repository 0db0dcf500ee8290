"""NumPy's functions that look values up in a sorted vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import BOOL, FLOAT64, INT64, UINT64
from lanewise.graph.nodes import users_line
from lanewise.graph.selection import Interpolate, Search
from lanewise.ops.arguments import as_array
from lanewise.ops.checks import require
from lanewise.ops.control import cond
from lanewise.ops.counts import count_operand
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.promotion import common_type
from lanewise.ops.rules import Addition, apply, gradient
from lanewise.ops.sorting import argsorted_lines, sortable_type, sorted_lines
from lanewise.ops.take import converted, scatter, take

_MOST_COMPARED = 16  # `isin` compares with so many elements directly
_TABLE_BYTES = 2  # for each element


def as_vector(value: Any, name: str) -> Any:
    x = as_array(value, "asarray")
    if x.ndim != 1:
        raise ShapeError(f"{name} has the shape {x.shape}; expected one axis{users_line()}")
    return x


@numpy_name("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ArgumentError(f"side is {side!r}; expected 'left' or 'right'{users_line()}")
    table, values = as_vector(a, "a"), as_array(v, "searchsorted")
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
        a.astype(FLOAT64)
        for a in (as_array(x, "searchsorted"), as_vector(xp, "xp"), as_vector(fp, "fp"))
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
    ends = np.stack(
        [
            fp[i] if y is None else converted(y, FLOAT64, "interp")
            for i, y in ((0, left), (-1, right))
        ]
    )
    if xp.size == 1:
        return np.where(x < xp[0], ends[0], np.where(x > xp[0], ends[1], fp[0]))
    return apply(Interpolate(), xp, x.reshape(-1), fp, ends).reshape(x.shape).copy()


@gradient(Interpolate)
def _interp_gradient(node: Any, g: Any, y: Any, xp: Any, x: Any, fp: Any, ends: Any) -> Any:
    """At a knot the slope is that of the segment which starts there."""
    left = np.clip(searchsorted(xp, x, "right") - 1, 0, count_operand(xp.size - 2, INT64))
    both: Any = np.stack([left, left + 1])
    outside = np.stack([x < xp[0], x > xp[-1]])
    knots, heights = take(xp, both), take(fp, both)
    width = knots[1] - knots[0]
    is_inside = ~np.any(outside, 0) & (width > 0)
    along = np.where(width > 0, (x - knots[0]) / width, 1)
    shares: Any = np.where(np.any(outside, 0), 0, g * np.stack([1 - along, along]))
    slope = np.where(is_inside, (heights[1] - heights[0]) / width, 0)
    return (
        Addition(lambda total: scatter(total, both, -slope * shares, 0, "add")),
        g * slope,
        Addition(lambda total: scatter(total, both, shares, 0, "add")),
        np.sum(np.where(outside, g, 0), 1),
    )


@numpy_name("isin")
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, wanted = as_array(element, "isin"), as_array(test_elements, "isin").reshape(-1)
    np.isin(np.empty(0, x.dtype), np.empty(0, wanted.dtype), kind=kind)  # NumPy rejects a wrong one
    found: Any = np.zeros_like(x, BOOL)
    if type(wanted.size) is int and wanted.size <= _MOST_COMPARED:
        for each in wanted:
            found = found | (x == each)
    elif wanted.size and x.size and common_type(x.dtype, wanted.dtype).kind in "iu":
        found = _among_integers(x, wanted)
    elif wanted.size:
        found = _among_sorted(x, wanted)
    return ~found if invert else found


def _among_sorted(x: Any, wanted: Any) -> Any:
    keys, table = x, sorted_lines(wanted)
    if {x.dtype.kind, wanted.dtype.kind} == {"i", "u"} and UINT64 in (x.dtype, wanted.dtype):
        keys = x.astype(wanted.dtype)  # their common type is a float, too coarse to search in
    return take(table, searchsorted(table[:-1], keys)) == x


def _among_integers(x: Any, wanted: Any) -> Any:
    """By a table of bools where the range allows one about as large as the arrays."""
    size, low = _TABLE_BYTES * (x.size + wanted.size), wanted.min().astype(INT64)

    def distance(values: Any) -> Any:
        return (values.astype(INT64) - low).view(UINT64)

    def by_table(x: Any, wanted: Any) -> Any:
        table: Any = np.zeros_like(x, BOOL, shape=(size + 1,))
        table[distance(wanted)] = True
        return take(table, np.minimum(distance(x), span + 1))

    span = distance(wanted.max())
    return cond(span < count_operand(size, UINT64), by_table, _among_sorted, x, wanted)
