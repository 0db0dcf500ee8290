"""`reduce` and `accumulate` of the ufuncs, other than sums, products and plain extremes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL, computed_in
from lanewise.graph.nodes import refusal
from lanewise.graph.records import Scan
from lanewise.graph.shaping import integers
from lanewise.ops.arguments import (
    along,
    as_array,
    as_lines,
    reduced_axes,
    reduction_mask,
    wrong_value,
)
from lanewise.ops.checks import checked_axis
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.reduce import total_type
from lanewise.ops.rules import apply
from lanewise.ops.take import scatter
from lanewise.ops.tensor import Tensor

# These are associative and commutative, so the elements may be combined in any order.
_BITWISE = np.bitwise_and, np.bitwise_or, np.bitwise_xor
_LOGICAL = np.logical_and, np.logical_or, np.logical_xor
_EXTREMES = np.maximum, np.minimum, np.fmax, np.fmin
_REDUCED: list[Any] = [*_BITWISE, np.logical_xor, np.hypot, np.logaddexp2, np.gcd, np.lcm]
_ACCUMULATED: list[Any] = [*_BITWISE, *_LOGICAL, *_EXTREMES, np.hypot, np.logaddexp, np.logaddexp2]


def _in_loop_type(ufunc: Any, a: Any, dtype: Any) -> Any:
    a = a if dtype is None else a.astype(dtype)
    return a.astype(ufunc(a, a).dtype)


def _reduce(
    ufunc: Any,
    a: Any,
    axis: Any,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Each pass combines one half of a line with the other."""
    a, axes = _in_loop_type(ufunc, a, dtype), reduced_axes(axis, a.ndim)
    title, length = f"{ufunc.__name__}.reduce", math.prod(a.shape[i] for i in axes)
    if ufunc.identity is None and initial is None and (where is not True or length == 0):
        raise wrong_value(title, "a value, since there may be no element", initial=initial)
    neutral = np.array(1 if ufunc.identity is None else ufunc.identity).astype(a.dtype)[()]
    x = a if where is True else np.where(reduction_mask(where, a), a, neutral)
    x, shape = as_lines(x, axes, keepdims)
    x = x if length else np.full_like(x, neutral, shape=(*x.shape[:-1], 1))
    while (size := int(x.shape[-1])) > 1:
        pairs = ufunc(along(x, -1, 0, size // 2), along(x, -1, size // 2, size & -2))
        x = np.concatenate([pairs, along(x, -1, size & -2)], -1)
    if initial is not None:
        x = ufunc(as_array(initial, title).astype(a.dtype), x)
    elif length == 1 and ufunc.identity is not None:
        x = ufunc(neutral, x)
    return x.reshape(shape).copy()


def _accumulate(ufunc: Any, a: Any, axis: Any, dtype: Any = None) -> Any:
    a = _in_loop_type(ufunc, a, dtype)
    if ufunc in _LOGICAL:
        ufunc = _BITWISE[_LOGICAL.index(ufunc)]
    x = a.astype("u1" if a.dtype == BOOL else computed_in(a.dtype))
    return apply(Scan(ufunc.__name__, checked_axis(x, axis)), x).astype(a.dtype)


@numpy_name("add.reduceat")
def _sums_between(a: Any, indices: Any, axis: Any, dtype: Any = None) -> Any:
    """For positions that are known, and that rise."""
    axis, goal = checked_axis(a, axis), total_type(a, dtype)
    starts = np.array(() if type(indices) is Tensor else integers(indices, "indices"), int)
    lengths = np.diff(starts, append=int(a.shape[axis]))
    if not len(starts) or starts[0] < 0 or (lengths <= 0).any():
        raise refusal("np.add.reduceat can be traced only at rising indices that are not traced")
    x = along(a, axis, int(starts[0])).astype(goal).astype(computed_in(goal))
    totals: Any = np.zeros_like(x, shape=(*x.shape[:axis], len(starts), *x.shape[axis + 1 :]))
    groups = as_array(np.repeat(np.arange(len(starts)), lengths), "add.reduceat")
    return scatter(totals, groups, x, axis, "add").astype(goal)


for _ufunc in _REDUCED:
    numpy_name(f"{_ufunc.__name__}.reduce")(partial(_reduce, _ufunc))
for _ufunc in _ACCUMULATED:
    numpy_name(f"{_ufunc.__name__}.accumulate")(partial(_accumulate, _ufunc))
