"""Arithmetic, comparisons and conversions. Operands are converted to the result's type first."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from lanewise.graph.dtypes import BOOL, computed_in, is_float
from lanewise.graph.nodes import DType
from lanewise.ops.checks import require
from lanewise.ops.special import SPECIAL
from lanewise.ops.tensor import Tensor, elementwise
from lanewise.torch.operators.table import Function, operator
from lanewise.torch.operators.values import (
    DTYPES,
    Value,
    converted,
    is_number,
    number_as,
    operand_as,
    scaled,
    spread,
    tensor_as,
)


def _operands(values: Any, dtype: DType) -> list[Value]:
    """Strings and None are options, and stay. At least one operand becomes a Tensor."""
    operands = [x if x is None or type(x) is str else operand_as(x, dtype) for x in values]
    if Tensor not in map(type, operands):
        operands[0] = tensor_as(operands[0], dtype)
    return operands


def formula(names: str, **options: Any) -> Callable[[Function], Function]:
    """Enters a function of operands that have the result's type, or f32 for a 16-bit float."""

    def enter(function: Function) -> Function:
        def spelling(*values: Value, dtype: DType) -> Value:
            return function(*_operands(values, computed_in(dtype)))

        operator(names, **options)(spelling)
        return function

    return enter


def _function(name: str, *values: Value, dtype: DType) -> Value:
    return elementwise(name, *_operands(values, dtype))


_BITWISE = "Tensor|Scalar|Scalar_Tensor"
_SAME_NAMES = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt erf erfc sigmoid"
_SAME_NAMES += " reciprocal maximum minimum fmax fmin hypot nextafter logaddexp logaddexp2"
_SAME_NAMES += " logical_and logical_or logical_xor logical_not deg2rad rad2deg"
_FUNCTIONS = {
    **{name: name for name in _SAME_NAMES.split()},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{f"bitwise_{name}.{_BITWISE}": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "bitwise_left_shift.Tensor|Tensor_Scalar|Scalar_Tensor __lshift__.Tensor|Scalar": "left_shift",
    "bitwise_right_shift.Tensor|Tensor_Scalar|Scalar_Tensor": "right_shift",
    "__rshift__.Tensor|Scalar": "right_shift",
    "bitwise_not": "invert",
    "abs": "absolute",
    "neg": "negative",
    "mul.Tensor|Scalar": "multiply",
    "div.Tensor|Scalar true_divide.Tensor": "divide",
    "copysign.Tensor|Scalar": "copysign",
    "clamp_min.|Tensor": "maximum",
    "clamp_max.|Tensor": "minimum",
    "lgamma": "gammaln",
    "special_erfcx": "erfcx",
}
for _names, _name in _FUNCTIONS.items():
    operator(_names)(partial(_function, _name))

for _name in ("entr", "log_ndtr", "xlog1py"):
    formula(f"special_{_name}")(SPECIAL[_name])
formula("xlogy.Tensor")(SPECIAL["xlogy"])
formula("rsqrt")(lambda x: 1 / np.sqrt(x))
formula("frac")(lambda x: x - np.trunc(x))
formula("sinc")(np.sinc)


def _rounding(name: str, x: Value) -> Value:
    return elementwise(name, x) if is_float(x.dtype) else x


for _name in ("floor", "ceil", "trunc", "round"):
    operator(_name)(partial(_rounding, "rint" if _name == "round" else _name))


@formula("round.decimals")
def _round_to(x: Value, decimals: Value) -> Value:
    power = 10.0 ** abs(decimals)
    return np.rint(x * power) / power if decimals >= 0 else np.rint(x / power) * power


def _test(name: str, x: Value) -> Value:
    return elementwise(name, x)


for _name in ("isnan", "isinf", "signbit"):
    operator(_name)(partial(_test, _name))
operator("isposinf")(lambda x: x == math.inf)
operator("isneginf")(lambda x: x == -math.inf)


def _comparison(name: str, a: Value, b: Value, *, examples: Any) -> Value:
    plain = [1 if isinstance(x, torch.SymInt) else x for x in examples]
    plain = [1.0 if isinstance(x, torch.SymFloat) else x for x in plain]
    dtype = DTYPES[torch.result_type(*plain)]
    return elementwise(name, *_operands((a, b), dtype))


_COMPARISONS = "equal not_equal less less_equal greater greater_equal"
for _name, _ours in zip(("eq", "ne", "lt", "le", "gt", "ge"), _COMPARISONS.split(), strict=True):
    operator(f"{_name}.Tensor|Scalar")(partial(_comparison, _ours))


def _sum(name: str, a: Value, b: Value, alpha: Value = 1, *, dtype: DType) -> Value:
    if is_number(alpha, 1):
        return _function(name, a, b, dtype=dtype)
    b = tensor_as(b, computed_in(dtype))
    return _function(name, a, b * number_as(alpha, dtype), dtype=computed_in(dtype))


operator("add.Tensor|Scalar")(partial(_sum, "add"))
operator("sub.Tensor|Scalar")(partial(_sum, "subtract"))


@operator("rsub.Tensor|Scalar")
def _reversed_difference(a: Value, b: Value, alpha: Value, *, dtype: DType) -> Value:
    return _sum("subtract", b, a, alpha, dtype=dtype)


formula("addcmul")(lambda x, a, b, factor: x + scaled(a, factor) * b)
formula("prims::fma")(lambda a, b, c: a * b + c)  # as Dynamo writes addcmul_ and addcdiv_
formula("addcdiv")(lambda x, a, b, factor: x + scaled(a, factor) / b)


@formula("lerp.Tensor|Scalar")
def _lerp(start: Value, end: Value, weight: Value) -> Value:
    """From the nearer end, so that both are exact."""
    weight = weight if type(weight) is float else tensor_as(weight, start.dtype)
    near, far = start + weight * (end - start), end - (end - start) * (1 - weight)
    if type(weight) is float:
        return near if abs(weight) < 0.5 else far
    return np.where(abs(weight) < 0.5, near, far)


def _check_divisor(a: Value, b: Value) -> None:
    dtype = (a if type(a) is Tensor else b).dtype
    if not is_float(dtype) and (type(b) is Tensor or b == 0):
        require(tensor_as(b, dtype) != 0, "an integer is divided by 0; expected any other divisor")


def _division(name: str, a: Value, b: Value) -> Value:
    _check_divisor(a, b)
    return elementwise(name, a, b)


formula("remainder.Tensor|Scalar|Scalar_Tensor")(partial(_division, "remainder"))
formula("fmod.Tensor|Scalar")(partial(_division, "fmod"))
formula("floor_divide.|Scalar")(partial(_division, "floor_divide"))


@operator("div.Tensor_mode|Scalar_mode")
def _rounded_quotient(a: Value, b: Value, mode: str | None, *, dtype: DType) -> Value:
    a, b = _operands((a, b), dtype)
    if mode == "floor":
        return _division("floor_divide", a, b)
    if is_float(dtype):
        return a / b if mode is None else np.trunc(tensor_as(a / b, dtype).astype(dtype))
    return (a - _division("fmod", a, b)) // b


@formula("pow.Tensor_Tensor|Tensor_Scalar|Scalar")
def _power(base: Value, exponent: Value) -> Value:
    if (base if type(base) is Tensor else exponent).dtype == BOOL:
        return base | ~tensor_as(exponent, BOOL)
    return 1 / np.sqrt(base) if is_number(exponent, -0.5) else np.power(base, exponent)


@operator("sign sgn")
def _sign(x: Value) -> Value:
    """Unlike NumPy's, it gives 0 for NaN."""
    return x if x.dtype == BOOL else np.where(x > 0, 1, np.where(x < 0, np.sign(x), 0))


@operator("clamp.|Tensor")
def _clamp(x: Value, low: Value, high: Value, *, dtype: DType) -> Value:
    x, low, high = _operands((x, low, high), dtype)
    x = x if low is None else elementwise("maximum", x, low)
    return x if high is None else elementwise("minimum", x, high)


@operator("where.self")
def _where(condition: Value, a: Value, b: Value, *, dtype: DType) -> Value:
    return elementwise("where", converted(condition, BOOL), *_operands((a, b), dtype))


@operator("masked_fill.Scalar|Tensor")
def _masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return _where(mask, value, x, dtype=x.dtype)


@operator("nan_to_num")
def _nan_to_num(x: Value, nan: Value, high: Value, low: Value, *, examples: Any) -> Value:
    if not is_float(x.dtype):
        return x
    largest = torch.finfo(examples[0].dtype).max
    y = np.where(x == math.inf, largest if high is None else high, x)
    y = np.where(x == -math.inf, -largest if low is None else low, y)
    return np.where(np.isnan(x), 0.0 if nan is None else nan, y)


@formula("logit")
def _logit(x: Value, eps: Value) -> Value:
    if eps is not None and eps >= 0:
        x = np.where(x < eps, eps, np.where(x > 1 - eps, 1 - eps, x))
    return SPECIAL["logit"](x)


@operator("_to_copy prims::convert_element_type")
def _to_type(x: Value, *, dtype: DType) -> Value:
    """A negative float wraps to an unsigned type by way of int64."""
    if is_float(x.dtype) and dtype.kind in "iu" and dtype.itemsize < 4:
        x = x.astype(np.int64)
    return x.astype(dtype)


@operator("copy")
def _copy(destination: Value, source: Value) -> Value:
    source = source if type(source) is Tensor else tensor_as(source, destination.dtype)
    return spread(_to_type(source, dtype=destination.dtype), destination.shape)


@operator("_assert_async.msg")
def _assert(condition: Value, message: str) -> None:
    require(converted(condition, BOOL), message)


operator("_assert_tensor_metadata")(lambda *_: None)  # the example has already passed it
