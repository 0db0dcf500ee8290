"""Values while a model is traced: arrays where they are known by then, and Tensors otherwise."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError, UnsupportedError
from lanewise.base.sizes import has_sizes
from lanewise.dispatch.compiled import settings_of
from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.graph.nodes import DType, NodeKind
from lanewise.onnx.size_arrays import Ratio, SizeArray
from lanewise.ops.constant import Constant
from lanewise.ops.counts import count_operand
from lanewise.ops.expressions import literal
from lanewise.ops.public import operation
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array, Shape, View
from lanewise.targets.options import current_options, options

Value: TypeAlias = Any  # an array or a Tensor, which NumPy's functions treat alike

# These numbers are compiled in. Any other is loaded, so that layers which differ in it share code.
_LITERALS = frozenset({0, 1, -1, 0.5, -0.5, 2, 3, 6, 255, math.inf, -math.inf})


def unbroadcast(array: Array) -> Array:
    """With the size 1 along each axis that only repeats its elements."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def as_constant(array: Array) -> Constant:
    """A constant on the array's own memory, if that is dense. Nothing may write to it later."""
    distinct = unbroadcast(array)
    if distinct.flags.c_contiguous:
        view = View.stored(distinct)
    else:
        order = sorted(range(array.ndim), key=lambda axis: -distinct.strides[axis])
        view = View.stored(np.ascontiguousarray(distinct.transpose(order)))
        view = view.transposed([order.index(axis) for axis in range(array.ndim)])
    return Constant(view if view.shape == array.shape else view.broadcast_to(array.shape))


def traced(value: Value) -> Tensor:
    if type(value) is Tensor:
        return value
    if type(value) is SizeArray:
        parts = [_traced_item(item, value.dtype) for item in value.tolist()]
        joined: Any = parts[0] if len(parts) == 1 else np.stack(parts)
        return joined.reshape(value.shape)  # type: ignore[no-any-return]
    if type(value) is not Constant:
        value = np.asarray(value)
        if value.size == 1 and value.item() in _LITERALS:
            number = Tensor(literal(value.reshape(()), value.dtype))
            return number.reshape(value.shape) if value.ndim else number
        value = as_constant(value)
    return as_tensor(value, "a constant")


def _traced_item(item: Any, dtype: DType) -> Tensor:
    if type(item) is not Ratio:
        return count_operand(item, dtype)
    number = count_operand(item.numerator, dtype)
    return number if item.denominator == 1 else number / count_operand(item.denominator, dtype)


def computed(trace: Callable[[], Any]) -> Any:
    """Runs a call of its own on the CPU, outside any trace in progress and with the default
    options."""

    def run() -> Any:
        with options(target="host" if settings_of(current_options()).target.is_gpu else None):
            return operation(trace)()

    return contextvars.Context().run(run)


def cast_to(x: Value, dtype: DType) -> Value:
    """What NumPy makes of a float beyond an integer type's range differs from what a kernel does,
    so a kernel converts such constants too."""
    if type(x) is not Tensor and is_float(x.dtype) and dtype.kind in "iu":
        limits, real = np.iinfo(dtype), x.astype(FLOAT64)
        if not ((real >= limits.min) & (real < limits.max + 1.0)).all():
            return computed(lambda: traced(x).astype(dtype))
    return x.astype(dtype, copy=False)


def number_for(x: Value, number: float) -> Any:
    """A float attribute. Beside integers a whole one is an integer, as f64 lacks their digits."""
    if x.dtype.kind in "iu" and float(number).is_integer() and abs(number) < 2**63:
        return np.array(int(number), np.int64).astype(x.dtype)
    return number


def integers(value: Any) -> list[int]:
    """The integers in an attribute, or in an input that arrives as an array."""
    if type(value) is SizeArray:
        return value.tolist()
    return value.reshape(-1).tolist() if type(value) is np.ndarray else list(value)


def axis_of(axis: Any, rank: int) -> int:
    index = int(axis.item() if type(axis) is np.ndarray else axis)
    if not -rank <= index < rank:
        raise ShapeError(f"the axis is {index}; expected one of an array of rank {rank}")
    return index % rank


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    return tuple([axis_of(axis, rank) for axis in integers(axes)])


def filled(number: Any, dtype: Any, shape: Shape) -> Value:
    fill: Value = np.array(number, dtype)
    return np.broadcast_to(traced(fill) if has_sizes(shape) else fill, shape)


def one_of(value: Any, name: str, *choices: Any) -> Any:
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
    return value


def refuse_used(**is_used: Any) -> None:
    """For the inputs and attributes of an operator that we lack."""
    for name in filter(is_used.get, is_used):
        raise UnsupportedError(f"{name} is not supported; expected it to be left at its default")


def before_reshape(x: Value) -> Value:
    """The array that `x` is a reshape of, or else `x`."""
    is_reshape = type(x) is Tensor and x.node.kind is NodeKind.RESHAPE
    return Tensor(x.node.inputs[0]) if is_reshape else x
