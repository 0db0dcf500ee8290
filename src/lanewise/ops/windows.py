"""Rewrites that turn sliding windows and downsampling into the slices that stencils are made of."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from itertools import product

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import has_sizes, surely_equal
from lanewise.graph import shaping
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_float
from lanewise.graph.nodes import MOST_NODES, VARIABLE, VIEWS, DType, Node, NodeKind, current_graph
from lanewise.graph.records import COMBINING, Reduce
from lanewise.graph.shaping import is_downsampling, is_unit
from lanewise.graph.spans import Span, whole
from lanewise.ops.expressions import apply_function, convert, literal

MOST_TAPS = 81
_LEAST_WINDOWS = 1024
_LONGEST_CUT = 100  # nodes of an expression
_MOST_TERMS = 600  # that the copies for all taps have together
_MOST_GROWTH = 4  # terms that folding may add for each of a long graph's operations


def is_windows(node: Node) -> bool:
    """Whether it is a view of sliding windows."""
    while node.kind in VIEWS and 0 not in node.shape:
        if node.kind is NodeKind.RESTRIDE:
            moved = [axis for axes in node.attr for axis in axes]
            return len(set(moved)) < len(moved)
        node = node.inputs[0]
    return False


def are_many(shape: Sequence[int]) -> bool:
    return has_sizes(shape) or math.prod(shape) >= _LEAST_WINDOWS


def window_rewriter(flow: Dataflow) -> Callable[[Node, Mapping[Node, Node]], Node | None]:
    """For one of its nodes, given what has become of those before it, its replacement."""
    readers = _readers(flow)
    lattices, sampled, foldable = _lattices(readers), dict[Node, Node](), _foldable(flow)

    def rewritten(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if node.is_constant or 0 in node.shape:
            return None
        if node in foldable:
            return convert(_folded(node, new), node.dtype, "promote")
        if node.kind is not NodeKind.SLICE or (source := node.inputs[0]) not in lattices:
            return None
        if source not in sampled:
            inner = _expression(source, lambda each: len(readers[each]) == 1)
            if not inner:
                return None
            part = _part(source, lattices[source], inner, new)
            sampled[source] = part
            if is_float(part.dtype) and any(
                surely_equal(cut.shape, part.shape) for cut in readers[source]
            ):
                # Without a slice between them, its readers would take it unrounded.
                sampled[source] = current_graph().add(
                    NodeKind.ELEMENTWISE, (part,), *part.type, "astype"
                )
        axes = zip(node.attr, node.shape, lattices[source], strict=True)
        spans = [
            Span((at - on.start) // on.step, n, 1 if is_unit(n) else step // on.step)
            for (at, step), n, on in axes
        ]
        return shaping.sliced(sampled[source], spans)

    return rewritten


def has_downsampling(flow: Dataflow) -> bool:
    return bool(_lattices(_readers(flow)))


def _readers(flow: Dataflow) -> dict[Node, list[Node]]:
    """Of its element-wise nodes. A result is among its own."""
    readers = {node: list[Node]() for node in flow.nodes if node.kind is NodeKind.ELEMENTWISE}
    for node, operands in [
        *[(n, n.inputs) for n in flow.nodes],
        *[(n, (n,)) for n in flow.results],
    ]:
        for operand in readers.keys() & operands:
            readers[operand].append(node)
    return readers


def _lattices(readers: Mapping[Node, Sequence[Node]]) -> dict[Node, list[Span]]:
    """For the values of which only every second row is read, or the like, the positions to keep."""
    found = {}
    for node, cuts in readers.items():
        is_cut = all(cut.kind is NodeKind.SLICE and 0 not in cut.shape for cut in cuts)
        if is_cut and any(map(is_downsampling, cuts)) and not node.is_constant:
            spans = [_lattice(axis, size, cuts) for axis, size in enumerate(node.shape)]
            if any(span.step > 1 for span in spans) and are_many(node.shape):
                found[node] = spans
    return found


def _lattice(axis: int, size: int, cuts: Sequence[Node]) -> Span:
    step = math.gcd(*[cut.attr[axis][1] for cut in cuts if not is_unit(cut.shape[axis])])
    if step < 2:
        return whole(size)
    first = cuts[0].attr[axis][0] % step
    if any((cut.attr[axis][0] - first) % step for cut in cuts):
        return whole(size)
    return Span(first, ceil_div(size - first, step), step)


def _foldable(flow: Dataflow) -> set[Node]:
    """The reductions over small windows, but for the longest if they would swell the graph."""
    computed = [node for node in flow.nodes if node.inputs and node.kind not in VIEWS]
    lengths = {node: length for node in computed if (length := _folded_length(node))}
    room, longest = MOST_NODES // 4 + _MOST_GROWTH * len(computed), 0
    for length, count in sorted(Counter(lengths.values()).items()):  # so a loop's rounds stay alike
        if (room := room - length * count) >= 0:
            longest = length
    return {node for node, length in lengths.items() if length <= longest}


def _folded_length(node: Node) -> int:
    """The terms that `_folded` makes of it, or 0 if it is no reduction over small windows."""
    if type(node.attr) is not Reduce or node.is_constant or 0 in node.shape:
        return 0
    (source,), axes = node.inputs, node.attr.axes
    taps = [source.shape[axis] for axis in axes]
    if has_sizes(taps) or 0 in taps or math.prod(taps) == 1 or not are_many(node.shape):
        return 0
    if _is_separable(source, axes):
        return sum(taps) if max(taps) <= MOST_TAPS else 0
    inner, count = _expression(source, lambda each: True), math.prod(taps)
    leaves = [operand for each in inner for operand in each.inputs] or [source]
    length = count * (len(inner) + 1)
    is_short = count <= MOST_TAPS and length <= _MOST_TERMS
    return length if is_short and any(map(is_windows, leaves)) else 0


def _folded(reduction: Node, new: Mapping[Node, Node]) -> Node:
    """A reduction over small windows, as element-wise work on a slice for each tap."""
    (source,), record, dtype = reduction.inputs, reduction.attr, _partial_type(reduction)
    taps = [source.shape[axis] for axis in record.axes]

    def fold(parts: Sequence[Node], is_last: bool = True) -> Node:
        parts = [convert(part, dtype, "promote") for part in parts]
        if is_last and record.kind == "sum" and is_float(dtype):
            parts.insert(0, literal(0, dtype))  # a sum of negative zeros is positive
        return reduce(lambda a, b: apply_function(COMBINING[record.kind], [a, b]), parts)

    if _is_separable(source, record.axes):
        array = new[source.inputs[0]]
        for axis, count in zip(record.axes, taps, strict=True):
            (along,) = source.attr[axis]
            cuts = [slice(at, at + array.shape[along] - count + 1) for at in range(count)]
            parts = [shaping.sliced_along(array, along, cut) for cut in cuts]
            array = fold(parts, axis == record.axes[-1])
        kept = [whole(size) for axis, size in enumerate(source.shape) if axis not in record.axes]
        return shaping.reshape(shaping.sliced(array, kept), reduction.shape)
    inner, parts = _expression(source, lambda node: True), []
    for tap in product(*map(range, taps)):
        spans = list(map(whole, source.shape))
        for axis, at in zip(record.axes, tap, strict=True):
            spans[axis] = Span(at, 1)
        parts.append(_part(source, spans, inner, new, reduction.shape))
    return fold(parts)


def tap_slices(values: Node, rank: int) -> dict[tuple[int, ...], Node]:
    """Element-wise work in the shape of many small windows, as the work for each tap, or else
    nothing. The taps are the axes after the first `rank`."""
    shape, taps = values.shape[:rank], values.shape[rank:]
    if has_sizes(taps) or 0 in values.shape or math.prod(taps) > MOST_TAPS or not are_many(shape):
        return {}
    if values.attr is VARIABLE:
        return {}
    # A copy of a variable would be another node, which an outer gradient does not follow.
    inner = _expression(values, lambda node: node.attr is not VARIABLE)
    is_stored = not inner and values.kind is not NodeKind.BROADCAST
    has_room = values.position < MOST_NODES // 4  # so that no long graph passes its limit by this
    if is_stored or not has_room or math.prod(taps) * (len(inner) + 1) > _MOST_TERMS:
        return {}
    same = {each: each for node in (values, *inner) for each in (node, *node.inputs)}
    return {
        tap: _part(values, [*map(whole, shape), *(Span(at, 1) for at in tap)], inner, same, shape)
        for tap in product(*map(range, taps))
    }


def _partial_type(reduction: Node) -> DType:
    """Sums of few small integers need few bits, and so take less room between the axes."""
    source, record = reduction.inputs[0], reduction.attr
    if record.kind != "sum" or not {source.dtype.kind, reduction.dtype.kind} <= set("iu"):
        return reduction.dtype
    count = math.prod(source.shape[axis] for axis in record.axes)
    bits = 8 * source.dtype.itemsize + (count - 1).bit_length()
    sizes = [size for size in (2, 4) if bits <= 8 * size < 8 * reduction.dtype.itemsize]
    return np.dtype(f"{source.dtype.kind}{sizes[0]}") if sizes else reduction.dtype


def _is_separable(view: Node, axes: Sequence[int]) -> bool:
    """Whether these are the axes of whole windows, which can be reduced one after the other."""
    if view.kind is not NodeKind.RESTRIDE or not is_windows(view):
        return False
    kept = [moves for axis, moves in enumerate(view.attr) if axis not in axes]
    is_rest_plain = kept == [(axis,) for axis in range(len(view.inputs[0].shape))]
    return is_rest_plain and all(len(view.attr[axis]) == 1 for axis in axes)


def _expression(root: Node, belongs: Callable[[Node], bool]) -> list[Node]:
    """The element-wise nodes of the root's shape that it is made of, or none if they are many."""
    found = [root] if root.kind is NodeKind.ELEMENTWISE and not root.is_constant else []
    for node in found:
        if len(found) > _LONGEST_CUT:
            return []
        for each in node.inputs:
            is_alike = each.kind is NodeKind.ELEMENTWISE and surely_equal(each.shape, root.shape)
            if is_alike and not each.is_constant and each not in found and belongs(each):
                found.append(each)
    return sorted(found, key=lambda node: node.position)


def _part(
    root: Node,
    spans: Sequence[Span],
    inner: Collection[Node],
    new: Mapping[Node, Node],
    shape: Sequence[int] | None = None,
) -> Node:
    """These elements of an expression, computed from just those of its operands."""
    goal = tuple([span.length for span in spans] if shape is None else shape)
    parts: dict[Node, Node] = {}

    def part(node: Node) -> Node:
        if node in parts or not node.shape:
            return parts.get(node) or new[node]
        return shaping.reshape(
            shaping.sliced(shaping.broadcast(new[node], root.shape), spans), goal
        )

    for node in inner:
        operands = tuple(map(part, node.inputs))
        parts[node] = current_graph().add(node.kind, operands, goal, node.dtype, node.attr)
    return part(root)
