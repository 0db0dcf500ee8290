"""Stages as the functions that a user of Lanewise would write for them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.stages import EpilogueStage

Function = Callable[..., Any]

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


def fuse(stages: Sequence[EpilogueStage], compute: DType) -> Function:
    """A function of a value and all the stages' operands. It works in the type `compute`.

    Numbers are arguments too, so that cases which differ only in them share their kernels.
    """
    function = _cast_to(compute.type)
    for stage in stages:
        function = _followed_by(function, stage, compute.type)
    return function


def operands_of(
    stages: Sequence[EpilogueStage], order: Sequence[int] | None = None
) -> tuple[float | Array, ...]:
    """The arguments of `fuse(stages)`, with the axes of arrays put in `order`."""
    return tuple(
        operand.transpose(order) if order and isinstance(operand, np.ndarray) else operand
        for stage in stages
        for operand in stage.operands
    )


def stored_as(dtype: DType) -> Function:
    """The conversion of a floating-point value to an output."""
    element = dtype.type
    if is_integer(dtype):
        return lambda z: lw.saturating_cast(lw.round(z), element)
    return _cast_to(element)


def _cast_to(element: type[Any]) -> Function:
    return lambda z: z.astype(element)


def _followed_by(earlier: Function, stage: EpilogueStage, element: type[Any]) -> Function:
    function = stage_function(stage.kind)
    are_arrays = tuple(isinstance(operand, np.ndarray) for operand in stage.operands)
    gives_bool = stage.kind in _COMPARISONS

    def fused(z: Any, *operands: Any) -> Any:
        first = len(operands) - len(are_arrays)
        own = [
            operand.astype(element) if is_array else operand
            for operand, is_array in zip(operands[first:], are_arrays, strict=True)
        ]
        result = function(earlier(z, *operands[:first]), *own)
        return result.astype(element) if gives_bool else result

    return fused
