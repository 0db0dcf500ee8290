"""`np.pad` on traced values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph import shaping
from lanewise.graph.nodes import Node, refusal, users_line
from lanewise.graph.shaping import integers, sliced_along
from lanewise.ops.expressions import typed
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.operators import numpy_operand
from lanewise.ops.tensor import Tensor, as_tensor

_FEW_PERIODS = 4  # are joined one by one


@numpy_name("pad")
def _pad(
    array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refusal(f"np.pad with mode={mode!r} cannot be traced")
    widths = _pairs(pad_width, array.ndim, "pad_width")
    fills = _pairs(constant_values, array.ndim, "constant_values")
    node = as_tensor(array, "array").node
    for axis in range(array.ndim):
        before, after = integers(widths[axis], "pad_width")
        lacks_source = mode != "constant" and not array.shape[axis] and before + after
        if before < 0 or after < 0 or lacks_source:
            raise ArgumentError(
                f"pad_width is {pad_width} for the shape {array.shape}; expected no negative "
                f"width, and mode='constant' for an empty axis{users_line()}"
            )
        if mode == "constant":
            sides = [typed(numpy_operand(fill, "np.pad"), node.dtype) for fill in fills[axis]]
            node = _framed(node, axis, sides, (before, after))
        elif mode == "edge" or node.shape[axis] == 1:
            sides = [sliced_along(node, axis, end) for end in (slice(1), slice(-1, None))]
            node = _framed(node, axis, sides, (before, after))
        elif before + after:
            node = _continued(node, axis, mode, before, after)
    return Tensor(node)


def _pairs(value: Any, rank: int, name: str) -> Any:
    """A (before, after) pair for each axis."""
    try:
        return np.broadcast_to(_entries(value), (rank, 2)).tolist()
    except ValueError:
        raise ShapeError(f"{name} is {value}; expected {rank} pairs or one{users_line()}") from None


def _entries(value: Any) -> Any:
    """`np.array(value, object)`, without asking traced numbers and sizes for their values."""
    if issubclass(type(value), list | tuple | np.ndarray):
        is_nested = not issubclass(type(value), np.ndarray) and len(value) > 0
        return np.stack(list(map(_entries, value))) if is_nested else np.array(value, object)
    entry = np.empty((), object)
    entry[()] = value
    return entry


def _framed(node: Node, axis: int, sides: Sequence[Node], widths: Sequence[int]) -> Node:
    before, after = (
        shaping.broadcast(side, (*node.shape[:axis], width, *node.shape[axis + 1 :]))
        for side, width in zip(sides, widths, strict=True)
    )
    return shaping.concatenate([before, node, after], axis)


def _continued(node: Node, axis: int, mode: str, before: int, after: int) -> Node:
    """The axis continued periodically. A period is the axis and then its way back, if any."""
    way_back = {"wrap": slice(0), "symmetric": slice(None, None, -1), "reflect": slice(-2, 0, -1)}
    pieces = [node, sliced_along(node, axis, way_back[mode])]
    size = node.shape[axis]
    period, parts, position = size + pieces[1].shape[axis], [], -before
    if before + after > _FEW_PERIODS * period:
        start, whole = position % period, shaping.concatenate(pieces, axis)
        count = (start + before + size + after) // period + 1
        front, back = node.shape[:axis], node.shape[axis + 1 :]
        once = shaping.reshape(whole, (*front, 1, period, *back))
        repeated = shaping.broadcast(once, (*front, count, period, *back))
        line = shaping.reshape(repeated, (*front, count * period, *back))
        return sliced_along(line, axis, slice(start, start + before + size + after))
    while position < size + after:
        phase = position % period
        piece, start = (pieces[0], phase) if phase < size else (pieces[1], phase - size)
        parts.append(sliced_along(piece, axis, slice(start, start + size + after - position)))
        position += parts[-1].shape[axis]
    return shaping.concatenate(parts, axis)
