"""Sums of one array under the masks `labels == k`, for many numbers `k`, become one pass."""

from __future__ import annotations

import math

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import surely_equal
from lanewise.graph import shaping
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_half
from lanewise.graph.formula import Formula
from lanewise.graph.known import known_array, known_number
from lanewise.graph.nodes import DType, Graph, Node, NodeKind, current_graph
from lanewise.graph.records import GroupSums, Reduce
from lanewise.schedule.nesting import limits
from lanewise.schedule.regions import is_reduction
from lanewise.schedule.replacement import flow_like


class _Grouping(NamedTuple):
    labels: Node
    rows: Node | None  # None where the labels are only counted
    dtype: DType


def with_group_sums(flow: Dataflow) -> Dataflow:
    found = {node: match for node in flow.nodes if (match := _masked_sum(node)) is not None}
    wanted: dict[_Grouping, set[int]] = {}
    for grouping, label in found.values():
        wanted.setdefault(grouping, set()).add(label)
    spans = {
        grouping: range(min(labels), max(labels) + 1)
        for grouping, labels in wanted.items()
        if len(labels) >= limits.LEAST_GROUPS and max(labels) - min(labels) < 4 * len(labels)
    }
    if not spans:
        return flow
    new: dict[Node, Node] = {}
    with Graph() as graph:
        for node in flow.nodes:
            graph.origin = node.origin
            if node in found and (grouping := found[node][0]) in spans:
                rows = None if grouping.rows is None else new[grouping.rows]
                table = _table(new[grouping.labels], rows, node.dtype, spans[grouping])
                new[node] = _entry(table, spans[grouping].index(found[node][1]), node)
            else:
                # Only an empty node has inputs that are not in the graph.
                inputs = tuple(map(new.get, node.inputs, node.inputs))
                new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)
    return flow_like(flow, graph, new)


def _table(labels: Node, rows: Node | None, dtype: DType, span: range) -> Node:
    graph, length = current_graph(), math.prod(labels.shape)
    if rows is None:
        one = graph.add(NodeKind.LITERAL, (), (), dtype, np.ones((), dtype).tobytes())
        rows = shaping.broadcast(one, labels.shape)
    width = math.prod(rows.shape[len(labels.shape) :])
    inputs = shaping.reshape(labels, (length,)), shaping.reshape(rows, (length, width))
    sums = GroupSums((len(span), width), dtype, span.start)
    return graph.add(NodeKind.OPERATION, inputs, sums.shape, dtype, sums)


def _entry(table: Node, at: int, like: Node) -> Node:
    groups, width = table.shape
    if math.prod(like.shape) != width:  # the sum goes over a row's elements too
        total = Reduce(
            (groups,), like.dtype, "sum", table.shape, (1,), Formula.identity(like.dtype)
        )
        table = current_graph().add(NodeKind.OPERATION, (table,), total.shape, like.dtype, total)
    return shaping.reshape(shaping.sliced_along(table, 0, slice(at, at + 1)), like.shape)


def _masked_sum(node: Node) -> tuple[_Grouping, int] | None:
    """For `where(labels == k, rows, 0).sum()` and `(labels == k).sum()`, with `k`."""
    if not is_reduction(node) or node.attr.kind != "sum" or node.is_constant:
        return None
    (term,), rows = node.inputs, None
    if term.kind is not NodeKind.ELEMENTWISE or 0 in term.shape or is_half(term.dtype):
        return None
    if term.attr == "where" and known_number(term.inputs[2]) == 0:
        rows = term.inputs[1]
    elif term.attr not in ("promote", "astype"):
        return None
    mask = test = term.inputs[0]
    if mask.kind is NodeKind.RESHAPE:
        test = mask.inputs[0]
    if not limits.is_label_test(test) or (label := known_array(test.inputs[1])) is None:
        return None
    labels, rank = test.inputs[0], len(test.shape)
    spread = (*test.shape, *[1] * (len(term.shape) - rank))
    is_by_rows = surely_equal(mask.shape, spread) and surely_equal(term.shape[:rank], test.shape)
    is_whole = surely_equal((rows or mask).shape, term.shape)
    has_axes = node.attr.axes in (tuple(range(rank)), tuple(range(len(term.shape))))
    if not (is_by_rows and is_whole and has_axes) or int(label) >= 1 << 62:
        return None
    return _Grouping(labels, rows, node.dtype), int(label)
