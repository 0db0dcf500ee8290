"""Between an index for each axis and a position in the flattened array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import INT32, INT64
from lanewise.graph.nodes import users_line
from lanewise.graph.shaping import integers
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.take import by_mode, whole_numbers
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Shape


def unravelled(flat: Any, shape: Shape) -> tuple[Any, ...]:
    """For positions within an array of this shape, in C's order."""
    word = INT32 if len(shape) > 1 and math.prod(shape) < 1 << 31 else INT64  # which vectors divide
    flat, inner = flat.astype(word), []
    for size in shape[:0:-1]:
        outer = flat // count_operand(size, word)
        inner.append((flat - outer * count_operand(size, word)).astype(INT64))
        flat = outer
    return flat.astype(INT64), *inner[::-1]


def _direction(order: str) -> int:
    if order not in ("C", "F"):
        raise ArgumentError(f"order is {order!r}; expected 'C' or 'F'{users_line()}")
    return 1 if order == "C" else -1


@numpy_name("unravel_index")
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    flat: Any = whole_numbers(indices, "unravel_index").astype(INT64)
    sizes, step = integers(shape, "shape"), _direction(order)
    is_inside = (flat >= 0) & (flat < count_operand(math.prod(sizes), INT64))
    require(is_inside, "np.unravel_index got an index out of bounds; expected one within the size")
    return unravelled(flat, sizes[::step])[: len(sizes)][::step]


@numpy_name("ravel_multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    sizes, step = integers(dims, "dims"), _direction(order)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(sizes) or 0 in sizes:
        raise ShapeError(f"dims is {dims}; expected a size above 0 for each index{users_line()}")
    flat: Any = 0
    for given, size, how in list(zip(multi_index, sizes, modes, strict=True))[::step]:
        index: Tensor = whole_numbers(given, "ravel_multi_index").astype(INT64)
        limit = count_operand(size, INT64)
        if how == "raise":
            message = "np.ravel_multi_index got an index out of bounds; expected one within dims"
            require(np.logical_and(index >= 0, index < limit), message)
        flat = flat * limit + by_mode(index, size, how)
    return flat
