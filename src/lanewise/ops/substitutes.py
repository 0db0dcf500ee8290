"""Calls that ask a traced value for its contents, although they can be traced.

NumPy does not look for traced values inside lists, and SciPy's Python functions offer no protocol.
Where such a call has failed, `dispatch/freshness/interception.py` makes it through these.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.graph.nodes import refusal
from lanewise.ops.arguments import as_array, inexact
from lanewise.ops.pytrees import holds
from lanewise.ops.tensor import Tensor


def _with_arrays(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    arrays = [
        as_array(x, function.__name__) if type(x) in (list, tuple) and holds(x, Tensor) else x
        for x in args
    ]
    return function(*arrays, **kwargs)


def _softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _shifted(x: Any, axis: Any) -> tuple[Any, Any]:
    """Less the highest element, if that is finite; and what was taken off."""
    highest = x.max(axis, keepdims=True, initial=-math.inf)
    shift = np.where(np.isfinite(highest), highest, 0)
    return x - shift, shift


def _log_softmax(x: Any, axis: Any = None) -> Any:
    x, _ = _shifted(inexact(x), axis)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is not None or return_sign:
        raise refusal("scipy.special.logsumexp with b or return_sign cannot be traced")
    x, shift = _shifted(np.atleast_1d(inexact(a)), axis)
    # The highest term is 1. Apart from it, the others keep their digits.
    tops = (x == 0).sum(axis, x.dtype, keepdims=True)
    y = np.log1p(np.where(x == 0, 0, np.exp(x)).sum(axis, keepdims=True) + (tops - 1)) + shift
    return y if keepdims else Tensor.wrap(y.squeeze(axis).node)


OF_SCIPY = {"softmax": _softmax, "log_softmax": _log_softmax, "logsumexp": _logsumexp}


def _of_scipy(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args or not holds(args[0], Tensor):
        return original(*args, **kwargs)
    x = as_array(args[0], original.__name__)
    if x.dtype.kind == "c":
        raise refusal(f"scipy.special.{original.__name__} cannot be traced for complex numbers")
    ours: Any = OF_SCIPY[original.__name__]
    return ours(x, *args[1:], **kwargs)


def substitute_for(callee: Any) -> Callable[..., Any] | None:
    kind = type(callee)
    is_method = kind is type(np.add.reduce) and type(callee.__self__) is np.ufunc
    if kind is np.ufunc or kind is type(np.sum) or is_method:
        return partial(_with_arrays, callee)
    is_scipys = kind is type(substitute_for) and str(callee.__module__).startswith("scipy.special.")
    return partial(_of_scipy, callee) if is_scipys and callee.__name__ in OF_SCIPY else None


class AxisJoiner:
    """Stands for `np.r_` or `np.c_`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        entries = key if type(key) is tuple else (key,)
        if not holds(entries, Tensor) or isinstance(entries[0], str):
            return self._original[key]
        parts = [
            x if isinstance(x, int | float) else as_array(np.r_[x] if type(x) is slice else x, "r_")
            for x in entries
        ]
        dtype = np.result_type(*parts)  # Python's numbers are weak here
        arrays = [np.atleast_1d(as_array(x, "r_").astype(dtype)) for x in parts]
        if self._original is np.r_:
            return np.concatenate(arrays)
        return np.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], -1)
