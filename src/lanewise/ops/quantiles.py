"""Medians and quantiles, also those that leave NaNs out."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, IndexRangeError, ShapeError
from lanewise.base.sizes import is_size
from lanewise.graph.dtypes import FLOAT64, INT64, computed_in, is_bfloat, is_float
from lanewise.graph.known import known_array
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.shaping import checked_axes
from lanewise.ops.arguments import as_array, as_lines
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.sorting import sorted_lines
from lanewise.ops.take import take_along_axis
from lanewise.ops.tensor import Tensor, as_tensor

# From a rank with a fraction to the one that a method takes instead.
_METHODS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda rank: rank,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda rank: (np.floor(rank) + np.ceil(rank)) / 2,
}


def _lines(a: Any, axis: Any, keepdims: bool) -> tuple[Any, list[int]]:
    x = as_array(a, "quantile")
    return as_lines(x, range(x.ndim) if axis is None else checked_axes(axis, x.ndim), keepdims)


def _last_rank(lines: Any, skips_nans: bool) -> Any:
    """With a last axis of size 1. It is a plain array where it can be, to save kernels."""
    if skips_nans and is_float(lines.dtype):
        return np.maximum(np.sum(lines == lines, -1, keepdims=True) - 1, 0)
    last = lines.shape[-1] - 1
    return count_operand(last, INT64).reshape(1) if is_size(last) else np.array([last])


def _at_ranks(lines: Any, lower: Any, upper: Any, skips_nans: bool) -> tuple[Any, Any]:
    ranks = as_tensor(np.concatenate([lower, upper], -1), "ranks")
    ranks = ranks.reshape((1,) * (lines.ndim - ranks.ndim) + ranks.shape)
    found = take_along_axis(sorted_lines(lines, ranks), ranks)
    if is_float(lines.dtype) and not skips_nans:
        found = np.where(np.any(lines != lines, -1, keepdims=True), math.nan, found)
    return found[..., : lower.shape[-1]], found[..., lower.shape[-1] :]


def _median(
    skips_nans: bool,
    a: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    keepdims: Any = False,
) -> Any:
    lines, shape = _lines(a, axis, keepdims)
    dtype = lines.dtype if is_float(lines.dtype) else FLOAT64
    if not lines.size:
        return np.full_like(lines, math.nan, dtype, shape=shape)
    last = _last_rank(lines, skips_nans)
    middle = _at_ranks(lines, last >> 1, last + 1 >> 1, skips_nans)
    low, high = (each.astype(computed_in(dtype)) for each in middle)
    return np.where(last & 1 == 0, low, (low + high) / 2).astype(dtype).reshape(shape).copy()


def _quantile(
    name: str,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    weights: Any = None,
    interpolation: None = None,
) -> Any:
    if method not in _METHODS or weights is not None or interpolation is not None:
        raise refusal(f"np.{name} can be traced only without weights, by the methods {[*_METHODS]}")
    (lines, shape), skips_nans = _lines(a, axis, keepdims), name.startswith("nan")
    shares = _shares(q, name)
    example = (
        q.__class__(0)
        if q.__class__ in (int, float)
        else np.zeros(1, as_array(q, "quantile").dtype)
    )
    dtype = lines.dtype
    if not is_bfloat(dtype):  # NumPy's versions differ in this
        dtype = getattr(np, name)(np.zeros(2, dtype), example, method=method).dtype
    if not lines.shape[-1] and not skips_nans:
        raise IndexRangeError(f"np.{name} got an empty axis; expected elements{users_line()}")
    if not lines.size or not shares.size:
        dtype = dtype if lines.shape[-1] or is_float(dtype) else FLOAT64
        return np.full_like(
            lines, math.nan if is_float(dtype) else 0, dtype, shape=(*shares.shape, *shape)
        )

    last = _last_rank(lines, skips_nans)
    rank = _METHODS[method](last * shares.reshape(-1))
    lower = np.floor(rank).astype(INT64)
    result, above = _at_ranks(lines, lower, np.minimum(lower + 1, last), skips_nans)
    if method in ("linear", "midpoint") and is_float(rank.dtype):
        low, high, part = result.astype(FLOAT64), above.astype(FLOAT64), rank - lower
        result = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    return np.moveaxis(result.astype(dtype), -1, 0).reshape(*shares.shape, *shape).copy()


def _shares(q: Any, name: str) -> Any:
    """From 0 to 1, as a plain array if they are known."""
    given, whole = as_array(q, "quantile"), 100 if "percentile" in name else 1
    if given.ndim > 2:
        raise ShapeError(f"q has the shape {given.shape}; expected at most two axes{users_line()}")
    known = known_array(given.node)
    values: Any = given if known is None else known
    is_valid = (values >= 0) & (values <= whole)
    message = f"np.{name} got a q that is out of range; expected 0 to {whole}"
    if type(is_valid) is Tensor:
        require(is_valid, message)
        values = np.where(is_valid, values, 0)
    elif not is_valid.all():
        raise ArgumentError(message + users_line())
    return values / 100 if whole == 100 else values


numpy_name("median")(partial(_median, False))
numpy_name("nanmedian")(partial(_median, True))
for _name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
    numpy_name(_name)(partial(_quantile, _name))
