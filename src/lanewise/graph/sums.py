"""Several sums in one pass, and the spellings of means and variances that lead to them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import computed_in, is_float
from lanewise.graph.formula import Formula
from lanewise.graph.known import known_number, known_size
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.records import Reduce
from lanewise.runtime.memory.views import Shape

_LEAST_ELEMENTS, _LEAST_TERMS, _LEAST_COLUMNS = 1 << 16, 64, 16


@dataclass(frozen=True)
class Sums(Operation):
    """The sum over `axes`, which are kept, of each output of `pre(*inputs)`. The inputs broadcast
    to `full_shape`. A trace has no terms in `pre`; schedule/summing.py moves work into it."""

    name: ClassVar[str] = "sums"

    full_shape: Shape
    axes: tuple[int, ...]
    dtype: np.dtype[Any]  # f32 or f64, which the outputs are converted to
    pre: Formula
    dropping: tuple[int, ...] = ()  # the results that do not keep the axes

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        kept = kept_shape(self.full_shape, self.axes)
        rest = tuple([size for axis, size in enumerate(kept) if axis not in self.axes])
        shapes = (rest if i in self.dropping else kept for i in range(len(self.pre.outputs)))
        return [ArrayType(shape, self.dtype) for shape in shapes]


class Deviations(NamedTuple):
    """`x - mean`, where the mean is that of x over `axes`."""

    x: Node
    mean: Node
    axes: tuple[int, ...]


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def is_plain_sum(node: Node) -> bool:
    return type(node.attr) is Reduce and node.attr.is_linear and is_float(node.dtype)


def unwidened(node: Node) -> Node:
    """The value before it was converted to wider floats."""
    while node.kind is NodeKind.ELEMENTWISE and node.attr in ("astype", "promote"):
        (source,) = node.inputs
        if not is_float(node.dtype) or source.dtype.itemsize >= node.dtype.itemsize:
            break
        node = source
    return node


def channel_deviations(node: Node) -> Deviations | None:
    """For a large array that is centred as in a batch norm: over some axis before one that stays.
    Where only the last axes are summed, a nest does all for a row while that is in cache."""
    if node.kind is not NodeKind.ELEMENTWISE or node.attr != "subtract" or node.is_constant:
        return None
    x, mean = node.inputs
    total = _total_of(mean)
    if total is None or unwidened(total.inputs[0]) is not unwidened(x):
        return None
    shape, axes = x.shape, total.attr.axes
    if not axes or axes[0] == len(shape) - len(axes) or computed_in(node.dtype) != total.dtype:
        return None
    if not surely_equal(
        (1,) * (len(shape) - len(mean.shape)) + mean.shape, kept_shape(shape, axes)
    ):
        return None
    is_large = math.prod(shape) >= _LEAST_ELEMENTS and _terms(total) >= _LEAST_TERMS
    # `reduce` takes short rows that lie end to end several at a time.
    return Deviations(x, mean, axes) if is_large and shape[-1] >= _least_row(shape, axes) else None


def squared_deviations(node: Node) -> Deviations | None:
    """If the node is the sum of the squares of `channel_deviations`, as in a variance."""
    if not is_plain_sum(node) or (square := node.inputs[0]).kind is not NodeKind.ELEMENTWISE:
        return None
    first, last = square.inputs[0], square.inputs[-1]
    is_square = square.attr in ("square", "multiply") and first is last
    if not (is_square or (square.attr == "power" and known_number(last) == 2)):
        return None
    found = channel_deviations(first) if first.dtype == node.dtype else None
    return found if found and found.axes == node.attr.axes else None


def _least_row(shape: Shape, axes: Sequence[int]) -> int:
    return 1 if tuple(axes[-2:]) == (len(shape) - 2, len(shape) - 1) else _LEAST_COLUMNS


def _terms(total: Node) -> int:
    return math.prod([total.attr.full_shape[axis] for axis in total.attr.axes])


def _total_of(mean: Node) -> Node | None:
    """The sum that is divided by the number of its terms."""
    while mean.kind is NodeKind.RESHAPE or (mean.attr == "astype" and is_float(mean.dtype)):
        (mean,) = mean.inputs
    if mean.kind is not NodeKind.ELEMENTWISE or mean.attr != "divide":
        return None
    total, count = mean.inputs
    if not is_plain_sum(total):
        return None
    if (size := known_size(count)) is not None:
        return total if surely_equal([size], [_terms(total)]) else None
    terms, number = _terms(total), known_number(count)
    return total if type(terms) is int and number == float(count.dtype.type(terms)) else None
