"""The distinct elements of arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL, INT64
from lanewise.ops.arguments import as_array
from lanewise.ops.checks import checked_axis
from lanewise.ops.compaction import selected_count, selected_positions, selected_rows
from lanewise.ops.control import fori_loop
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.numpy_names import numpy_function, numpy_name
from lanewise.ops.searching import isin
from lanewise.ops.sorting import argsorted_lines, sorted_lines
from lanewise.ops.take import scatter, take
from lanewise.ops.values import run_time_size

_FEW_COLUMNS = 8  # each takes a sort, and more are a native loop


@numpy_name("unique")
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x: Any = as_array(ar, "unique")
    is_flat = axis is None or (x.ndim == 1 and checked_axis(x, axis) == 0)
    rows = x.reshape(-1) if is_flat else np.moveaxis(x, checked_axis(x, axis), 0)
    order: Any = None
    if not is_flat:
        order = _order_of_rows(rows)
    elif return_index or return_inverse:
        order = argsorted_lines(rows)
    rows = sorted_lines(rows) if order is None else take(rows, order)
    differs = np.any(rows[1:] != rows[:-1], tuple(range(1, rows.ndim)))
    if equal_nan and is_flat:
        differs = differs & (rows[:-1] == rows[:-1])
    length = rows.shape[0]
    is_first: Any = np.concatenate([np.ones_like(rows, BOOL, shape=(min(length, 1),)), differs])
    count = run_time_size(selected_count(is_first)) if length else 0

    values: Any = selected_rows(rows, is_first, count)
    results = [values if is_flat else np.moveaxis(values, 0, axis)]
    if return_index:
        results.append(selected_rows(order, is_first, count))
    if return_inverse:
        zeros: Any = np.zeros_like(order)
        inverse = scatter(zeros, order, np.cumsum(is_first) - 1, 0)
        results.append(inverse.reshape(x.shape).copy() if is_flat else inverse)
    if return_counts:
        end = count_operand(length, INT64).reshape(1)
        results.append(np.diff(np.concatenate([selected_positions(is_first, count), end])))
    return tuple(results) if len(results) > 1 else results[0]


def _order_of_rows(rows: Any) -> Any:
    columns = math.prod(rows.shape[1:])
    keys = rows.reshape(rows.shape[0], columns).T[::-1]
    if 0 < columns <= _FEW_COLUMNS:
        return numpy_function("lexsort")(keys)
    if not keys.size:
        return positions(rows.shape[0])

    def refined(column: Any, order: Any) -> Any:
        return take(order, argsorted_lines(take(take(keys, column), order)))

    return fori_loop(0, columns, refined, positions(rows.shape[0]))


def _in_the_standards_form(name: str, *wanted: bool) -> None:
    def unique(x: Any) -> Any:
        results = _unique(x, *wanted, equal_nan=False)
        return type(getattr(np, name)([0]))(*results) if any(wanted) else results

    numpy_name(name)(unique)


_in_the_standards_form("unique_values")
_in_the_standards_form("unique_counts", False, False, True)
_in_the_standards_form("unique_inverse", False, True)
_in_the_standards_form("unique_all", True, True, True)


@numpy_name("union1d")
def _union(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([as_array(each, "union1d") for each in (ar1, ar2)], None))


@numpy_name("intersect1d")
def _intersection(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    x, other = _unique(ar1), as_array(ar2, "intersect1d")
    return np.compress(isin(x, other), x).astype(np.result_type(x.dtype, other.dtype))


@numpy_name("setdiff1d")
def _difference(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    x = as_array(ar1, "setdiff1d").reshape(-1) if assume_unique else _unique(ar1)
    return np.compress(isin(x, ar2, invert=True), x)
