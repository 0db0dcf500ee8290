"""Index maps: reshapes and transposes, applied to a view's strides or undone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import surely_equal
from lanewise.graph.nodes import VIEWS, Node, NodeKind
from lanewise.graph.rounds import Extent, PerRound, is_ragged
from lanewise.graph.spans import Span
from lanewise.runtime.memory.views import Shape, View


class Move(NamedTuple):
    """One step of an index map: a transposition, or a reshape if `axes` is None."""

    before: Shape
    after: Shape
    axes: tuple[int, ...] | None = None

    @staticmethod
    def of(node: Node) -> Move:
        return Move(node.inputs[0].shape, node.shape, node.attr)


# How the elements of one value are arranged in another, such as one fused behind an operation.
IndexMap: TypeAlias = tuple[Move, ...]
MOVES = frozenset({NodeKind.RESHAPE, NodeKind.TRANSPOSE})


def moved(view: View, index_map: IndexMap) -> View | None:
    """A view with an index map applied, or None where strides cannot express that."""
    for _, after, axes in index_map:
        result = view.reshaped(after) if axes is None else view.transposed(axes)
        if result is None:
            return None
        view = result
    return view


def inverse(index_map: IndexMap) -> IndexMap:
    return tuple(
        Move(after, before, axes and tuple(sorted(range(len(axes)), key=axes.__getitem__)))
        for before, after, axes in reversed(index_map)
    )


def viewed(node: Node, source: View) -> View | None:
    """The memory of a view node, given that of its input. None where it takes a copy."""
    if node.kind is NodeKind.RESHAPE:
        return source.reshaped(node.shape)
    if node.kind is NodeKind.TRANSPOSE:
        return source.transposed(node.attr)
    if node.kind is NodeKind.BROADCAST:
        return source.broadcast_to(node.shape)
    if node.kind is NodeKind.RESTRIDE:
        steps = tuple(sum(source.strides[axis] for axis in axes) for axes in node.attr)
        return View(source.buffer, source.offset, node.shape, steps, source.dtype)
    return _walked(source, node.attr, node.shape)


def _walked(source: View, walks: Sequence[tuple[Any, int]], shape: Shape) -> View:
    """With a start and a step for each axis."""
    axes = list(zip(walks, source.strides, strict=True))
    offset = sum([start * stride for (start, _), stride in axes if type(start) is not PerRound])
    strides = tuple([step * stride for (_, step), stride in axes])
    view = View(source.buffer, source.offset + offset, shape, strides, source.dtype)
    for (start, _), stride in axes:
        if type(start) is PerRound:
            view = start.shift(view, stride)
    return view


def base_of(node: Node) -> Node:
    """The node whose memory this one is a view of."""
    while node.kind in VIEWS and 0 not in node.shape:
        node = node.inputs[0]
    return node


def unmoved(node: Node) -> Node:
    """The node that this one reshapes and transposes."""
    while node.kind in MOVES and 0 not in node.shape:
        node = node.inputs[0]
    return node


def spread(view: View, shape: Shape) -> View:
    return view if surely_equal(view.shape, shape) else view.broadcast_to(shape)


def is_same_memory(a: View, b: View) -> bool:
    if a.buffer != b.buffer or a.offset != b.offset or a.shape != b.shape:
        return False
    return all(n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides, strict=True))


def within(view: View, region: Sequence[Span]) -> View:
    walks = [(span.start, span.step) for span in region]
    return _walked(view, walks, tuple([span.length for span in region]))


def is_box(region: Sequence[Span]) -> bool:
    """Whether it has no gaps and stays in place, so that a few slices cover all around it."""
    is_fixed = {PerRound, Extent}.isdisjoint([type(n) for span in region for n in span])
    return is_fixed and all(positions.step == 1 for positions in region)


def moves_by_round(node: Node) -> bool:
    """Whether its offsets or its lengths differ from one round of a rolled loop to the next."""
    if node.kind is NodeKind.SLICE:
        starts = [start for start, _ in node.attr]
    else:
        starts = [span.start for span in getattr(node.attr, "region", ())]
    return is_ragged(node.shape) or PerRound in map(type, starts)
