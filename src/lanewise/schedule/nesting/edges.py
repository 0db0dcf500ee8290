"""How a node reads the nodes before it, through the views that lie between them.

A node's *space* is its shape, followed by the sizes of the axes that it reduces.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import is_half
from lanewise.graph.known import known_number, known_size
from lanewise.graph.nests import SHORT_AXIS, Subscript
from lanewise.graph.nodes import VIEWS, Node, NodeKind
from lanewise.graph.records import Matmul
from lanewise.graph.rounds import is_ragged
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.nesting.limits import rank_of
from lanewise.schedule.regions import is_diagonal_mask, is_reduction


class Edge(NamedTuple):
    source: Node
    subscript: Subscript  # for each of its dimensions, one of the reader's space


class NodeReading(NamedTuple):
    """A node as a value of a nest."""

    function: str
    space: Shape
    edges: Sequence[Edge]

    @property
    def rank(self) -> int:
        return rank_of(self.space)


def reading_of(node: Node) -> NodeReading | None:
    """None for a node that no nest can compute."""
    if (node.is_constant and not is_diagonal_mask(node)) or not node.inputs or node.kind in VIEWS:
        return None
    if any(is_ragged(each.shape) or 0 in each.shape for each in (node, *node.inputs)):
        return None
    found: NodeReading | None
    if node.kind is NodeKind.ELEMENTWISE:
        found = _elementwise(node)
    elif is_reduction(node):
        found = _reduction(node)
    elif type(node.attr) is Matmul:
        found = _product(node)
    else:
        found = _stack(node) if node.kind is NodeKind.CONCATENATE else None
    # A 16-bit float is rounded where it is stored, so which of them are must not change.
    if found is None or is_half(node.dtype):
        return None
    is_unrounded = (is_half(n.dtype) and n.kind is NodeKind.ELEMENTWISE for n in node.inputs)
    return None if any(is_unrounded) else found


def _edge(node: Node, dimensions: Sequence[int]) -> Edge:
    subscript = tuple([~0 if n == 1 else d for n, d in zip(node.shape, dimensions, strict=True)])
    while node.kind in VIEWS and (inner := _through(node, subscript)) is not None:
        node, subscript = node.inputs[0], inner
    return Edge(node, subscript)


def _through(view: Node, subscript: Subscript) -> Subscript | None:
    """The subscript of a view's input. None if the view merges, splits or cuts axes."""
    shape = view.inputs[0].shape
    if is_ragged(shape):
        return None
    if view.kind is NodeKind.TRANSPOSE:
        return tuple([subscript[view.attr.index(axis)] for axis in range(len(shape))])
    if view.kind is NodeKind.BROADCAST:
        own = subscript[len(subscript) - len(shape) :]
        return tuple([~0 if size == 1 else entry for size, entry in zip(shape, own, strict=True)])
    if view.kind is NodeKind.RESHAPE:
        kept = [(n, entry) for n, entry in zip(view.shape, subscript, strict=True) if n != 1]
        if not surely_equal([n for n, _ in kept], [n for n in shape if n != 1]):
            return None
        return tuple([~0 if size == 1 else kept.pop(0)[1] for size in shape])
    if view.kind is not NodeKind.SLICE:
        return None
    entries = []
    for (start, step), size, whole, entry in zip(
        view.attr, view.shape, shape, subscript, strict=True
    ):
        if type(start) is int and size == 1 and start < SHORT_AXIS:
            entries.append(~start)
        elif type(start) is int and (start, step) == (0, 1) and surely_equal([size], [whole]):
            entries.append(entry)
        else:
            return None
    return tuple(entries)


def _elementwise(node: Node) -> NodeReading:
    rank = len(node.shape)
    edges = [_edge(each, range(rank - len(each.shape), rank)) for each in node.inputs]
    return NodeReading(node.attr, node.shape, edges)


def _reduction(node: Node) -> NodeReading | None:
    full, rank = node.attr.full_shape, len(node.shape)
    reduced = [axis for axis in node.attr.axes if full[axis] != 1]
    if not reduced:
        return None
    kept = [axis for axis in range(len(full)) if rank == len(full) or axis not in node.attr.axes]
    places = {axis: at for at, axis in enumerate(kept)}
    places |= {axis: at for at, axis in enumerate(reduced, rank)}
    kind, source = _searched(node) or (node.attr.kind, node.inputs[0])
    space = (*node.shape, *[full[axis] for axis in reduced])
    return NodeReading(kind, space, [_edge(source, [places.get(a, ~0) for a in range(len(full))])])


def _searched(node: Node) -> tuple[str, Node] | None:
    """`argmin` or `argmax` and its argument, as ops/statistics.py spells them."""

    def operands(each: Node, function: str) -> tuple[Node, ...]:
        return each.inputs if each.kind is NodeKind.ELEMENTWISE and each.attr == function else ()

    choice = operands(node.inputs[0], "where")
    tests = operands(choice[0], "bitwise_or") if choice else ()
    if node.attr.kind != "min" or len(node.attr.axes) > 1 or not tests:
        return None
    pair = operands(tests[0], "equal")
    if not pair or operands(tests[1], "not_equal") != (pair[0], pair[0]):
        return None
    (x, best), (axis,), rank = pair, node.attr.axes, len(node.attr.full_shape)
    if not is_reduction(best) or best.inputs != (x,) or best.attr.axes != (axis,):
        return None
    places = _edge(choice[1], range(rank - len(choice[1].shape), rank))
    is_position = places.source.kind is NodeKind.IOTA and places.subscript == (axis,)
    is_alike = len(best.shape) == rank and surely_equal(x.shape, node.attr.full_shape)
    # Any other filler could be less than a position.
    is_past_end = _is_count(choice[2], x.shape[axis])
    if not (is_position and is_alike and is_past_end) or best.attr.kind == "sum":
        return None
    return None if x.dtype.kind == "b" or is_half(x.dtype) else (f"arg{best.attr.kind}", x)


def _is_count(node: Node, size: int) -> bool:
    known = known_size(node)
    return surely_equal([known], [size]) if known is not None else known_number(node) == size


def _product(node: Node) -> NodeReading | None:
    left, right = node.inputs
    # With constant weights a row's sum must not depend on its batch, which only matmul ensures.
    if left.is_constant or right.is_constant or node.attr.depth == 1:
        return None
    if node.dtype.kind != "f" or is_half(left.dtype) or is_half(right.dtype):
        return None
    *batch, rows, columns, depth = range(len(node.shape) + 1)
    edges = [_edge(left, [*batch, rows, depth]), _edge(right, [*batch, depth, columns])]
    return NodeReading("dot", (*node.shape, node.attr.depth), edges)


def _stack(node: Node) -> NodeReading | None:
    size = node.shape[node.attr]
    if type(size) is not int or size != len(node.inputs) or size > SHORT_AXIS:
        return None
    edges = [_edge(each, range(len(node.shape))) for each in node.inputs]
    return NodeReading("choose", node.shape, edges)
