"""`as_strided`, whose strides count in the memory that PyTorch expects its input to have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from lanewise.graph.dtypes import INT64
from lanewise.ops.axes import on_axis
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.take import scatter, take
from lanewise.ops.tensor import Tensor
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, converted, is_empty
from lanewise.torch.symbolic import dense_order


def surely_equals(a: Any, b: Any) -> bool:
    """Of PyTorch's sizes, without a guard."""
    return bool(statically_known_true(a == b))


def _example_order(x: Any) -> list[int] | None:
    return dense_order(x.shape, x.stride(), surely_equals)


def _reads_beyond(x: Any, shape: Any, strides: Any, offset: Any) -> bool:
    """Whether the view may hold elements of the storage that `x` does not."""
    if is_empty(x) or _example_order(x) is None or type(x.storage_offset()) is not int:
        return True
    first = 0 if offset is None else offset - x.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return not (statically_known_true(first >= 0) and statically_known_true(last < x.numel()))


def _places(first: int, shape: Sequence[int], strides: Sequence[int]) -> Value:
    places: Value = count_operand(first, INT64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        places = places + on_axis(positions(size), axis, len(shape)) * stride
    return places


def _in_memory(x: Value, example: Any, offset: Any) -> tuple[Value, int]:
    """Its elements in their order in memory, and the position among them that the offset is."""
    flat = Tensor(x.transpose(_example_order(example)).reshape(-1).node)
    return flat, 0 if offset is None else offset - example.storage_offset()


def _in_order(x: Value, shape: Sequence[int], order: Any) -> Value:
    """The reverse: from elements in memory to an array."""
    stored = x.reshape([shape[axis] for axis in order])
    return stored.transpose([order.index(axis) for axis in range(len(shape))])


@operator("as_strided as_strided_copy", unless=_reads_beyond)
def _as_strided(
    x: Value, shape: Sequence[int], strides: Sequence[int], offset: Any, *, examples: Any
) -> Value:
    flat, first = _in_memory(x, examples[0], offset)
    if (order := dense_order(shape, strides)) is None:
        return take(flat, _places(first, shape, strides))
    return _in_order(flat[first : first + math.prod(shape)], shape, order)


@operator(
    "as_strided_scatter", unless=lambda x, _, *view: _reads_beyond(x, *view) or x.storage_offset()
)
def _with_strided(
    x: Value,
    part: Value,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: Any,
    *,
    examples: Any,
) -> Value:
    (flat, first), part = _in_memory(x, examples[0], offset), converted(part, x.dtype)
    if (order := dense_order(shape, strides)) is None:
        flat = scatter(flat, _places(first, shape, strides), part, 0)
    else:
        flat[first : first + part.size] = part.transpose(order).reshape(-1)
    return _in_order(flat, x.shape, _example_order(examples[0]))
