"""Which values may be overwritten, so that updates and loops work in place."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import Update, UpdateSlice
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.strides import MOVES, base_of, is_box


class Reuse:
    """A liveness analysis of groups, in the order in which they run."""

    def __init__(self, fusion: Fusion, groups: Sequence[Group], owned: Collection[Node]) -> None:
        """`owned` are the parameters whose memory the graph may write to."""
        self._fusion, self._owned = fusion, owned
        self._time = {group: time for time, group in enumerate(groups)}
        self._last_read: dict[Node, float] = {n: t for g, t in self._time.items() for n in g.reads}
        self._last_read |= dict.fromkeys(map(base_of, fusion.flow.results), math.inf)
        roots = [group.root for group in groups if group.root is not None and not group.is_fusible]
        # These may be written straight into a larger value, which would change with them.
        self._embedded = {part for root in roots for part in _parts(root)}
        self.inputs: set[tuple[Node, int]] = set()  # an operation, and an input that it overwrites
        self.taken_over: dict[Node, Node] = {}  # by a result, the input whose memory it takes
        for root in roots:
            self._decide(root)

    def may_replace(self, old: Node, new: Node) -> bool:
        """Whether the group that computes `new` may write it over the parameter `old`."""
        group = self._fusion.group_of.get(new)
        if group is None or new.is_constant or new in self.taken_over:
            return False
        if any(root.inputs[i] is old for root, i in self.inputs):
            return False
        time, last_read = self._time[group], self._last_read.get(old, -1)
        if last_read != time or group.root is not None:
            return last_read < time
        # A map reads each element before it writes that element.
        leaves = [leaf for part in group.parts for leaf in part.region.leaves]
        is_plain = group.shape == old.shape and not any(part.index_map for part in group.parts)
        return is_plain and all(leaf is old or base_of(leaf) is not old for leaf in leaves)

    def _decide(self, root: Node) -> None:
        if root.kind is NodeKind.OPERATION and root.attr.overwrites and not root.is_constant:
            types = root.attr.result_types(*[node.type for node in root.inputs])
            for i, (node, type) in enumerate(zip(root.inputs, types, strict=False)):
                if node.type == type and self._is_free(node, root):
                    self.inputs.add((root, i))
                    if (result := self._fusion.results_of[root].get(i)) is not None:
                        self.taken_over[result] = node
        if (root, 0) not in self.inputs:  # its memory is in use for as long as its parts are
            reads = [
                self._last_read.get(node, -1)
                for node in (root, *_parts(root))
                if self._is_own(node)
            ]
            self._last_read[root] = max(reads, default=-1)

    def _is_own(self, node: Node) -> bool:
        return node in self._owned or (node in self._fusion.group_of and not node.is_constant)

    def _is_free(self, node: Node, root: Node) -> bool:
        is_last_use = self._last_read.get(node) == self._time[self._fusion.group_of[root]]
        if not is_last_use or not self._is_own(node) or node in self._embedded:
            return False
        if not isinstance(root.attr, Update):
            return [base_of(each) for each in root.inputs].count(node) == 1
        # Where most elements change, it costs less to copy the others than to copy those.
        is_most = 2 * math.prod(root.inputs[1].shape) > math.prod(node.shape)
        return not (is_most and isinstance(root.attr, UpdateSlice) and is_box(root.attr.region))


def _parts(root: Node) -> list[Node]:
    """The values that placement may put inside this one's memory."""
    is_update = isinstance(root.attr, UpdateSlice)
    parts = list(root.inputs[is_update:]) if is_update or root.kind is NodeKind.CONCATENATE else []
    for i, part in enumerate(parts):
        while part.kind in MOVES and 0 not in part.shape:
            part = parts[i] = part.inputs[0]
    return parts
