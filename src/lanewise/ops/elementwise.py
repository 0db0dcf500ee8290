"""The public element-wise functions, other than activations."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.dtypes import check_zero_point, checked_dtype
from lanewise.ops.expressions import clipped
from lanewise.ops.operands import to_operand
from lanewise.ops.public import operation
from lanewise.ops.tensor import Tensor, applied, as_tensor, elementwise

__all__ = [
    "abs",
    "absd",
    "clip",
    "exp",
    "log",
    "maximum",
    "minimum",
    "quantize",
    "round",
    "rounding_average",
    "saturating_add",
    "saturating_cast",
    "saturating_sub",
    "sqrt",
    "square",
    "where",
]


@operation
def exp(x: Any) -> Tensor:
    """e to the power of `x`.

    >>> lw.exp(np.array([-2.0, 0.5, 3.0])).round(3)
    array([ 0.135,  1.649, 20.086])
    """
    return applied("exp", x=x)


@operation
def log(x: Any) -> Tensor:
    """The natural logarithm.

    >>> lw.log(np.array([1.0, 10.0])).round(3)
    array([0.   , 2.303])
    """
    return applied("log", x=x)


@operation
def sqrt(x: Any) -> Tensor:
    """The square root.

    >>> lw.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """
    return applied("sqrt", x=x)


@operation
def square(x: Any) -> Tensor:
    """`x * x`.

    >>> lw.square(np.array([-2.0, 0.5, 3.0]))
    array([4.  , 0.25, 9.  ])
    """
    return applied("square", x=x)


@operation
def abs(x: Any) -> Tensor:
    """The absolute value.

    >>> lw.abs(np.array([-2.0, 0.5, 3.0]))
    array([2. , 0.5, 3. ])
    """
    return applied("absolute", x=x)


@operation
def round(x: Any) -> Tensor:
    """The nearest whole number, with halves going to the even one. The type stays.

    >>> lw.round(np.array([0.5, 1.5, 2.6]))
    array([0., 2., 3.])
    """
    return applied("round", x=x)


@operation
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` is true, and `y` elsewhere.

    >>> x = np.array([-2.0, 0.5, 3.0])
    >>> lw.where(x > 0, x, 9)
    array([9. , 0.5, 3. ])
    """
    return applied("where", condition=condition, x=x, y=y)


@operation
def minimum(a: Any, b: Any) -> Tensor:
    """The lesser of the two. NaN propagates.

    >>> lw.minimum(np.array([-2.0, 0.5, 3.0]), 1)
    array([-2. ,  0.5,  1. ])
    """
    return applied("minimum", a=a, b=b)


@operation
def maximum(a: Any, b: Any) -> Tensor:
    """The greater of the two. NaN propagates.

    >>> lw.maximum(np.array([-2.0, 0.5, 3.0]), 1)
    array([1., 1., 3.])
    """
    return applied("maximum", a=a, b=b)


@operation
def absd(a: Any, b: Any) -> Tensor:
    """The absolute difference. For integers it is unsigned, so it cannot wrap.

    >>> lw.absd(np.int8([-100, 3]), np.int8([100, 5]))
    array([200,   2], dtype=uint8)
    """
    return applied("absd", a=a, b=b)


@operation
def saturating_add(a: Any, b: Any) -> Tensor:
    """The sum of integers, held within the range of their type.

    >>> lw.saturating_add(np.uint8([100, 200]), 100)
    array([200, 255], dtype=uint8)
    """
    return applied("saturating_add", a=a, b=b)


@operation
def saturating_sub(a: Any, b: Any) -> Tensor:
    """The difference of integers, held within the range of their type.

    >>> lw.saturating_sub(np.uint8([50, 200]), 100)
    array([  0, 100], dtype=uint8)
    """
    return applied("saturating_sub", a=a, b=b)


@operation
def rounding_average(a: Any, b: Any) -> Tensor:
    """`(a + b + 1) >> 1` of integers, computed without overflow.

    >>> lw.rounding_average(np.uint8([1, 255]), np.uint8([2, 255]))
    array([  2, 255], dtype=uint8)
    """
    return applied("rounding_average", a=a, b=b)


@operation
def clip(x: Any, low: Any, high: Any) -> Tensor:
    """`minimum(maximum(x, low), high)`. A bound of None does not apply.

    >>> lw.clip(np.array([-2.0, 0.5, 3.0]), 0, 1)
    array([0. , 0.5, 1. ])
    """
    low = None if low is None else to_operand(low, "low")
    high = None if high is None else to_operand(high, "high")
    return Tensor(clipped(to_operand(x, "x"), low, high))


@operation
def saturating_cast(x: Any, dtype: Any) -> Tensor:
    """`x` held within the range of `dtype`. Floats round half to even, and NaN becomes 0.

    >>> lw.saturating_cast(np.array([-5.0, 2.5, 300.0]), np.uint8)
    array([  0,   2, 255], dtype=uint8)
    """
    return elementwise("saturating_cast", as_tensor(x, "x"), dtype=checked_dtype(dtype, "dtype"))


@operation
def quantize(x: Any, scale: Any, zero_point: Any = 0, dtype: Any = np.int8) -> Tensor:
    """`x / scale`, rounded half to even, plus the zero point, and held within `dtype`.

    The zero point must fit `dtype`.

    >>> lw.quantize(np.array([-1.0, 0.26, 50.0]), 0.25)
    array([ -4,   1, 127], dtype=int8)
    """
    goal = checked_dtype(dtype, "dtype")
    if goal.kind not in "iu":
        raise DTypeError(f"dtype is {goal}; expected an integer type")
    if isinstance(zero_point, int | np.integer):
        check_zero_point(int(zero_point), goal)
    return applied("quantize", goal, x=x, scale=scale, zero_point=zero_point)
