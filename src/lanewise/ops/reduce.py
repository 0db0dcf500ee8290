"""Sums, means and extremes, as NumPy's."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    checked_dtype,
    computed_in,
    is_float,
    is_inexact,
)
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import DType, Node, users_line
from lanewise.graph.records import Reduce
from lanewise.graph.shaping import checked_axes
from lanewise.ops.arguments import as_array, inexact, reduced_axes, reduction_mask, wrong_value
from lanewise.ops.counts import divided_by_count
from lanewise.ops.expressions import typed
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.operands import to_operand
from lanewise.ops.public import operation
from lanewise.ops.rules import apply, gradient
from lanewise.ops.tensor import Tensor, as_tensor, elementwise

__all__ = ["max", "mean", "min", "sum"]


@operation
def sum(x: Any, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `axis`, by default over all. Small integers are summed in 64 bits.

    >>> lw.sum(np.array([[1, 2], [3, 4]]), axis=0)
    array([4, 6])
    """
    x = as_tensor(x, "x")
    goal = total_type(x, dtype)
    return _total(x, _axes(x, axis), keepdims, goal).astype(goal)


@operation
def mean(x: Any, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `axis`, by default over all. That of integers is float64.

    >>> lw.mean(np.array([[1, 2], [3, 4]]), axis=1)
    array([1.5, 3.5])
    """
    x = as_tensor(x, "x")
    if dtype is None:
        dtype = x.dtype if is_inexact(x.dtype) else FLOAT64
    axes, goal = _axes(x, axis), checked_dtype(dtype, "dtype")
    count = math.prod(x.shape[axis] for axis in axes)
    if is_float(goal) and not is_inexact(x.dtype) and count << 8 * x.dtype.itemsize < 1 << 63:
        total = _total(x, axes, keepdims, INT64)  # exact, and faster than converting each element
    else:
        total = _total(x, axes, keepdims, goal)
    quotient = divided_by_count(total, count)
    return quotient.astype(goal)


@operation
def min(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element over `axis`, by default over all. NaN propagates.

    >>> lw.min(np.array([[1, 2], [3, 4]]), axis=1)
    array([1, 3])
    """
    return _extreme("min", as_tensor(x, "x"), axis, keepdims)


@operation
def max(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis`, by default over all. NaN propagates.

    >>> lw.max(np.array([[1, 2], [3, 4]]), axis=1)
    array([2, 4])
    """
    return _extreme("max", as_tensor(x, "x"), axis, keepdims)


@gradient(Reduce)
def _gradient(node: Reduce, g: Tensor, y: Tensor, x: Tensor) -> Any:
    """Equal extremes share the gradient, as in PyTorch's `amax`."""
    kept = [1 if axis in node.axes else size for axis, size in enumerate(x.shape)]
    if node.kind == "sum":
        return [np.broadcast_to(g.reshape(kept), x.shape)]
    is_extreme = x.astype(node.dtype) == y.reshape(kept).astype(node.dtype)  # as they are stored
    share = g.reshape(kept) / sum(is_extreme, node.axes, True, dtype=g.dtype)
    return [np.where(is_extreme, share, 0)]


@numpy_name("sum", "add.reduce")
def _numpy_sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    total = sum(masked(a, where, 0), reduced_axes(axis, a.ndim), keepdims, dtype=dtype)
    return total if initial is None else total + initial_value(initial, total.dtype)


@numpy_name("mean")
def _numpy_mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = as_array(a, "mean")
    if where is True:
        return mean(a, axis, keepdims, dtype=dtype)
    goal = inexact(a).dtype if dtype is None else checked_dtype(dtype, "dtype")
    total = sum(masked(a, where, 0), axis, keepdims, dtype=computed_in(goal))
    return (total / sum(reduction_mask(where, a), axis, keepdims)).astype(goal)


def _numpy_extreme(
    kind: str,
    a: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a, axes = a if dtype is None else a.astype(dtype), reduced_axes(axis, a.ndim)
    if initial is None:
        if where is not True:
            raise wrong_value(kind, "a value, since `where` may leave no element", initial=None)
        return _extreme(kind, as_tensor(a, "x"), axes, keepdims)
    start = initial_value(initial, a.dtype)
    if a.size == 0:
        return np.full_like(sum(a, axes, keepdims), start, a.dtype)
    best = _extreme(kind, as_tensor(masked(a, where, start), "x"), axes, keepdims)
    return elementwise(f"{kind}imum", start, best)


numpy_name("min", "amin", "minimum.reduce")(partial(_numpy_extreme, "min"))
numpy_name("max", "amax", "maximum.reduce")(partial(_numpy_extreme, "max"))


def initial_value(value: Any, dtype: DType) -> Tensor:
    """A reduction's `initial`, which NumPy converts as it would for an assignment."""
    operand = to_operand(value, "initial")
    start = Tensor(operand if type(operand) is Node else typed(operand, dtype))
    if start.ndim:
        raise ShapeError(f"initial has the shape {start.shape}; expected a scalar{users_line()}")
    return start.astype(dtype)


def masked(a: Any, where: Any, neutral: Any) -> Any:
    """`a` with the neutral value wherever a reduction's `where` is false."""
    if where is True:
        return a
    return elementwise("where", reduction_mask(where, a), a, initial_value(neutral, a.dtype))


def total_type(x: Tensor, dtype: Any) -> DType:
    """NumPy's type for a sum or a product of the elements, unless `dtype` states one."""
    if dtype is None:
        return x.dtype if is_inexact(x.dtype) else UINT64 if x.dtype.kind == "u" else INT64
    return checked_dtype(dtype, "dtype")


def _axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim) if axis is None else sorted(checked_axes(axis, x.ndim)))


def _reduce(kind: str, x: Tensor, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Tensor:
    sizes = enumerate(x.shape)
    shape = tuple(1 if i in axes else size for i, size in sizes if keepdims or i not in axes)
    return apply(Reduce(shape, dtype, kind, x.shape, axes, Formula.identity(x.dtype)), x)


def _total(x: Tensor, axes: tuple[int, ...], keepdims: bool, goal: DType) -> Tensor:
    """The sum for a result of type `goal`, not yet rounded to a 16-bit float."""
    if goal == BOOL:
        return _total(x.astype(BOOL), axes, keepdims, INT64).astype(BOOL)
    if x.dtype == BOOL:  # any byte but 0 is true, and masks from image libraries hold 255
        x = elementwise("promote", x, dtype="u1")
    if (is_float(x.dtype) and not is_float(goal)) or "c" in (x.dtype.kind, goal.kind):
        x = x.astype(goal)
    return _reduce("sum", x, axes, keepdims, computed_in(goal))


def _extreme(kind: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = _axes(x, axis)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"x has the shape {x.shape}; expected at least one element along the axes {axes}, "
            f"since the {kind} of none is undefined"
        )
    return _reduce(kind, x, axes, keepdims, x.dtype)
