"""The element-wise functions. Each works on arrays, inside `jit`, and as `post`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.dtypes import check_zero_point, checked_dtype
from lanewise.ops.expressions import apply_function, clipped
from lanewise.ops.operands import to_operand
from lanewise.ops.public import operation
from lanewise.ops.tensor import Tensor, as_tensor, elementwise


def _apply(function: str, dtype: Any = None, /, **operands: Any) -> Tensor:
    nodes = [to_operand(value, name) for name, value in operands.items()]
    return Tensor(apply_function(function, nodes, dtype))


@operation
def relu(x: Any, slope: Any = 0) -> Tensor:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return _apply("relu", x=x, slope=slope)


@operation
def elu(x: Any, alpha: Any = 1) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _apply("elu", x=x, alpha=alpha)


@operation
def silu(x: Any, alpha: Any = 1) -> Tensor:
    """`x * sigmoid(alpha * x)`, also called swish."""
    return _apply("silu", x=x, alpha=alpha)


@operation
def softplus(x: Any, beta: Any = 1) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`."""
    return _apply("softplus", x=x, beta=beta)


@operation
def hardsigmoid(x: Any, alpha: Any = 1 / 6, beta: Any = 0.5) -> Tensor:
    """`clip(alpha * x + beta, 0, 1)`."""
    return _apply("hardsigmoid", x=x, alpha=alpha, beta=beta)


@operation
def hardswish(x: Any, alpha: Any = 1 / 6, beta: Any = 0.5) -> Tensor:
    """`x * hardsigmoid(x, alpha, beta)`."""
    return _apply("hardswish", x=x, alpha=alpha, beta=beta)


@operation
def gelu(x: Any) -> Tensor:
    """`x * (1 + erf(x / sqrt(2))) / 2`."""
    return _apply("gelu", x=x)


@operation
def gelu_tanh(x: Any) -> Tensor:
    """The approximation of `gelu` by `tanh`, as in GPT-2."""
    return _apply("gelu_tanh", x=x)


@operation
def sigmoid(x: Any) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _apply("sigmoid", x=x)


@operation
def mish(x: Any) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _apply("mish", x=x)


@operation
def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent."""
    return _apply("tanh", x=x)


@operation
def erf(x: Any) -> Tensor:
    """The error function."""
    return _apply("erf", x=x)


@operation
def exp(x: Any) -> Tensor:
    """e to the power of `x`."""
    return _apply("exp", x=x)


@operation
def log(x: Any) -> Tensor:
    """The natural logarithm."""
    return _apply("log", x=x)


@operation
def sqrt(x: Any) -> Tensor:
    """The square root."""
    return _apply("sqrt", x=x)


@operation
def square(x: Any) -> Tensor:
    """`x * x`."""
    return _apply("square", x=x)


@operation
def abs(x: Any) -> Tensor:
    """The absolute value."""
    return _apply("absolute", x=x)


@operation
def round(x: Any) -> Tensor:
    """The nearest whole number, with halves going to the even one. The type stays."""
    return _apply("round", x=x)


@operation
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` is true, and `y` elsewhere."""
    return _apply("where", condition=condition, x=x, y=y)


@operation
def minimum(a: Any, b: Any) -> Tensor:
    """The lesser of the two. NaN propagates."""
    return _apply("minimum", a=a, b=b)


@operation
def maximum(a: Any, b: Any) -> Tensor:
    """The greater of the two. NaN propagates."""
    return _apply("maximum", a=a, b=b)


@operation
def absd(a: Any, b: Any) -> Tensor:
    """The absolute difference. For integers it is unsigned, so it cannot wrap."""
    return _apply("absd", a=a, b=b)


@operation
def saturating_add(a: Any, b: Any) -> Tensor:
    """The sum of integers, held within the range of their type."""
    return _apply("saturating_add", a=a, b=b)


@operation
def saturating_sub(a: Any, b: Any) -> Tensor:
    """The difference of integers, held within the range of their type."""
    return _apply("saturating_sub", a=a, b=b)


@operation
def rounding_average(a: Any, b: Any) -> Tensor:
    """`(a + b + 1) >> 1` of integers, computed without overflow."""
    return _apply("rounding_average", a=a, b=b)


@operation
def clip(x: Any, low: Any, high: Any) -> Tensor:
    """`minimum(maximum(x, low), high)`. A bound of None does not apply."""
    low = None if low is None else to_operand(low, "low")
    high = None if high is None else to_operand(high, "high")
    return Tensor(clipped(to_operand(x, "x"), low, high))


@operation
def saturating_cast(x: Any, dtype: Any) -> Tensor:
    """`x` held within the range of `dtype`. Floats round half to even, and NaN becomes 0."""
    return elementwise("saturating_cast", as_tensor(x, "x"), dtype=checked_dtype(dtype, "dtype"))


@operation
def quantize(x: Any, scale: Any, zero_point: Any = 0, dtype: Any = np.int8) -> Tensor:
    """`x / scale`, rounded half to even, plus the zero point, and held within `dtype`."""
    goal = checked_dtype(dtype, "dtype")
    if goal.kind not in "iu":
        raise DTypeError(f"dtype is {goal}; expected an integer type")
    if isinstance(zero_point, int | np.integer):
        check_zero_point(int(zero_point), goal)
    return _apply("quantize", goal, x=x, scale=scale, zero_point=zero_point)
