"""Placement: lets a value be computed straight into the memory where its reader wants it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.base.sizes import surely_equal
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import UpdateSlice
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import View, axis_order, dense_strides
from lanewise.schedule.fusion import Fusion
from lanewise.schedule.reuse import Reuse
from lanewise.schedule.strides import (
    MOVES,
    Move,
    base_of,
    inverse,
    is_box,
    is_same_memory,
    moved,
    within,
)


def result_layout(result: Node, fusion: Fusion, arrays: Sequence[Layout]) -> Layout:
    """A result's layout: dense, with the axis order of its operation or else of the first array."""
    value = result
    while value.kind is NodeKind.RESHAPE and 0 not in value.shape:
        value = value.inputs[0]
    group, order = fusion.group_of.get(value), None
    if group is not None and group.root is not None and group.is_fusible:
        view = fusion.default_view[result]
        is_transposed = any(move.axes for move in group.index_maps[value])
        order = None if is_transposed else axis_order(view.shape, view.strides)
    if order is None:
        first = next((array for array in arrays if len(array.shape) == len(result.shape)), None)
        order = None if first is None else axis_order(first.shape, first.strides)
    return Layout(
        result.shape, dense_strides(result.shape, result.dtype.itemsize, order), result.dtype
    )


def own_layout(result: Node, fusion: Fusion) -> Layout:
    """Dense, with the axis order that the value would have as a temporary."""
    view = fusion.default_view[result]
    order = axis_order(view.shape, view.strides)
    return Layout(view.shape, dense_strides(view.shape, view.dtype.itemsize, order), result.dtype)


def complex_layout(result: Node, fusion: Fusion, arrays: Sequence[Layout]) -> Layout:
    """The same for a result whose last axis holds the parts of complex numbers."""
    shape, dtype = result.shape[:-1], np.dtype(f"c{2 * result.dtype.itemsize}")
    first = next((array for array in arrays if len(array.shape) == len(shape)), None)
    group = fusion.group_of.get(base_of(result))
    is_raw = group is not None and group.root is not None and group.is_fusible
    order = None if first is None or is_raw else axis_order(first.shape, first.strides)
    return Layout(shape, dense_strides(shape, dtype.itemsize, order), dtype)


def _is_column(view: View, array: View) -> bool:
    """Whether it is `array[..., i]`, where the last axis is as short as that of complex parts."""
    if not array.ndim or not surely_equal(array.shape[-1:], (2,)):
        return False
    columns = [array.sliced(array.ndim - 1, i, 1) for i in (0, 1)]
    return any(
        is_same_memory(view.with_axis(view.ndim), x) or is_same_memory(view, x) for x in columns
    )


def places_for(
    fusion: Fusion, outputs: Sequence[View], shared: Mapping[int, Node], reuse: Reuse
) -> dict[Node, View]:
    """The memory in which results, joins, updates and reshapes want to find their inputs.

    `shared` has, by an output's position, the leaf that lies in the same memory.
    """
    places: dict[Node, View] = {}
    holders: dict[Node, int | None] = {}  # the shared output in which a place lies
    changing = set(reuse.overwritten)  # the values whose memory is written to again later

    def offer(node: Node, view: View | None, holder: int | None = None) -> None:
        if view is None or node.is_constant or node in places:
            return
        if (
            holder is None
            or reuse.may_replace(
                shared[holder], node, is_aligned=is_same_memory(view, outputs[holder])
            )
            or (_is_column(view, outputs[holder]) and reuse.reads_by_columns(shared[holder], node))
        ):
            places[node], holders[node] = view, holder

    def embed(part: Node, whole: Node, view: View) -> None:
        """A change in place of either must not reach the other while that is still needed."""
        if base_of(part) in reuse.overwritten or (
            whole in changing and reuse.outlives(part, whole)
        ):
            return
        offer(part, view, holders.get(whole))
        if whole in changing:
            changing.add(base_of(part))

    for i in sorted(range(len(outputs)), key=shared.__contains__):
        offer(fusion.flow.results[i], outputs[i], i if i in shared else None)
    default = fusion.default_view
    for node in reversed(fusion.flow.nodes):
        if node.is_constant or 0 in node.shape or node in fusion.absorbed:
            continue
        if node.kind is NodeKind.CONCATENATE:
            whole, start = places.setdefault(node, default[node]), 0
            for part in node.inputs:
                embed(part, node, whole.sliced(node.attr, start, part.shape[node.attr]))
                start += part.shape[node.attr]
        elif node in reuse.taken_over:
            offer(reuse.taken_over[node], places.get(node), holders.get(node))
        elif isinstance(node.attr, UpdateSlice) and is_box(node.attr.region):
            embed(
                node.inputs[1],
                node,
                within(places.setdefault(node, default[node]), node.attr.region),
            )
        elif node.kind in MOVES:
            if default[node].buffer is not default[node.inputs[0]].buffer:  # it would take a copy
                offer(node, default[node])
            if node in places:
                back = moved(places[node], inverse((Move.of(node),)))
                offer(node.inputs[0], back, holders[node])
    return places
