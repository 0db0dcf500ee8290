"""Reductions and shifts as pandas and xarray do them, for which a NaN is a missing value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.ops.labels.program import untraceable

REDUCTIONS = "sum", "prod", "mean", "var", "std", "min", "max", "median", "count", "any", "all"
_NEUTRAL = {"sum": 0, "prod": 1, "min": math.inf, "max": -math.inf, "cumsum": 0, "cumprod": 1}


def is_missing(x: Any) -> Any:
    return np.isnan(x) if x.dtype.kind in "fc" else np.zeros_like(x, bool)


def reduced(name: str, x: Any, axes: tuple[int, ...], skips: bool, ddof: int) -> Any:
    is_logical = name in ("any", "all")
    if x.dtype.kind == "c" or (is_logical and x.dtype != bool) or not x.size or ddof not in (0, 1):
        untraceable(f"this {name} of {x.dtype} values")
    if name == "count":
        return np.sum(~is_missing(x), axes)
    if not skips or x.dtype.kind != "f":
        return getattr(np, name)(x, axes, **({"ddof": ddof} if name in ("var", "std") else {}))
    if name == "median":
        return np.nanmedian(x, axes)
    is_there = ~np.isnan(x)
    count = np.sum(is_there, axes, keepdims=True).astype(x.dtype)
    if name in _NEUTRAL:
        result = getattr(np, name)(np.where(is_there, x, _NEUTRAL[name]), axes, keepdims=True)
        result = np.where(count > 0, result, np.nan) if name in ("min", "max") else result
    else:
        result = np.sum(np.where(is_there, x, 0), axes, keepdims=True) / count
    if name in ("var", "std"):
        squares = np.sum(np.where(is_there, x - result, 0) ** 2, axes, keepdims=True)
        result = np.where(count > ddof, squares / (count - ddof), np.nan)
    result = result.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])
    return (np.sqrt(result) if name == "std" else result)[()]


def accumulated(name: str, x: Any, axis: int) -> Any:
    """A missing value changes nothing."""
    filled = np.where(np.isnan(x), _NEUTRAL[name], x) if x.dtype.kind == "f" else x
    return getattr(np, name)(filled, axis)


def shifted(x: Any, periods: int, axis: int) -> Any:
    """NaNs move in, so `x` holds floats."""
    size, before = x.shape[axis], (slice(None),) * axis
    gap = np.full_like(x[(*before, slice(abs(periods)))], np.nan)
    if abs(periods) >= size:
        return gap
    kept = x[(*before, slice(max(-periods, 0), size - max(periods, 0)))]
    return np.concatenate([gap, kept] if periods > 0 else [kept, gap], axis)
