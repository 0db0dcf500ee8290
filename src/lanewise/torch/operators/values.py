"""What spellings share: PyTorch's types and axes, and questions about examples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from lanewise.graph import shaping
from lanewise.graph.dtypes import BOOL, FLOAT32, checked_dtype, is_float, is_half
from lanewise.graph.nodes import DType
from lanewise.ops.expressions import convert, typed
from lanewise.ops.operands import to_operand
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Shape

Value: TypeAlias = Any  # a Tensor, which NumPy's functions take, or a number

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = {getattr(torch, name): checked_dtype(name, "dtype") for name in _NAMES.split()}


def converted(x: Tensor, dtype: DType) -> Value:
    """A 16-bit float is rounded only where it is stored, as in Inductor."""
    if x.dtype == dtype:
        return x
    is_free = is_float(x.dtype) and (is_half(dtype) or (is_half(x.dtype) and dtype == FLOAT32))
    return Tensor(convert(x.node, dtype, "promote" if is_free else "astype"))


def number_as(number: Any, dtype: DType) -> Any:
    """A Python number, as PyTorch converts it for this type: integers wrap."""
    if type(number) not in (bool, int, float):  # it is known only when the call runs
        return number
    if dtype == BOOL:
        return bool(number)
    if dtype.kind not in "iu":
        return float(number)
    return np.array(int(number) % (1 << 64), np.uint64).astype(dtype).item()


def operand_as(value: Value, dtype: DType) -> Value:
    return converted(value, dtype) if type(value) is Tensor else number_as(value, dtype)


def tensor_as(value: Value, dtype: DType) -> Value:
    if type(value) is Tensor:
        return converted(value, dtype)
    return Tensor(typed(to_operand(number_as(value, dtype), "a number"), dtype))


def spread(x: Tensor, shape: Sequence[int]) -> Value:
    return Tensor(shaping.broadcast(x.node, tuple(shape)))


def filled(value: Value, dtype: DType, shape: Sequence[int]) -> Value:
    return spread(tensor_as(value, dtype), shape)


def is_number(value: Value, number: float) -> bool:
    """Whether it is known to be this one. Comparing a run-time float would fix its value."""
    return type(value) in (bool, int, float) and value == number


def scaled(x: Value, factor: Value) -> Value:
    return x if is_number(factor, 1) else x * factor


def with_axis(x: Value, dim: int) -> tuple[Value, int]:
    """PyTorch takes a scalar for a vector wherever it is given an axis."""
    return (x, dim % x.ndim) if x.ndim else (x.reshape(1), 0)


def reduced_axes(x: Value, dims: Any) -> Shape:
    """None, and an empty list too, stand for all axes."""
    dims = [dims] if type(dims) is int else dims
    return tuple(sorted(dim % x.ndim for dim in dims) if dims and x.ndim else range(x.ndim))


def for_each_axis(values: Any, rank: int) -> tuple[Any, ...]:
    """In a list of sizes, strides or the like, a single entry holds for all axes."""
    given = tuple(values) if isinstance(values, tuple | list) else (values,)
    return given * rank if len(given) == 1 else given


def is_empty(example: Any) -> bool:
    """A symbolic size is at least 2."""
    return any(type(size) is int and size == 0 for size in example.shape)


def has_empty(*examples: Any) -> bool:
    return any(isinstance(each, torch.Tensor) and is_empty(each) for each in examples)


def lacks_floats(x: Any, *others: Any) -> bool:
    """Whether the first example has no floats, or any is empty."""
    return not x.is_floating_point() or has_empty(x, *others)


def only_wanted(gradients: Sequence[Value], mask: Sequence[bool]) -> list[Value]:
    return [each if wanted else None for each, wanted in zip(gradients, mask, strict=True)]
