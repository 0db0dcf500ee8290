"""Evenly spaced values between traced ends, and grids of coordinates."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.dtypes import FLOAT64, checked_dtype
from lanewise.graph.spans import as_index
from lanewise.ops.arguments import as_array, wrong_value
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.numpy_names import numpy_name, numpy_names


def _ends(function: str, start: Any, stop: Any) -> tuple[Any, ...]:
    """Of one shape and one float type."""
    ends = [x if isinstance(x, int | float) else as_array(x, function) for x in (start, stop)]
    dtype = as_array(ends[0], function).dtype if _are_numbers(ends) else np.result_type(*ends)
    dtype = FLOAT64 if dtype.kind in "biu" else dtype
    return tuple(np.broadcast_arrays(*(as_array(x, function).astype(dtype) for x in ends)))


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(x, int | float) for x in values)


def _rows(count: int, like: Any) -> Any:
    """0, 1, 2, ... along a new first axis."""
    return positions(count).reshape(count, *(1,) * like.ndim)


def _finished(y: Any, axis: int, dtype: Any) -> Any:
    return np.moveaxis(y, 0, axis).astype(y.dtype if dtype is None else dtype)


@numpy_name("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (num := as_index(num)) < 0:
        raise wrong_value("linspace", "0 or more", num=num)
    start, stop = _ends("linspace", start, stop)
    rows, gaps, extent = _rows(num, start), num - bool(endpoint), stop - start
    at = rows.astype(start.dtype)
    if gaps > 0:
        divisor = count_operand(gaps, FLOAT64).astype(start.dtype)
        step = extent / divisor
        # A step may underflow.
        y = np.where(np.any(step == 0), at / divisor * extent, at * step) + start
        y = np.where(rows == count_operand(gaps, rows.dtype), stop, y) if endpoint else y
    else:
        step, y = np.nan, at * extent + start
    if dtype is not None and checked_dtype(dtype, "dtype").kind in "iu":
        y = np.floor(y)
    return (_finished(y, axis, dtype), step) if retstep else _finished(y, axis, dtype)


@numpy_name("logspace")
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = _ends("logspace", start, stop)
    if not isinstance(base, int | float):
        start, stop, base = np.broadcast_arrays(start, stop, as_array(base, "logspace"))
    return _finished(np.power(base, _linspace(start, stop, num, endpoint)), axis, dtype)


@numpy_name("geomspace")
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = (x.astype(FLOAT64) for x in _ends("geomspace", start, stop))
    require((start != 0) & (stop != 0), "an end of np.geomspace is 0")
    sign, rows = np.sign(start), _rows(as_index(num), start)
    y = sign * _logspace(np.log10(start * sign), np.log10(stop * sign), num, endpoint)
    y = np.where(rows == count_operand(num - 1, rows.dtype), stop, y) if endpoint else y
    return _finished(np.where(rows == 0, start, y), axis, dtype)


@numpy_name("meshgrid")
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise wrong_value("meshgrid", "'xy' or 'ij'", indexing=indexing)
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [as_array(x, "meshgrid") for x in xi]
    grids: Any = [
        x.reshape([x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(lines, axes, strict=True)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(x.copy() for x in grids) if copy else grids


def _of_shape(function: Any) -> Any:
    """A function that reads only the shape of its array."""
    return lambda arr, *args, **kwargs: function(np.broadcast_to(0, arr.shape), *args, **kwargs)


numpy_names(
    {
        f.__name__: _of_shape(f)
        for f in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
    }
)
