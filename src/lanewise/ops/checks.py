"""Checks of arguments that several families of operations share."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, ShapeError
from lanewise.graph.dtypes import is_float
from lanewise.graph.nodes import DType, current_graph
from lanewise.graph.records import Require
from lanewise.graph.shaping import broadcasts_to, checked_axes
from lanewise.ops.expressions import typed
from lanewise.ops.operands import to_operand
from lanewise.ops.rules import apply
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Shape


def floats(value: Any, name: str) -> Tensor:
    x = as_tensor(value, name)
    if not is_float(x.dtype):
        raise DTypeError(f"{name} has the element type {x.dtype}; expected a float type")
    return x


def scalar(value: Any, name: str, dtype: DType) -> Tensor:
    x = Tensor(typed(to_operand(value, name), dtype))
    if x.size != 1:
        raise ShapeError(f"{name} has the shape {x.shape}; expected a single number")
    return x.reshape(())


def checked_axis(x: Tensor, axis: Any) -> int:
    if x.ndim == 0:
        raise ShapeError("x has the shape (); expected at least one axis")
    if isinstance(axis, tuple | list):
        raise DTypeError(f"axis is {axis!r}; expected one integer")
    return checked_axes(axis, x.ndim)[0]


def require(condition: Any, message: str, *, is_of_index: bool = False) -> None:
    """The call raises a ValueError with this message, or for an index an IndexError, unless all
    of `condition` is true."""
    holds = as_tensor(np.all(condition), "a condition")
    check = Require((), holds.dtype, message, is_of_index)
    current_graph().checks.append(apply(check, holds).node)


def check_broadcast(x: Tensor, name: str, shape: Shape) -> None:
    if not broadcasts_to(x.shape, shape):
        raise ShapeError(f"{name} has the shape {x.shape}; expected one that broadcasts to {shape}")
