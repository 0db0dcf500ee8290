"""Stages and conversions as the functions that a user of Lanewise would write for them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Function
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.tensors import contents

_PUBLIC_NAMES = {
    **{name: name for name in ("abs", "clip", "elu", "exp", "gelu_tanh", "hardsigmoid")},
    **{name: name for name in ("hardswish", "log", "mish", "relu", "round", "sqrt", "square")},
    "clip_v2": "clip",
    "gelu_erf": "gelu",
    "logistic": "sigmoid",
    "max": "maximum",
    "min": "minimum",
    "soft_relu": "softplus",
    "swish": "silu",
    "tanh": "tanh",
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_FORMULAS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", *_COMPARISONS)},
    "div": operator.truediv,
    "linear": lambda z, alpha, beta: alpha * z + beta,
    "pow": lambda z, alpha, beta: alpha * z**beta,
    "prelu": lambda z, slope: lw.where(z > 0, z, z * slope),
    "select": lambda z, other, condition: lw.where(condition != 0, z, other),
    "sum": lambda z, old, scale, zero_point: z + scale * (old - zero_point),
}


def stage_function(kind: str) -> Function:
    function: Function = _FORMULAS.get(kind) or getattr(lw, _PUBLIC_NAMES[kind])
    return function


def converted(value: Any, dtype: DType) -> Any:
    """An array in `dtype`. A number stays a run-time value, which takes the type that it meets."""
    return value.astype(dtype) if getattr(value, "ndim", 0) else value


def dequantized(operand: Sequence[Any], compute: DType) -> Any:
    values, scale, zero_point = map(contents, operand)
    values = values.astype(compute)
    if type(zero_point) is not int:
        values = values - converted(zero_point, compute)
    return values if type(scale) is int else values * converted(scale, compute)


def through_stages(value: Any, stages: Sequence[EpilogueStage], compute: DType) -> Any:
    for kind, operands in stages:
        arguments = (converted(contents(operand), compute) for operand in operands)
        value = stage_function(kind)(value.astype(compute), *arguments)
    return value


def stored_as(value: Any, dtype: DType) -> Any:
    if not is_integer(dtype) or value.dtype in (dtype, np.bool_):
        return value.astype(dtype)
    return lw.saturating_cast(value, dtype.type)
