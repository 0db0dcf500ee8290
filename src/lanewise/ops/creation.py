"""Positions, and NumPy's functions that fill an array or a triangle of one."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.base.sizes import least, most
from lanewise.graph import shaping
from lanewise.graph.dtypes import INT32, INT64, checked_dtype
from lanewise.graph.nodes import DType, Node
from lanewise.ops.counts import count_operand
from lanewise.ops.expressions import convert, typed
from lanewise.ops.numpy_names import numpy_names
from lanewise.ops.operators import numpy_operand
from lanewise.ops.tensor import Tensor, elementwise


def positions(size: int, dtype: DType = INT64) -> Tensor:
    """`np.arange(size)`, without a new constant for each size."""
    return Tensor(shaping.iota(size, dtype))


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    goal = checked_dtype(a.dtype if dtype is None else dtype, "dtype")
    fill = numpy_operand(fill_value, "full_like")
    node = convert(fill, goal, "astype") if type(fill) is Node else typed(fill, goal)
    sizes = a.shape if shape is None else shaping.integers(shape, "shape")
    filled = Tensor(shaping.broadcast(node, sizes))
    filled.is_scalar = False
    return filled


def _like(
    a: Tensor,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    np.empty(0, device=device)  # NumPy rejects any but the CPU
    filled = _full_like(a, fill_value, dtype, shape=shape)
    return filled if order == "K" else filled.copy(order)


numpy_names(
    {
        "full_like": _like,
        "empty_like": lambda prototype, *args, **kwargs: _like(prototype, 0, *args, **kwargs),
        "zeros_like": lambda a, *args, **kwargs: _like(a, 0, *args, **kwargs),
        "ones_like": lambda a, *args, **kwargs: _like(a, 1, *args, **kwargs),
    }
)


def _triangle(m: Any, k: Any = 0, *, is_lower: bool) -> Tensor:
    m = np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m
    rows, columns = (positions(size, INT32) for size in m.shape[-2:])
    # Beyond the corners every diagonal does the same, and a larger one would overflow.
    if k.__class__ is int:
        k = count_operand(least(most(k, -rows.size), columns.size), INT32)
    else:
        numpy_operand(k, "tril" if is_lower else "triu")  # Refuses what is no number.
        low, high = count_operand(-rows.size, INT64), count_operand(columns.size, INT64)
        k = np.clip(k * np.int64(1), low, high)
    diagonal = rows[:, None] + k
    kept = columns <= diagonal if is_lower else columns >= diagonal
    return elementwise("where", kept, m, np.zeros((), m.dtype)[()])


numpy_names({"tril": partial(_triangle, is_lower=True), "triu": partial(_triangle, is_lower=False)})
