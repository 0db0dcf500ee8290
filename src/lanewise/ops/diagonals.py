"""Diagonals and sliding windows, which are views with strides of their own."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.base.sizes import least, most
from lanewise.graph import shaping
from lanewise.graph.dtypes import INT32
from lanewise.graph.nodes import Node, NodeKind, refusal, users_line
from lanewise.graph.records import Matmul, Reduce
from lanewise.graph.shaping import checked_axes, integers
from lanewise.graph.spans import Span, as_index, whole
from lanewise.ops.arguments import as_array, one_axis, wrong_shape, wrong_value
from lanewise.ops.creation import positions
from lanewise.ops.expressions import apply_function
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.take import scatter
from lanewise.ops.tensor import Tensor
from lanewise.ops.windows import tap_slices


def _read_only(base: Node, new: Node) -> NoReturn:
    raise ArgumentError(f"the view that is assigned to is read-only{users_line()}")


def _diagonal_node(node: Node, offset: int, first: int, second: int) -> Node:
    starts = {first: most(-offset, 0), second: most(offset, 0)}
    length = most(least(*(node.shape[axis] - start for axis, start in starts.items())), 0)
    spans = [Span(starts[i], length) if i in starts else whole(n) for i, n in enumerate(node.shape)]
    others = [axis for axis in range(len(node.shape)) if axis not in starts]
    shape = (*[node.shape[axis] for axis in others], length)
    moves = [*[(axis,) for axis in others], (first, second)]
    return shaping.restrided(shaping.sliced(node, spans), shape, moves)


def _with_diagonal(base: Node, new: Node, first: int, second: int) -> Node:
    """`base` with `new` on its main diagonal, which is an evenly spaced slice of a flat matrix.

    One number on the diagonal of a computed matrix is element-wise work, which fuses."""
    is_computed = base.kind is NodeKind.ELEMENTWISE or type(base.attr) in (Reduce, Matmul)
    is_number = new.kind is NodeKind.BROADCAST and not new.inputs[0].shape
    if is_computed and is_number and len(base.shape) == 2:
        down, across = (positions(size, INT32) for size in base.shape)
        return apply_function("where", [(down[:, None] == across).node, new.inputs[0], base])
    order = [
        *(axis for axis in range(len(base.shape)) if axis not in (first, second)),
        first,
        second,
    ]
    moved = shaping.transpose(base, order)
    *batch, rows, columns = moved.shape
    flat = shaping.reshape(moved, (*batch, rows * columns))
    flat = shaping.replaced(flat, [*map(whole, batch), Span(0, new.shape[-1], columns + 1)], new)
    return shaping.transpose(shaping.reshape(flat, moved.shape), np.argsort(order))


def writable_diagonal(x: Tensor, first: int, second: int) -> Tensor:
    """The main diagonal of two axes, as the last axis of a view."""
    return x.viewed(
        lambda node: _diagonal_node(node, 0, first, second),
        lambda base, new: _with_diagonal(base, new, first, second),
    )


@numpy_name("diagonal")
def _diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if a.ndim < 2:
        raise wrong_shape("diagonal", "at least two axes", a=a)
    (first, second), k = checked_axes((axis1, axis2), a.ndim, "(axis1, axis2)"), as_index(offset)
    return a.viewed(lambda node: _diagonal_node(node, k, first, second), _read_only)


@numpy_name("trace")
def _trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def _on_diagonal(values: Any) -> Any:
    """Square matrices with the last axis of `values` on their diagonal, and zeros elsewhere."""
    at = positions(values.shape[-1])
    return np.where(at[:, None] == at, values[..., None, :], np.zeros((), values.dtype)[()])


@numpy_name("diag")
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return _diagonal(v, k)
    if v.ndim != 1:
        raise wrong_shape("diag", "one axis or two", v=v)
    k, square = as_index(k), _on_diagonal(v)
    above, below = most(k, 0), most(-k, 0)
    return np.pad(square, ((below, above), (above, below))) if k else square


@numpy_name("fill_diagonal")
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and any(size != a.shape[0] for size in a.shape)):
        raise wrong_shape("fill_diagonal", "a matrix, or more axes of one size", a=a)
    is_tall = wrap and a.ndim == 2 and a.shape[0] > a.shape[1] > 0
    blocks = [a[i:] for i in range(0, len(a), a.shape[1] + 1)] if is_tall else [a]
    lines = []
    for line in blocks:
        while line.ndim > 1:
            line = writable_diagonal(line, 0, line.ndim - 1)
        lines.append(line)
    if isinstance(val, int | float):
        for line in lines:
            line[...] = val
    elif (values := as_array(val, "fill_diagonal").ravel()).size:
        cycled, start = np.resize(values, sum(line.size for line in lines)), 0
        for line in lines:
            line[...] = cycled[start : start + line.size]
            start += line.size


@numpy_name("lib.stride_tricks.sliding_window_view")
def sliding_windows(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    if writeable:
        raise refusal("sliding_window_view with writeable=True cannot be traced")
    title, widths = "lib.stride_tricks.sliding_window_view", integers(window_shape, "window_shape")
    axes = [
        one_axis(i, x.ndim) for i in (range(x.ndim) if axis is None else integers(axis, "axis"))
    ]
    if len(axes) != len(widths):
        raise wrong_value(title, f"{len(axes)} sizes", window_shape=window_shape)
    shape = list(x.shape)
    for each, width in zip(axes, widths, strict=True):
        if not 0 <= width <= shape[each]:
            raise wrong_value(title, f"windows that fit in {x.shape}", window_shape=window_shape)
        shape[each] -= width - 1
    moves = [(each,) for each in (*range(x.ndim), *axes)]
    return x.viewed(lambda node: shaping.restrided(node, (*shape, *widths), moves), _read_only)


def restrided_back(node: Node, g: Any) -> Any:
    """The gradient of the input of a RESTRIDE node."""
    shape = node.inputs[0].shape
    if node.attr and len(node.attr[-1]) == 2:  # a diagonal, for which every device has kernels
        return np.moveaxis(_on_diagonal(g), (-2, -1), node.attr[-1])
    if taps := tap_slices(g.node, len(shape)):
        total: Any = 0
        for tap, values in reversed(taps.items()):  # the order in which a scatter would add them
            before = [0] * len(shape)
            for (axis,), at in zip(node.attr[len(shape) :], tap, strict=True):
                before[axis] += at
            margins = zip(before, shape, values.shape, strict=True)
            pad: Any = np.pad
            placed = pad(Tensor(values), [(at, size - part - at) for at, size, part in margins])
            total = total + placed
        return total
    size = math.prod(shape)
    places = shaping.restrided(positions(size).reshape(shape).node, node.shape, node.attr)
    zeros: Any = np.zeros_like(g, shape=size)
    return scatter(zeros, Tensor(places).reshape(-1), g.reshape(-1), 0, "add").reshape(shape)


numpy_names(
    {
        "diagflat": lambda v, k=0: _diag(v.ravel(), k),
        "linalg.diagonal": lambda x, *, offset=0: _diagonal(x, offset, -2, -1),
        "linalg.trace": lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype),
    }
)
