"""Known numbers that kernels load from memory, so that one kernel serves every value."""

from __future__ import annotations

from weakref import WeakValueDictionary

import numpy as np

from lanewise.graph.nodes import DType, Node, NodeKind, current_graph
from lanewise.graph.snapshots import snapshot
from lanewise.runtime.memory.views import Stored, View

# Equal numbers share their memory, so that their nodes, and graphs that hold them, are equal.
_buffers: WeakValueDictionary[tuple[bytes, DType], Stored] = WeakValueDictionary()


def loaded(node: Node) -> Node:
    """A constant in place of a literal. Any other node stays as it is."""
    if node.kind is not NodeKind.LITERAL:
        return node
    buffer = _buffers.get((node.attr, node.dtype))
    if buffer is None:
        made = snapshot(np.frombuffer(node.attr, node.dtype).reshape(()), "a number").buffer
        assert isinstance(made, Stored)
        buffer = _buffers[node.attr, node.dtype] = made
    view = View(buffer, 0, (), (), node.dtype)
    return current_graph().add(NodeKind.CONSTANT, (), (), node.dtype, view)


def is_number(node: Node) -> bool:
    """Whether it is a literal, or stands in for one."""
    if node.kind is NodeKind.CONSTANT and not node.shape:
        return _buffers.get((node.attr.array().tobytes(), node.dtype)) is node.attr.buffer
    return node.kind is NodeKind.LITERAL
