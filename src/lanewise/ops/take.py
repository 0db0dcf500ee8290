"""Reading and writing at arrays of indices: the operations, and NumPy's functions for them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, IndexRangeError, ShapeError
from lanewise.base.sizes import surely_equal
from lanewise.graph import shaping
from lanewise.graph.dtypes import BOOL, INT64
from lanewise.graph.formula import STRICT, Formula, Term
from lanewise.graph.nodes import DType, Node, NodeKind, current_graph, refusal, users_line
from lanewise.graph.records import Gather, Scatter, Take
from lanewise.graph.spans import Span, whole
from lanewise.ops.arguments import as_array
from lanewise.ops.calls import store
from lanewise.ops.checks import checked_axis, require
from lanewise.ops.counts import count_operand
from lanewise.ops.expressions import convert, literal, typed
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.operands import listed
from lanewise.ops.operators import numpy_operand
from lanewise.ops.promotion import resolve_types
from lanewise.ops.public import operation
from lanewise.ops.quantized_operands import QuantizedOperand
from lanewise.ops.rules import Addition, apply, gradient
from lanewise.ops.tensor import Tensor, as_tensor, assignable, elementwise
from lanewise.runtime.memory.views import Shape

__all__ = ["take"]


@operation
def take(x: Any, indices: Any, axis: int | None = 0) -> Tensor:
    """The entries of `x` at `indices` along `axis`. Negative indices count from the end.

    >>> lw.take(np.array([10, 20, 30]), [2, -3])
    array([30, 10])
    """
    return _take(x, indices, axis, is_in_range=False)


def _take(x: Any, indices: Any, axis: int | None, is_in_range: bool) -> Tensor:
    if isinstance(indices, list | tuple | range):
        indices = listed(indices, "indices")
    indices = as_tensor(indices, "indices")
    if isinstance(x, QuantizedOperand):
        return as_tensor(_take_quantized(x, indices, axis), "x")
    x = as_tensor(x, "x")
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = checked_axis(x, axis)
    if indices.dtype.kind not in "iu" and indices.size:
        raise DTypeError(f"indices has the element type {indices.dtype}; expected integers")
    if x.shape[axis] == 0 and indices.size:
        raise IndexRangeError(f"x has the shape {x.shape}; expected entries along axis {axis}")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape:
        check_range(indices, x.shape[axis])
    return apply(Take(shape, x.dtype, axis, is_in_range), x, indices)


def _take_quantized(x: Any, indices: Any, axis: int | None) -> Any:
    from lanewise.ops.block_products import dequantized, taken  # few programs need it

    if axis is None or indices.dtype.kind not in "iu" or 0 in (*x.shape, *indices.shape):
        return take(dequantized(x), indices, axis)
    axis = checked_axis(x, axis)
    check_range(indices, x.shape[axis])
    return taken(x, indices, axis)


def check_range(indices: Tensor, size: int) -> None:
    """For an empty result, which is not computed."""
    if indices.size and size == 0:
        raise IndexRangeError(f"an axis has the size 0; expected entries to index{users_line()}")
    if indices.size:
        entries: Any = np.broadcast_to(elementwise("astype", 0, dtype=BOOL), (size,))
        current_graph().checks.append(apply(Take(indices.shape, BOOL, 0), entries, indices).node)


def gather(x: Tensor, indices: Sequence[Tensor], shape: Shape, is_in_range: bool = False) -> Tensor:
    """Each of `indices` picks along one of x's first axes. They and x's other axes broadcast to
    `shape`."""
    return apply(Gather(shape, x.dtype, is_in_range), x, *indices)


def scattered(
    x: Node,
    indices: Mapping[int, Tensor],
    places: Sequence[int | None],
    values: Node,
    function: str = "",
    region: Sequence[Span] = (),
) -> Node:
    """As `Scatter` describes, with `indices` by their axis. A `function` is the name of a ufunc."""
    if 0 in values.shape:
        return x
    if "c" in (x.dtype.kind, values.dtype.kind):
        values = convert(values, x.dtype, "astype")
    combine = _combining(function, x.dtype, values.dtype) if function else None
    update = Scatter(tuple(region or map(whole, x.shape)), tuple(indices), tuple(places), combine)
    return apply(update, Tensor(x), Tensor(values), *indices.values()).node


def scatter(x: Tensor, indices: Tensor, values: Tensor, axis: int, function: str = "") -> Tensor:
    """A copy of `x` in which `take(x, indices, axis)` is replaced by `values`, of that shape and
    type, or is combined with them by the ufunc that `function` names."""
    if indices.dtype.kind not in "iu" or 0 in x.shape:
        take(x, indices, axis)  # for its errors
    places = [*range(axis), None, *range(axis + indices.ndim, values.ndim)]
    aligned = indices.reshape(indices.shape + (1,) * (x.ndim - 1 - axis))
    return Tensor(scattered(x.node, {axis: aligned}, places, values.node, function))


@gradient(Take)
def _take_gradient(node: Take, g: Tensor, y: Tensor, x: Tensor, indices: Tensor) -> Any:
    return Addition(lambda total: scatter(total, indices, g, node.axis, "add")), None


@gradient(Gather)
def _gather_gradient(node: Gather, g: Tensor, y: Tensor, x: Tensor, *indices: Tensor) -> Any:
    source, axes = _before_moves(x.node, len(indices))
    by_axis = {axes.index(position): each for position, each in enumerate(indices)}
    places = [None if at is None or at < len(indices) else at + g.ndim - x.ndim for at in axes]

    def onto(total: Tensor) -> Tensor:
        return Tensor(scattered(total.node, by_axis, places, g.node, "add"))

    return Addition(onto, source=None if source is x.node else source), *[None] * len(indices)


def _before_moves(node: Node, picked: int) -> tuple[Node, list[int | None]]:
    """The array whose axes were moved to put the first `picked` there, and where each of its axes
    went. Its gradient is thus laid out as it is itself."""
    axes: list[int | None] = [*range(len(node.shape))]
    while node.kind in (NodeKind.TRANSPOSE, NodeKind.RESHAPE):
        (inner,) = node.inputs
        if node.kind is NodeKind.TRANSPOSE:
            axes = [axes[node.attr.index(axis)] for axis in range(len(axes))]
        else:
            long = {axis: n for axis, n in zip(axes, node.shape, strict=True) if n != 1}
            is_alike = surely_equal([*long.values()], [n for n in inner.shape if n != 1])
            if not is_alike or not all(axis in long for axis in range(picked)):
                break
            remaining = iter(long)
            axes = [None if n == 1 else next(remaining) for n in inner.shape]
        node = inner
    return node, axes


@gradient(Scatter)
def _scatter_gradient(node: Scatter, g: Any, y: Any, x: Any, values: Any, *indices: Any) -> Any:
    function = node.combine.terms[-2].function if node.combine else ""
    by_axis = dict(zip(node.axes, indices, strict=True))

    def written(base: Any, new: Any, how: str = "") -> Any:
        spread = shaping.broadcast(new.node, values.shape)
        return Tensor(scattered(base.node, by_axis, node.places, spread, how, node.region))

    def read(array: Any) -> Any:
        return _read_back(node, Tensor(shaping.sliced(array.node, node.region)), values, indices)

    if function in ("add", "subtract"):
        parts = g, read(g) if function == "add" else -read(g)
    elif node.combine and function in ("maximum", "minimum", "fmax", "fmin"):  # ties share
        y = y.astype(node.combine.terms[-1].dtype)  # candidates are compared as they are stored
        stays, wins = x.astype(y.dtype) == y, values.astype(y.dtype) == read(y)
        share = g / written(stays.astype(g.dtype), wins.astype(g.dtype), "add")
        parts = np.where(stays, share, 0), np.where(wins, read(share), 0)
    elif not function:
        by_values, is_last = read(g), _is_last(node, x, values, indices)  # before g is written to
        by_values = by_values if is_last is True else np.where(is_last, by_values, 0)
        parts = written(g, np.zeros_like(g, shape=())), by_values
    else:
        raise refusal(
            f"np.{function}.at has no gradient; expected add, subtract, maximum or minimum"
        )
    return *parts, *[None] * len(indices)


def _read_back(node: Scatter, part: Tensor, values: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """The element of `part`, the scatter's region, that each of the values goes to."""
    sizes = [1] * values.ndim
    for size, place in zip(part.shape, node.places, strict=True):
        if place is not None:
            sizes[place] = size
    others = [axis for axis in range(part.ndim) if axis not in node.axes]
    moved = part.transpose([*node.axes, *sorted(others, key=lambda axis: node.places[axis] or 0)])
    moved = moved.reshape((*moved.shape[: len(indices)], *sizes))
    if indices:
        return gather(moved, indices, values.shape)
    return Tensor(shaping.broadcast(moved.node, values.shape))


def _is_last(node: Scatter, x: Tensor, values: Tensor, indices: Sequence[Tensor]) -> Any:
    """Whether no later value goes to the same element. Slices at one index are judged as one."""
    varying = index_shape([(1,) * values.ndim, *[each.shape for each in indices]])
    sizes = [
        span.length if axis in node.axes else 1 if place is None else varying[place]
        for axis, (span, place) in enumerate(zip(node.region, node.places, strict=True))
    ]
    if not any(n != 1 for axis, n in enumerate(varying) if axis not in node.places):
        return True
    numbers = Tensor(shaping.iota(math.prod(varying), INT64)).reshape(varying)
    zeros = shaping.broadcast(literal(0, INT64), tuple(sizes))
    latest = scattered(zeros, dict(zip(node.axes, indices, strict=True)), node.places, numbers.node)
    return _read_back(node, Tensor(latest), numbers, indices) == numbers


def take_backward(dy: Any, indices: Tensor, x_shape: Shape, axis: int = 0) -> Tensor:
    """The gradient of x from that of `take(x, indices, axis)`. Entries that were taken several
    times add theirs in the order of the indices."""
    zeros = as_tensor(np.zeros_like(dy, shape=x_shape), "x")
    return scatter(zeros, indices, dy, axis, "add") if dy.size else zeros


def _combining(function: str, own: DType, given: DType) -> Formula:
    """From a value and an element to the new element, as `ufunc.at` computes it."""
    operands = [own, given][: getattr(getattr(np, function, None), "nin", 2)]
    types, result = resolve_types(function, operands)
    terms = [Term("promote", (1 - i,), dtype) for i, dtype in enumerate(types)]
    terms.append(Term(function, tuple(range(2, 2 + len(types))), result, STRICT))
    terms.append(Term("astype", (1 + len(terms),), own))
    return Formula((given, own), tuple(terms), (1 + len(terms),))


def whole_numbers(value: Any, name: str) -> Tensor:
    indices: Tensor = as_array(value, name)
    if indices.dtype == BOOL or not indices.size:
        return indices.astype(INT64)
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"indices has the element type {indices.dtype}; expected integers")
    return indices


def by_mode(indices: Any, size: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"mode is {mode!r}; expected 'raise', 'wrap' or 'clip'{users_line()}")
    if mode == "raise" or size == 0:
        return indices
    indices, limit = indices.astype(INT64), count_operand(size, INT64)
    return indices % limit if mode == "wrap" else np.clip(indices, 0, limit - 1)


@numpy_name("take")
def _numpy_take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a = as_array(a, "take")
    if axis is None or not a.ndim:
        a, axis = a.reshape(-1), axis or 0
    size = a.shape[checked_axis(a, axis)]
    return _take(a, by_mode(whole_numbers(indices, "take"), size, mode), axis, mode != "raise")


def repeated_to(values: Tensor, size: int) -> Any:
    """A vector of `size` elements, for which the values start again as often as it takes."""
    values = values.reshape(-1)
    if values.size == 1 or values.size >= size:
        return np.broadcast_to(values[:size], (size,))
    return take(values, Tensor(shaping.iota(size, INT64)) % count_operand(values.size, INT64))


def converted(value: Any, dtype: DType, name: str) -> Tensor:
    """As an assignment converts it."""
    operand = numpy_operand(value, f"np.{name}")
    return Tensor(
        convert(operand if type(operand) is Node else typed(operand, dtype), dtype, "astype")
    )


@numpy_name("put")
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    indices = by_mode(whole_numbers(ind, "put").reshape(-1), a.size, mode)
    values, flat = converted(v, a.dtype, "put"), as_array(a, "put").reshape(-1)
    if values.size or not a.size:
        values = repeated_to(values, indices.size) if values.size else values
        store(scatter(flat, indices, values, 0).reshape(a.shape), a, "np.put")


def _along_axis(arr: Tensor, indices: Any, axis: Any) -> tuple[Tensor, int, Shape]:
    """The indices and the axis, both checked, and the shape of what they pick."""
    indices, axis = as_array(indices, "take_along_axis"), checked_axis(arr, axis)
    if indices.dtype.kind not in "iu":
        raise IndexRangeError(f"indices are {indices.dtype}; expected integers{users_line()}")
    if indices.ndim != arr.ndim:
        raise ShapeError(f"indices has the shape {indices.shape}; expected {arr.ndim} axes")
    shape = index_shape([indices.shape, (*arr.shape[:axis], 1, *arr.shape[axis + 1 :])])
    if 0 not in shape and arr.shape[axis] == 0:
        check_range(indices, 0)
    return indices, axis, shape


def index_shape(shapes: Sequence[Shape]) -> Shape:
    """What index arrays broadcast to. NumPy's error for those that do not is an IndexError."""
    shape: Shape = ()
    try:
        for each in shapes:
            shape = shaping.broadcast_shapes(shape, each)
    except ShapeError:
        raise IndexRangeError(
            f"the index arrays have the shapes {', '.join(map(str, shapes))}; "
            f"expected shapes that broadcast together{users_line()}"
        ) from None
    return shape


@numpy_name("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return reordered(arr, indices, axis, is_in_range=False)


def reordered(arr: Any, indices: Any, axis: Any = -1, is_in_range: bool = True) -> Any:
    """`take_along_axis`, at indices that are known to be in range."""
    arr = as_array(arr, "take_along_axis")
    if axis is None:
        arr, axis = arr.reshape(-1), 0
    indices, axis, shape = _along_axis(arr, indices, axis)
    lines: Any = np.expand_dims(np.moveaxis(arr, axis, 0), axis + 1)
    return gather(lines, [indices], shape, is_in_range)


@numpy_name("put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x = as_array(arr, "take_along_axis")
    if axis is None:
        x, axis = x.reshape(-1), 0
    indices, axis, shape = _along_axis(x, indices, axis)
    new = assignable(converted(values, x.dtype, "put_along_axis").node, shape)
    places = [None if i == axis else i for i in range(x.ndim)]
    result = Tensor(scattered(x.node, {axis: indices}, places, new))
    store(result.reshape(arr.shape), arr, "np.put_along_axis")


@numpy_name("choose")
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    if not len(choices):
        raise ArgumentError(f"choices is empty; expected at least one{users_line()}")
    which = by_mode(whole_numbers(a, "choose"), len(choices), mode)
    if mode == "raise":
        is_valid = (which >= 0) & (which < len(choices))
        require(is_valid, "np.choose got an entry out of range; expected a choice's number")
    if type(choices) in (list, tuple):
        result = np.where(which == 0, choices[0], choices[-1])
        for number, choice in enumerate(choices[1:-1], 1):
            result = np.where(which == number, choice, result)
        return result
    table = as_array(choices, "choose")
    shape = shaping.broadcast_shapes(which.shape, table.shape[1:])
    rest = (1,) * (len(shape) + 1 - table.ndim) + table.shape[1:]
    return gather(
        table.reshape(len(table), *rest), [np.clip(which, 0, len(table) - 1)], shape, True
    )
