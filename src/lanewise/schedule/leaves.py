"""The memory of the nodes that need no computing."""

from __future__ import annotations

from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np

from lanewise.base.sizes import bucket, is_size
from lanewise.graph.dataflow import CallGraph, Dataflow
from lanewise.graph.nodes import DType, Node, NodeKind
from lanewise.graph.snapshots import snapshot
from lanewise.runtime.memory.views import Argument, Ramp, SizeWords, Stored, View
from lanewise.runtime.native.records import WORD

_iota_tables: WeakValueDictionary[tuple[int, DType], Stored] = WeakValueDictionary()


def argument_views(call: CallGraph) -> dict[Node, View]:
    views = {
        node: View(Argument(index), 0, (), (), node.dtype)
        for index, node in enumerate(call.flow.parameters, len(call.arrays))
    }
    for node in call.flow.nodes:
        if node.kind is NodeKind.ARRAY:
            strides = call.arrays[node.attr].in_parts().strides
            views[node] = View(Argument(node.attr), 0, node.shape, strides, node.dtype)
    return views


def leaf_views(flow: Dataflow, given: dict[Node, View]) -> dict[Node, View]:
    """The `given` views, with those of the graph's constants and empty values added."""
    views = dict(given)
    for node in flow.nodes:
        if node.kind is NodeKind.CONSTANT:
            views[node] = node.attr
        elif node.kind is NodeKind.LITERAL:
            views[node] = _literal_view(node.attr, node.dtype)
        elif node.kind is NodeKind.LITERALS:
            views[node] = node.attr.table(node.dtype)
        elif node.kind is NodeKind.NUMBERS:
            first = int(node.attr.values.min())
            view = View(Argument(first), -first * WORD, (), (), node.dtype)
            views[node] = node.attr.shift(view, WORD)
        elif node.kind is NodeKind.SIZE:
            views[node] = View(SizeWords([node.attr]), 0, (), (), node.dtype)
        elif node.kind is NodeKind.IOTA:
            views[node] = _iota_view(node.shape[0], node.dtype)
        elif 0 in node.shape and node not in given:
            views[node] = View.temporary(node.shape, node.dtype)
    return views


@lru_cache(maxsize=1024)
def _literal_view(data: bytes, dtype: DType) -> View:
    return snapshot(np.frombuffer(data, dtype).reshape(()), "a number")


def _iota_view(size: int, dtype: DType) -> View:
    """The start of a table whose length is a power of two, so that nearby sizes share it."""
    buffer = (
        Ramp(size, dtype) if is_size(size) else iota_table(2 * bucket(max(size - 1, 0)) or 1, dtype)
    )
    return View(buffer, 0, (size,), (dtype.itemsize,), dtype)


def iota_table(length: int, dtype: DType) -> Stored:
    table = Stored(None, lambda: np.arange(length, dtype=dtype))
    return _iota_tables.setdefault((length, dtype), table)
