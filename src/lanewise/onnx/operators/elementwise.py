"""Arithmetic, comparisons, logic, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT64, UINT64, computed_in, is_bfloat, is_float
from lanewise.graph.known import known_array
from lanewise.graph.nodes import DType
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, cast_to, number_for, one_of
from lanewise.ops.tensor import Tensor, elementwise
from lanewise.ops.widening import widened

_UNARY = {
    "Abs": "absolute",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "BitwiseNot": "invert",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "IsNaN": "isnan",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Not": "logical_not",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}


def _unary(name: str) -> Callable[[Value], Value]:
    ufunc = getattr(np, name)
    return lambda x, /: elementwise(name, x) if type(x) is Tensor else ufunc(x)


def _binary(name: str) -> Callable[[Value, Value], Value]:
    ufunc = getattr(np, name)
    return lambda a, b, /: elementwise(name, a, b) if type(a) is Tensor else ufunc(a, b)


def _variadic(name: str) -> Callable[..., Value]:
    combine = _binary(name)
    return lambda first, /, *others: functools.reduce(combine, others, first)


for _operator, _name in _UNARY.items():
    operator(_operator, folds=True)(_unary(_name))
for _operator, _name in _BINARY.items():
    operator(_operator, folds=True)(_binary(_name))
for _operator, _name in (("Min", "minimum"), ("Max", "maximum")):
    operator(_operator, folds=True)(_variadic(_name))
_added = _variadic("add")


@operator("Sum", folds=True)
def total(first: Value, /, *others: Value) -> Value:
    start = first if len(others) < 2 else widened(first)
    return _added(start, *others).astype(first.dtype, copy=False)


@operator("Mean", folds=True)
def mean(first: Value, /, *others: Value) -> Value:
    return (_added(widened(first), *others) / (1 + len(others))).astype(first.dtype)


@operator("Div", folds=True)
def divide(a: Value, b: Value, /) -> Value:
    if is_float(a.dtype):
        return a / b
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b  # towards zero


@operator("Mod", folds=True)
def modulo(a: Value, b: Value, /, *, fmod: int = 0) -> Value:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@operator("Pow", folds=True)
def power(base: Value, exponent: Value, /) -> Value:
    known = known_array(exponent.node) if type(exponent) is Tensor else exponent
    number = known.item() if known is not None and known.size == 1 else None
    if number in (2, 3) and exponent.ndim <= base.ndim:
        x = base if type(base) is Tensor else widened(base)
        y = x * x if number == 2 else x * x * x
    elif not is_float(base.dtype):
        y = _power_of_integers(base, exponent)
    elif is_float(exponent.dtype):
        y = np.power(base, exponent)
    else:  # the sign depends on the exponent's last bit, which a float may lack
        y = np.power(base, exponent.astype(computed_in(base.dtype)))
        if number is None or abs(number) > 1 << 24:
            y = np.where(exponent & 1 != 0, np.copysign(y, base), np.abs(y))
    return y.astype(base.dtype, copy=False)


def _power_of_integers(base: Value, exponent: Value) -> Value:
    """Exact, and wrapping, for a whole exponent. What is not whole is rounded towards 0."""
    if is_float(exponent.dtype):
        real = exponent.astype(FLOAT64)
        is_whole = (np.floor(real) == real) & (np.abs(real) < 2.0**63)
        exact = _power_of_integers(base, np.where(is_whole, real, 0).astype(INT64))
        return np.where(is_whole, exact, cast_to(np.power(base.astype(FLOAT64), real), base.dtype))
    # NumPy refuses negative exponents, and takes mixed signs through f64.
    is_negative = exponent < 0
    count = np.where(is_negative, exponent & 1, exponent)
    unsigned = UINT64 if max(base.itemsize, count.itemsize) > 4 else np.uint32
    y = np.power(base.astype(unsigned), count.astype(unsigned)).astype(base.dtype)
    return np.where(is_negative & (np.abs(base) != 1), 0, y)


@operator("BitShift", folds=True)
def shift(x: Value, count: Value, /, *, direction: str) -> Value:
    is_left = one_of(direction, "direction", "LEFT", "RIGHT") == "LEFT"
    return np.left_shift(x, count) if is_left else np.right_shift(x, count)


@operator("IsInf", folds=True)
def is_infinite(x: Value, /, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@operator("Where", folds=True)
def where(condition: Value, x: Value, y: Value, /) -> Value:
    return np.where(condition, x, y)


@operator("Clip", folds=True)
def clip(x: Value, min: Any = None, max: Any = None, *, opset: int) -> Value:
    if is_float(x.dtype):  # a missing bound is the last finite number, of f32 in an attribute
        limit = _largest(FLOAT32 if x.dtype == FLOAT64 and opset < 11 else x.dtype)
        low, high = -limit if min is None else min, limit if max is None else max
        return np.clip(x, low, high).astype(x.dtype, copy=False)
    if min is None or max is None:
        x = x if min is None else np.maximum(x, min)
        return x if max is None else np.minimum(x, max)
    return np.clip(x, min, max)


def _largest(dtype: DType) -> float:
    return float.fromhex("0x1.fep127") if is_bfloat(dtype) else float(np.finfo(dtype).max)


@operator("Cast", folds=True, since=6)
def cast(x: Value, /, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return cast_to(x, dtype_of(to))


@operator("CastLike", shape_only="like", folds=True)
def cast_like(x: Value, like: Value, /, *, saturate: int = 1, round_mode: str = "") -> Value:
    return cast_to(x, like.dtype)


@operator("BitCast", folds=True)
def bit_cast(x: Value, /, *, to: int) -> Value:
    return x.view(dtype_of(to))


@operator("Erf")
def erf(x: Tensor, /) -> Tensor:
    return elementwise("erf", x, dtype=x.dtype)


@operator("Relu")
def relu(x: Tensor, /) -> Tensor:
    return elementwise("relu", x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, /, *, alpha: float = 0.01) -> Tensor:
    return elementwise("relu", x, alpha)


@operator("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor, /) -> Tensor:
    return elementwise("relu", x, slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return elementwise("where", x > np.float32(alpha), x, 0)


@operator("Elu")
def elu(x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return elementwise("elu", x, alpha)


@operator("Celu")
def celu(x: Value, /, *, alpha: float = 1.0) -> Tensor:
    return elementwise("where", x > 0, x, alpha * np.expm1(x / alpha))


@operator("Selu")
def selu(x: Tensor, /, *, alpha: float = 1.67326319217, gamma: float = 1.05070102215) -> Value:
    return gamma * elementwise("elu", x, alpha)


@operator("Sigmoid")
def sigmoid(x: Tensor, /) -> Tensor:
    return elementwise("sigmoid", x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, /, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return elementwise("hardsigmoid", x, alpha, beta)


@operator("HardSwish")
def hard_swish(x: Tensor, /) -> Tensor:
    return elementwise("hardswish", x, 1 / 6, 0.5)


@operator("Swish")
def swish(x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return elementwise("silu", x, alpha)


@operator("Gelu")
def gelu(x: Tensor, /, *, approximate: str = "none") -> Tensor:
    is_exact = one_of(approximate, "approximate", "none", "tanh") == "none"
    return elementwise("gelu" if is_exact else "gelu_tanh", x)


@operator("SwiGLU")
def swish_gate(gate: Tensor, x: Tensor, /, *, alpha: float = 1.0) -> Value:
    return swish(gate, alpha=alpha) * x


@operator("GeGLU")
def gelu_gate(gate: Tensor, x: Tensor, /, *, approximate: str = "none") -> Value:
    return gelu(gate, approximate=approximate) * x


@operator("Mish")
def mish(x: Tensor, /) -> Tensor:
    return elementwise("mish", x)


@operator("Softplus")
def softplus(x: Tensor, /) -> Tensor:
    return elementwise("softplus", x, 1)


@operator("Softsign")
def softsign(x: Value, /) -> Value:
    return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))


@operator("Shrink")
def shrink(x: Value, /, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    limit, shift = np.float32(lambd), number_for(x, bias)
    return np.where(x < -limit, x + shift, np.where(x > limit, x - shift, 0)).astype(x.dtype)
