"""Views as strides: applying rearranging nodes to memory, and undoing them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from lanewise.graph.nodes import VIEWS, Kind, Node
from lanewise.runtime.memory.views import Shape, View


class Move(NamedTuple):
    """A transposition, or a reshape if `axes` is None. It keeps every element."""

    before: Shape
    after: Shape
    axes: tuple[int, ...] | None = None

    @staticmethod
    def of(node: Node) -> Move:
        return Move(node.inputs[0].shape, node.shape, node.attr)


# How a value that is fused behind an operation is arranged, compared with the operation's result.
Frame: TypeAlias = tuple[Move, ...]
MOVES = frozenset({Kind.RESHAPE, Kind.TRANSPOSE})


def moved(view: View, frame: Frame) -> View | None:
    """None where strides cannot express it."""
    for _, after, axes in frame:
        result = view.reshaped(after) if axes is None else view.transposed(axes)
        if result is None:
            return None
        view = result
    return view


def inverse(frame: Frame) -> Frame:
    return tuple(
        Move(after, before, axes and tuple(sorted(range(len(axes)), key=axes.__getitem__)))
        for before, after, axes in reversed(frame)
    )


def viewed(node: Node, source: View) -> View | None:
    """The memory of a view node, given that of its input. None where it takes a copy."""
    if node.kind is Kind.RESHAPE:
        return source.reshaped(node.shape)
    if node.kind is Kind.TRANSPOSE:
        return source.transposed(node.attr)
    if node.kind is Kind.BROADCAST:
        return source.broadcast_to(node.shape)
    walks = list(zip(node.attr, source.strides, strict=True))
    offset = source.offset + sum(start * stride for (start, _), stride in walks)
    strides = tuple(step * stride for (_, step), stride in walks)
    return View(source.buffer, offset, node.shape, strides, source.dtype)


def base_of(node: Node) -> Node:
    """The node whose memory this one is a view of."""
    while node.kind in VIEWS and 0 not in node.shape:
        node = node.inputs[0]
    return node


def spread(view: View, shape: Shape) -> View:
    return view if view.shape == shape else view.broadcast_to(shape)


def is_same_memory(a: View, b: View) -> bool:
    if a.buffer != b.buffer or a.offset != b.offset or a.shape != b.shape:
        return False
    return all(n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides, strict=True))
