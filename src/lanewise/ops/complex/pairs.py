"""The two forms of a complex array in a graph of reals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from lanewise.graph import shaping
from lanewise.graph.nodes import Node, NodeKind, current_graph
from lanewise.ops.tensor import Tensor


class Pair:
    """Two arrays of parts, and one *packed* array whose last axis holds both, as NumPy stores them.

    It is made in one form, and gives the other on demand. Arithmetic works on parts. What lies
    packed in memory is rearranged and updated packed, so that it can stay where it is.
    """

    def __init__(self, *nodes: Node) -> None:
        """From the packed array, or from both parts, which have one shape."""
        self.nodes, self.is_packed = nodes, len(nodes) == 1
        self.conjugate_of: Node | None = None  # a packed array, of any shape
        self.shape = nodes[0].shape[:-1] if self.is_packed else nodes[0].shape

    @property
    def parts(self) -> tuple[Node, ...]:
        if not self.is_packed:
            return self.nodes
        (packed,), axis = self.nodes, len(self.shape)
        halves = (shaping.sliced_along(packed, axis, slice(i, i + 1)) for i in (0, 1))
        return tuple([shaping.reshape(half, self.shape) for half in halves])

    @property
    def packed(self) -> Node:
        if self.is_packed:
            return self.nodes[0]
        least = list(map(unbroadcast, self.nodes))
        shape = shaping.broadcast_shape(least, "complex")
        # As element-wise work of one shape, both parts are stored by one kernel.
        parts = [
            current_graph().add(NodeKind.ELEMENTWISE, (x,), shape, x.dtype, "positive")
            for x in least
        ]
        columns = [shaping.reshape(part, (*shape, 1)) for part in parts]
        return shaping.broadcast(shaping.concatenate(columns, -1), (*self.shape, 2))

    @property
    def tensors(self) -> tuple[Any, Any]:
        real, imag = map(Tensor, self.parts)
        return real, imag

    def in_form(self, is_packed: bool) -> tuple[Node, ...]:
        return (self.packed,) if is_packed else self.parts

    def mapped(self, change: Callable[[Node], Node]) -> Pair:
        return Pair(*map(change, self.parts))


Value: TypeAlias = Node | Pair


def unbroadcast(node: Node) -> Node:
    return node.inputs[0] if node.kind is NodeKind.BROADCAST and 0 not in node.shape else node
