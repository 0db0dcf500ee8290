"""Values while a model is traced: arrays where they are known by then, and Tensors otherwise."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.ops.constant import Constant
from lanewise.ops.expressions import literal
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array, Shape, View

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
    if type(value) is not Constant:
        value = np.asarray(value)
        if value.size == 1 and value.item() in _LITERALS:
            number = Tensor(literal(value.reshape(()), value.dtype))
            return number.reshape(value.shape) if value.ndim else number
        value = as_constant(value)
    return as_tensor(value, "a constant")


def integers(value: Any) -> list[int]:
    """The integers in an attribute, or in an input that arrives as an array."""
    return value.reshape(-1).tolist() if type(value) is np.ndarray else list(value)


def axis_of(axis: Any, rank: int) -> int:
    index = int(axis.item() if type(axis) is np.ndarray else axis)
    if not -rank <= index < rank:
        raise ShapeError(f"the axis is {index}; expected one of an array of rank {rank}")
    return index % rank


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    return tuple([axis_of(axis, rank) for axis in integers(axes)])


def along(x: Value, axis: int, index: slice | int) -> Value:
    return x[(slice(None),) * axis + (index, ...)]


def on_axis(vector: Value, axis: int, rank: int) -> Value:
    """Shaped to broadcast along this axis."""
    return vector.reshape((-1,) + (1,) * (rank - 1 - axis))


def filled(number: Any, dtype: Any, shape: Shape) -> Array:
    return np.broadcast_to(np.array(number, dtype), shape)


def one_of(value: Any, name: str, *choices: Any) -> Any:
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
    return value
