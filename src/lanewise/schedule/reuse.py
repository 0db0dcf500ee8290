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
        self.inputs: set[tuple[Node, int]] = set()  # an operation, and an input that it overwrites
        self.taken_over: dict[Node, Node] = {}  # by a result, the input whose memory it takes
        self.overwritten: set[Node] = set()  # the values that those inputs are or rearrange
        for root in [group.root for group in groups if group.root and not group.is_constant]:
            if root.kind is NodeKind.OPERATION and root.attr.overwrites:
                self._decide(root)

    def outlives(self, part: Node, root: Node) -> bool:
        """Whether anything reads `part`, or the array that it is a view of, after `root` has."""
        return self._last_read[base_of(part)] > self._time[self._fusion.group_of[root]]

    def may_replace(self, old: Node, new: Node) -> bool:
        """Whether the group that computes `new` may write it over the parameter `old`."""
        group = self._fusion.group_of.get(new)
        if group is None or new.is_constant or new in self.taken_over or old in self.overwritten:
            return False
        time, last_read = self._time[group], self._last_read.get(old, -1)
        if last_read != time or group.root is not None:
            return last_read < time
        # A map reads each element before it writes that element.
        leaves = [leaf for part in group.parts for leaf in part.region.leaves]
        is_plain = group.shape == old.shape and not any(part.index_map for part in group.parts)
        return is_plain and all(leaf is old or base_of(leaf) is not old for leaf in leaves)

    def _decide(self, root: Node) -> None:
        types = root.attr.result_types(*[node.type for node in root.inputs])
        for i, (node, type) in enumerate(zip(root.inputs, types, strict=False)):
            if node.type == type and self._is_free(node, root):
                self.inputs.add((root, i))
                self.overwritten.add(base_of(node))
                if (result := self._fusion.results_of[root].get(i)) is not None:
                    self.taken_over[result] = node

    def _is_free(self, node: Node, root: Node) -> bool:
        base = node
        while base.kind in MOVES and 0 not in base.shape:
            base = base.inputs[0]
        is_own = base in self._owned or (base in self._fusion.group_of and not base.is_constant)
        if not is_own or self.outlives(base, root):
            return False
        if not isinstance(root.attr, Update):
            return [base_of(each) for each in root.inputs].count(base) == 1
        # Where most elements change, it costs less to copy the others than to copy those.
        is_most = 2 * math.prod(root.inputs[1].shape) > math.prod(node.shape)
        return not (is_most and isinstance(root.attr, UpdateSlice) and is_box(root.attr.region))
