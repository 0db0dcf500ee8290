"""The values of constant nodes that need no computing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.sizes import has_sizes
from lanewise.graph.nodes import Node, NodeKind
from lanewise.runtime.memory.views import Array, View


def known_array(node: Node) -> Array | None:
    if node.kind is NodeKind.LITERAL:
        return np.frombuffer(node.attr, node.dtype).reshape(())
    if node.kind is NodeKind.CONSTANT:
        view: View = node.attr
        return view.array()
    if node.is_constant and node.kind in (NodeKind.RESHAPE, NodeKind.BROADCAST):
        if has_sizes(node.shape):
            return None
        base = known_array(node.inputs[0])
        rearrange: Any = np.reshape if node.kind is NodeKind.RESHAPE else np.broadcast_to
        return None if base is None else rearrange(base, node.shape)
    return None


def known_number(node: Node) -> float | None:
    value = known_array(node) if node.is_constant and math.prod(node.shape) == 1 else None
    return None if value is None else float(value.item())


def known_size(node: Node) -> int | None:
    """The run-time size whose value this holds, perhaps as a float."""
    while node.kind is NodeKind.RESHAPE or (
        node.kind is NodeKind.ELEMENTWISE and node.attr == "astype"
    ):
        node = node.inputs[0]
    return node.attr if node.kind is NodeKind.SIZE else None
