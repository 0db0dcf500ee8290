"""NumPy's reductions and scans that pass over NaNs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.graph.dtypes import is_inexact
from lanewise.ops.arguments import as_array, reduction_mask, wrong_value
from lanewise.ops.checks import require
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.statistics import variance


def _replacing(function: Any, neutral: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a, f"nan{function.__name__}")
    return function(
        np.where(np.isnan(a), neutral, a) if is_inexact(a.dtype) else a, *args, **kwargs
    )


def _counted(a: Any, where: Any, dtype: Any, function: str) -> Any:
    """Which elements count."""
    if not is_inexact(a.dtype):
        return where
    if dtype is not None and np.dtype(dtype).kind in "biu":
        raise wrong_value(function, "a float type", dtype=dtype)
    return a == a if where is True else (a == a) & reduction_mask(where, a)


@numpy_name("nanmean")
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=_counted(a, where, dtype, "nanmean"))


@numpy_name("nanvar")
def _nanvar(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **rest: Any) -> Any:
    counted = _counted(a, where, dtype, "nanvar")
    return variance(a, axis, dtype, is_inexact(a.dtype), where=counted, **rest)


@numpy_name("nanstd")
def _nanstd(a: Any, *args: Any, **kwargs: Any) -> Any:
    return np.sqrt(_nanvar(a, *args, **kwargs))


def _extreme(
    function: Any,
    loser: float,
    a: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = a if dtype is None else a.astype(dtype)
    if not is_inexact(a.dtype) or (initial is None and where is not True):
        return function(a, axis, keepdims=keepdims, initial=initial, where=where)
    counted = _counted(a, where, None, "")
    start = None if initial is None else loser
    best = function(np.where(counted, a, loser), axis, keepdims=keepdims, initial=start)
    best = np.where(np.any(counted, axis, keepdims=keepdims), best, math.nan)
    if initial is None:
        return best
    return (np.fmax if loser < 0 else np.fmin)(best, as_array(initial, "nanmax").astype(a.dtype))


def _position(
    function: Any, loser: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    if not is_inexact(a.dtype):
        return function(a, axis, keepdims=keepdims)
    found = function(np.where(np.isnan(a), loser, a), axis, keepdims=keepdims)
    require(np.any(a == a, axis), f"np.nan{function.__name__} met a slice that holds only NaNs")
    return found


numpy_names(
    {
        "nansum": partial(_replacing, np.sum, 0),
        "nanprod": partial(_replacing, np.prod, 1),
        "nancumsum": partial(_replacing, np.cumsum, 0),
        "nancumprod": partial(_replacing, np.cumprod, 1),
        **dict.fromkeys(["nanmax", "fmax.reduce"], partial(_extreme, np.max, -math.inf)),
        **dict.fromkeys(["nanmin", "fmin.reduce"], partial(_extreme, np.min, math.inf)),
        "nanargmax": partial(_position, np.argmax, -math.inf),
        "nanargmin": partial(_position, np.argmin, math.inf),
    }
)
