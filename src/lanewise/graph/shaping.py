"""Nodes that rearrange elements without computing."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from lanewise.base.errors import ArgumentError, DTypeError, IndexRangeError, ShapeError
from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import INT64
from lanewise.graph.nodes import DType, Node, NodeKind, current_graph, refusal, users_line
from lanewise.graph.records import UpdateSlice
from lanewise.graph.spans import Span, as_index, position_in, span_of, whole
from lanewise.runtime.memory.views import Shape


def integers(value: Any, name: str) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    try:
        if isinstance(value, Iterable) and getattr(value, "ndim", None) != 0:
            return tuple(map(as_index, value))
        return (as_index(value),)
    except TypeError:
        raise DTypeError(f"{name} is {value!r}; expected integers{users_line()}") from None


def checked_axes(axes: Any, rank: int, name: str = "axis") -> tuple[int, ...]:
    """Distinct axes, none of them negative."""
    given = tuple(map(operator.index, integers(axes, name)))
    if not all(-rank <= axis < rank for axis in given):
        raise ShapeError(
            f"{name} is {axes}; expected axes of an array of rank {rank}{users_line()}"
        )
    if len({axis % rank for axis in given}) < len(given):
        raise ShapeError(f"{name} is {axes}; expected each axis at most once{users_line()}")
    return tuple(axis % rank for axis in given)


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    """As NumPy's function, which would pin run-time sizes."""
    both = _broadcast_together(first, second)
    if both is None:
        raise ShapeError(f"the shapes are {first} and {second}; expected shapes that broadcast")
    return both


def broadcast_shape(nodes: Sequence[Node], function: str) -> Shape:
    shape = nodes[0].shape
    for node in nodes:
        if node.shape and not surely_equal(node.shape, shape):
            both = _broadcast_together(shape, node.shape)
            if both is None:
                described = " and ".join(_described(operand) for operand in nodes if operand.shape)
                raise ShapeError(
                    f"the operands of {function} have the shapes {described}; "
                    f"expected shapes that broadcast together{users_line()}"
                )
            shape = both
    return shape


@lru_cache(maxsize=256)  # a model's layers repeat a few pairs
def _broadcast_together(first: Shape, second: Shape) -> Shape | None:
    pairs = [*zip_longest(first[::-1], second[::-1], fillvalue=1)][::-1]
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        return None
    return tuple([b if a == 1 else a for a, b in pairs])


def _described(node: Node) -> str:
    name = current_graph().state.names.get(node)
    return f"{node.shape} ({name})" if name else str(node.shape)


def broadcasts_to(own: Shape, shape: Shape) -> bool:
    pairs = zip(reversed(own), reversed(shape), strict=False)
    return len(own) <= len(shape) and all(size in (1, full) for size, full in pairs)


def broadcast(node: Node, shape: Shape) -> Node:
    if surely_equal(node.shape, shape):
        return node
    if any(n < 0 for n in shape) or not broadcasts_to(node.shape, shape):
        raise ShapeError(
            f"an array has the shape {_described(node)}; "
            f"expected one that broadcasts to {shape}{users_line()}"
        )
    if node.kind is NodeKind.BROADCAST:
        node = node.inputs[0]
    if math.prod(node.shape) == math.prod(shape) != 0:
        return reshape(node, shape)
    return current_graph().add(NodeKind.BROADCAST, (node,), shape, node.dtype)


def reshape(node: Node, shape: Shape) -> Node:
    if shape is node.shape:
        return node
    size, full = math.prod(node.shape), shape
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        full = tuple(size // known if n == -1 else n for n in shape)
    if math.prod(full) != size or any([n < 0 for n in full]):
        raise ShapeError(
            f"shape is {shape}; expected one with the {size} elements "
            f"of an array of shape {node.shape}{users_line()}"
        )
    if node.kind is NodeKind.RESHAPE:
        node = node.inputs[0]
    if surely_equal(node.shape, full):
        return node
    return current_graph().add(NodeKind.RESHAPE, (node,), full, node.dtype)


def transpose(node: Node, axes: Any = None) -> Node:
    rank = len(node.shape)
    order = tuple(reversed(range(rank))) if axes is None else checked_axes(axes, rank, "axes")
    if len(order) != rank:
        raise ShapeError(f"axes is {axes}; expected all {rank} axes of the array{users_line()}")
    if node.kind is NodeKind.TRANSPOSE:
        node, order = node.inputs[0], tuple([node.attr[axis] for axis in order])
    if order == tuple(range(rank)):
        return node
    if type(node.attr) is UpdateSlice and node.inputs[0].kind is NodeKind.TRANSPOSE:
        old, part = node.inputs
        if all(old.attr[axis] == place for place, axis in enumerate(order)):  # it turns back
            region = [node.attr.region[axis] for axis in order]
            return replaced(old.inputs[0], region, transpose(part, order))
    shape = tuple([node.shape[axis] for axis in order])
    return current_graph().add(NodeKind.TRANSPOSE, (node,), shape, node.dtype, order)


def sliced(node: Node, spans: Sequence[Span]) -> Node:
    """The elements at these positions, a span for each axis."""
    shape = tuple([span.length for span in spans])
    walks = tuple([(start, step if n > 1 else 1) if n else (0, 1) for start, n, step in spans])
    if all(walk == (0, 1) for walk in walks) and surely_equal(shape, node.shape):
        return node
    inner = _without_unit_reshape(node)
    if inner.kind is NodeKind.SLICE and 0 not in shape:
        outer = [Span(at, n, step) for (at, step), n in zip(inner.attr, inner.shape, strict=True)]
        return reshape(sliced(inner.inputs[0], _composed(outer, spans, node.shape)), shape)
    return current_graph().add(NodeKind.SLICE, (node,), shape, node.dtype, walks)


def is_unit(size: int) -> bool:
    return type(size) is int and size == 1


def _without_unit_reshape(node: Node) -> Node:
    """Its input, if it only adds or drops axes of size 1."""
    if node.kind is NodeKind.RESHAPE:
        before, after = ([n for n in e.shape if not is_unit(n)] for e in (node.inputs[0], node))
        if surely_equal(before, after):
            return node.inputs[0]
    return node


def _composed(outer: Sequence[Span], inner: Sequence[Span], shape: Shape) -> list[Span]:
    """The `inner` positions of the `outer` ones, which have this shape but for axes of size 1."""
    picked = iter([span for span, size in zip(inner, shape, strict=True) if not is_unit(size)])
    spans = []
    for start, length, step in outer:
        part = Span(0, 1) if is_unit(length) else next(picked)
        spans.append(Span(start + part.start * step, part.length, part.step * step))
    return spans


def sliced_along(node: Node, axis: int, part: slice) -> Node:
    spans = [span_of(n, part) if i == axis else whole(n) for i, n in enumerate(node.shape)]
    return sliced(node, spans)


def is_downsampling(node: Node) -> bool:
    """Whether it picks every second element of element-wise work, or fewer."""
    is_cut = node.kind is NodeKind.SLICE and node.inputs[0].kind is NodeKind.ELEMENTWISE
    return is_cut and any(abs(step) > 1 for _, step in node.attr)


def restrided(node: Node, shape: Shape, moves: Sequence[tuple[int, ...]]) -> Node:
    """A view in which a step along axis `i` is one along each of the axes `moves[i]`, as in a
    diagonal or in sliding windows. The caller keeps `shape` within the node."""
    return current_graph().add(NodeKind.RESTRIDE, (node,), shape, node.dtype, tuple(moves))


def expanded_index(key: Any, rank: int) -> list[Any]:
    """The entries of a subscript, with a slice for each axis that it leaves out."""
    entries = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    missing = rank - sum(entry is not None and entry is not Ellipsis for entry in entries)
    if missing < 0 or len(dots) > 1:
        raise IndexRangeError(
            f"the index is {key!r}; expected at most {rank} axes and one ellipsis{users_line()}"
        )
    at = dots[0] if dots else len(entries)
    return [*entries[:at], *[slice(None)] * missing, *entries[at + 1 :]]


def index_spans(shape: Shape, entries: Sequence[Any]) -> tuple[list[Span], Shape]:
    """The positions that integers, slices and None pick on each axis, and the result's shape."""
    spans: list[Span] = []
    result: list[int] = []
    for entry in entries:
        if entry is None:
            result.append(1)
            continue
        size, is_slice = shape[len(spans)], type(entry) is slice
        try:
            if isinstance(entry, bool):
                raise TypeError  # NumPy takes it as a mask
            spans.append(span_of(size, entry) if is_slice else Span(position_in(size, entry), 1))
        except IndexError:
            raise IndexRangeError(
                f"the index for axis {len(spans)} is {entry}; "
                f"expected one within its size of {size}{users_line()}"
            ) from None
        except ValueError:
            raise ArgumentError(f"a slice's step is 0; expected any other{users_line()}") from None
        except TypeError:
            raise refusal(
                f"indexing with {entry!r} cannot be traced; expected integers, slices of "
                "integers, None, an ellipsis, or arrays of integers or bools"
            ) from None
        if is_slice:
            result.append(spans[-1].length)
    return spans, tuple(result)


def concatenate(nodes: Sequence[Node], axis: int) -> Node:
    """The nodes have one type."""
    first = nodes[0]
    (axis,) = checked_axes(axis, len(first.shape))
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for node in nodes:
        shape = node.shape
        if len(shape) != len(first.shape) or (shape[:axis], shape[axis + 1 :]) != (before, after):
            raise ShapeError(
                f"the arrays to join have the shapes {_described(first)} and {_described(node)}; "
                f"expected them to differ only along axis {axis}{users_line()}"
            )
    parts = tuple(node for node in nodes if node.shape[axis]) or (first,)
    if len(parts) == 1:
        return parts[0]
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return current_graph().add(NodeKind.CONCATENATE, parts, shape, first.dtype, axis)


def iota(size: int, dtype: DType) -> Node:
    return current_graph().add(NodeKind.IOTA, (), (size,), dtype)


def replaced(base: Node, spans: Sequence[Span], part: Node) -> Node:
    """`base` with `part`, of its type, at these positions."""
    shape = tuple([span.length for span in spans])
    if 0 in shape:
        return base
    part = reshape(part, shape)
    if part.kind is NodeKind.SLICE and part.inputs[0] is base and part is sliced(base, spans):
        return base  # as at the end of `a[i] += x`
    inner = part.inputs[0] if part.kind is NodeKind.RESHAPE else part
    is_nested = type(inner.attr) is UpdateSlice and inner is _without_unit_reshape(part)
    if is_nested and reshape(inner.inputs[0], shape) is sliced(base, spans):
        return replaced(base, _composed(spans, inner.attr.region, inner.shape), inner.inputs[1])
    if any([span.step < 0 for span in spans]):  # they turn around, so that equal regions are equal
        part = sliced(part, [whole(n) if step > 0 else whole(n).reversed() for _, n, step in spans])
    if shape == base.shape:
        return part
    region = [span if span.step > 0 else span.reversed() for span in spans]
    update = UpdateSlice(
        tuple([s if s.step == 1 or s.length > 1 else Span(s.start, 1) for s in region])
    )
    return current_graph().add(NodeKind.OPERATION, (base, part), base.shape, base.dtype, update)


def size_node(size: int) -> Node:
    """A run-time size as a value."""
    return current_graph().add(NodeKind.SIZE, (), (), INT64, size)
