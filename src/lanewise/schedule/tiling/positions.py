"""Where a reader's index lands in the array behind a chain of views."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.sizes import surely_equal
from lanewise.graph.nodes import VIEWS, Node, NodeKind
from lanewise.graph.rounds import PerRound, is_ragged
from lanewise.graph.shaping import is_unit
from lanewise.graph.stencils import AffineIndex, Box, Position
from lanewise.runtime.memory.views import Shape


def shifted(position: Position, distances: Sequence[int]) -> Position:
    pairs = zip(position, distances, strict=True)
    return tuple([AffineIndex(start + by, axis, step) for (start, axis, step), by in pairs])


def unbroadcast(position: Position, full: Shape, shape: Shape) -> Position:
    """The position in an array of this shape that is broadcast to the `full` one."""
    kept = len(full) - len(shape)
    axes = zip(position[kept:], full[kept:], shape, strict=True)
    return tuple([AffineIndex(0) if n is not m and n == 1 else at for at, m, n in axes])


def followed(node: Node, position: Position) -> tuple[Node, Position]:
    """The same element of the node's base, or else of the last view whose index map is affine."""
    while node.kind in VIEWS and (inner := _behind(node, position)) is not None:
        node, position = node.inputs[0], inner
    return node, position


def _behind(view: Node, position: Position) -> Position | None:
    shape = view.inputs[0].shape
    if is_ragged(shape):
        return None
    if view.kind is NodeKind.SLICE:
        if any(type(start) is PerRound for start, _ in view.attr):
            return None
        walks = zip(view.attr, position, strict=True)
        return tuple([AffineIndex(at + by * c.start, c.axis, by * c.step) for (at, by), c in walks])
    if view.kind is NodeKind.TRANSPOSE:
        return tuple([position[view.attr.index(axis)] for axis in range(len(shape))])
    if view.kind is NodeKind.BROADCAST:
        return unbroadcast(position, view.shape, shape)
    if view.kind is NodeKind.RESTRIDE:
        return _summed(position, view)
    kept = [axis for axis, size in enumerate(view.shape) if not is_unit(size)]
    if not surely_equal([view.shape[axis] for axis in kept], [n for n in shape if not is_unit(n)]):
        return None
    axes = iter(kept)
    return tuple([AffineIndex(0) if is_unit(size) else position[next(axes)] for size in shape])


def _summed(position: Position, view: Node) -> Position | None:
    """Behind sliding windows or a diagonal, where several axes may advance one."""
    found = []
    for axis in range(len(view.inputs[0].shape)):
        terms = [c for c, axes in zip(position, view.attr, strict=True) for a in axes if a == axis]
        moving = {c.axis for c in terms} - {None}
        if len(moving) > 1:
            return None
        start, step = sum([c.start for c in terms]), sum([c.step for c in terms])
        found.append(AffineIndex(start, moving.pop(), step) if step else AffineIndex(start))
    return tuple(found)


def touched(coordinate: AffineIndex, box: Box) -> tuple[int, int]:
    """The least and the greatest index, for the reader's indices in a box."""
    start, axis, step = coordinate
    if axis is None:
        return start, start
    first, last = start + step * box[axis][0], start + step * (box[axis][1] - 1)
    return (first, last) if step > 0 else (last, first)


def restricted(box: Box, position: Position, part: Box, shape: Shape) -> Box | None:
    """The reader's indices in a box whose position lies in a part of an array, if there are any."""
    spans = list(box)
    for (start, axis, step), (low, high), size in zip(position, part, shape, strict=True):
        if axis is None:
            if not low <= start < high:
                return None
        elif not surely_equal((low, high), (0, size)):
            near, far = (
                (low - start, high - 1 - start) if step > 0 else (start - high + 1, start - low)
            )
            first = max(spans[axis][0], -(-near // abs(step)))
            stop = min(spans[axis][1], far // abs(step) + 1)
            if stop <= first:
                return None
            spans[axis] = first, stop
    return tuple(spans)
