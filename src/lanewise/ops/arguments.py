"""What NumPy's functions do to their arguments first: make arrays of them, and check them."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.graph.dtypes import BOOL, FLOAT16, FLOAT64, checked_dtype, is_bfloat
from lanewise.graph.nodes import DType, users_line
from lanewise.graph.shaping import checked_axes
from lanewise.ops.expressions import typed
from lanewise.ops.operators import numpy_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor


def as_array(value: Any, function: str) -> Any:
    """A Tensor, also of a list or a number. It is typed Any, to be passed to NumPy's functions."""
    if type(value) is Tensor:
        return value
    if type(value) is range:
        value = list(value)
    return Tensor(typed(numpy_operand(value, f"np.{function}"), None))


def promoted(function: str, *values: Any) -> list[Any]:
    """Arrays of their common type."""
    arrays = [as_array(value, function) for value in values]
    dtype = common_type(*(x.dtype for x in arrays))
    return [x if x.dtype == dtype else x.astype(dtype) for x in arrays]


def inexact(x: Any) -> Any:
    """Integers and bool become f64."""
    return x.astype(FLOAT64) if x.dtype.kind in "biu" else x


def cast(x: Any, dtype: Any, casting: Any, function: str) -> Any:
    """`x.astype(dtype)`, if NumPy's rule `casting` allows that."""
    goal: DType = checked_dtype(dtype, "dtype")
    source, target = (FLOAT16 if is_bfloat(each) else each for each in (x.dtype, goal))
    if not np.can_cast(source, target, casting):
        raise DTypeError(
            f"np.{function} would cast {x.dtype} to {goal}; "
            f"expected a cast that is {casting!r}{users_line()}"
        )
    return x if x.dtype == goal else x.astype(goal)


def one_axis(axis: Any, rank: int, name: str = "axis") -> int:
    if isinstance(axis, tuple | list):
        raise DTypeError(f"{name} is {axis!r}; expected one integer{users_line()}")
    return checked_axes(axis, rank, name)[0]


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """For a ufunc's `reduce`, which lets a scalar have one axis."""
    if axis is None or (rank == 0 and axis in (0, -1)):
        return tuple(range(rank))
    return checked_axes(axis, rank)


def as_lines(x: Any, axes: Collection[int], keepdims: bool) -> tuple[Any, list[int]]:
    """With the reduced axes as the last one; and the result's shape."""
    kept = [size for i, size in enumerate(x.shape) if i not in axes]
    moved = x.transpose(sorted(range(x.ndim), key=lambda i: i in axes))
    lines = moved.reshape(*kept, math.prod([x.shape[i] for i in axes]))
    return lines, [1 if i in axes else n for i, n in enumerate(x.shape)] if keepdims else kept


def reduction_mask(where: Any, a: Any) -> Any:
    """The argument `where`, in the shape of `a`."""
    mask = as_array(where, "where")
    if mask.dtype != BOOL and isinstance(where, np.ndarray):
        raise DTypeError(f"where is {mask.dtype}; expected bools{users_line()}")
    return np.broadcast_to(mask.astype(BOOL), a.shape)


def with_rank(x: Any, rank: int) -> Any:
    """With leading axes of size 1, if it has fewer."""
    return x if x.ndim >= rank else x.reshape((1,) * (rank - x.ndim) + x.shape)


def along(x: Any, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Any:
    """A slice of one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


def wrong_shape(function: str, expected: str, **arrays: Any) -> ShapeError:
    given = " and ".join(f"{name} has the shape {x.shape}" for name, x in arrays.items())
    return ShapeError(f"in np.{function}, {given}; expected {expected}{users_line()}")


def wrong_value(function: str, expected: str, **values: Any) -> ArgumentError:
    given = " and ".join(f"{name} is {value!r}" for name, value in values.items())
    return ArgumentError(f"in np.{function}, {given}; expected {expected}{users_line()}")
