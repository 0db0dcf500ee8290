"""Which values may be overwritten, so that updates and loops work in place."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence

import numpy as np

from lanewise.graph.nodes import VIEWS, Node, NodeKind
from lanewise.graph.records import Update, UpdateSlice
from lanewise.graph.rounds import values_of
from lanewise.graph.spans import Span
from lanewise.runtime.memory.views import View
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.strides import (
    MOVES,
    Move,
    base_of,
    inverse,
    is_box,
    is_same_memory,
    moved,
    spread,
    unmoved,
    within,
)


class Reuse:
    """A liveness analysis of groups, in the order in which they run."""

    def __init__(self, fusion: Fusion, groups: Sequence[Group], owned: Collection[Node]) -> None:
        """`owned` are the leaves whose memory the graph may write to."""
        self._fusion, self._owned = fusion, owned
        self._time = {group: time for time, group in enumerate(groups)}
        self._reads: dict[Node, list[float]] = {}  # the times, in order
        for group, time in self._time.items():
            for node in group.reads:
                self._reads.setdefault(node, []).append(time)
        for result in fusion.flow.results:
            self._reads.setdefault(base_of(result), []).append(math.inf)
        self.inputs: set[tuple[Node, int]] = set()  # an operation, and an input that it overwrites
        self.taken_over: dict[Node, Node] = {}  # by a result, the input whose memory it takes
        self.overwritten: set[Node] = set()  # the values that those inputs are or rearrange
        self.assigned: dict[Node, Node] = {}  # by a value, the update into which it is computed
        self._writing_back: set[Node] = set()
        self._roots: dict[float, Node] = {
            time: g.root for g, time in self._time.items() if g.root and not g.is_constant
        }
        for root in self._roots.values():
            if root.kind is NodeKind.OPERATION and root.attr.overwrites:
                self._decide(root)
        self._heirs = {base_of(old): new for new, old in self.taken_over.items()}
        self._last_heirs = {old: self._last_heir(old) for old in owned}

    def outlives(self, part: Node, root: Node) -> bool:
        """Whether anything reads `part`, or the array that it is a view of, after `root` has."""
        return self._reads[base_of(part)][-1] > self._time_of(root)

    def may_replace(self, old: Node, new: Node, *, is_aligned: bool) -> bool:
        """Whether `new` may be written into the memory of the leaf `old`. It `is_aligned` if each
        element would go where `old` has the one with its index."""
        group = self._fusion.group_of.get(base_of(new))
        if group is None:
            return False
        old, is_rearranged = self._last_heirs[old]
        time, last_use = self._time[group], self._reads.get(old, [self._time_of(old)])[-1]
        if last_use != time or group.root is not None:
            return last_use < time
        if is_rearranged or not is_aligned or new.kind in VIEWS:
            return False
        # A map reads each element before it writes that element.
        leaves = [leaf for part in group.parts for leaf in part.region.leaves]
        is_plain = group.shape == old.shape and not any(part.index_map for part in group.parts)
        return is_plain and all(leaf is old or base_of(leaf) is not old for leaf in leaves)

    def reads_by_columns(self, old: Node, new: Node) -> bool:
        """Whether the last reader of the leaf `old` is the map that computes `new`, and reads only
        some `old[..., i]`. It may then write such a column, since it loads before it stores."""
        group = self._fusion.group_of.get(base_of(new))
        if group is None or group.root is not None or self._last_heirs[old][0] is not old:
            return False
        is_last = self._reads.get(old, [-1])[-1] == self._time[group]
        if not is_last or group.shape != old.shape[:-1] or any(p.index_map for p in group.parts):
            return False
        leaves = [leaf for part in group.parts for leaf in part.region.leaves]
        is_plain = new.kind not in VIEWS or (
            new.kind is NodeKind.RESHAPE and new.inputs[0].kind not in VIEWS
        )
        return is_plain and all(_is_column_of(x, old) for x in leaves if base_of(x) is old)

    def _time_of(self, node: Node) -> int:
        group = self._fusion.group_of.get(node)
        return -1 if group is None else self._time[group]

    def _last_heir(self, old: Node) -> tuple[Node, bool]:
        """The last value in its memory, and whether that may have another order of elements."""
        is_rearranged = False
        while (heir := self._heirs.get(old)) is not None:
            is_rearranged |= self.taken_over[heir] is not old
            old = heir
        return old, is_rearranged

    def _decide(self, root: Node) -> None:
        types = root.attr.result_types(*[node.type for node in root.inputs])
        for i, (node, type) in enumerate(zip(root.inputs, types, strict=False)):
            if node.type == type and self._is_free(node, root):
                self.inputs.add((root, i))
                self.overwritten.add(base_of(node))
                if (result := self._fusion.results_of[root].get(i)) is not None:
                    self.taken_over[result] = node

    def _is_free(self, node: Node, root: Node) -> bool:
        base = unmoved(node)
        if base.kind is NodeKind.SLICE:
            return isinstance(root.attr, Update) and self._is_written_back(base, root)
        if not self._is_own(base) or self.outlives(base, root):
            return False
        if not isinstance(root.attr, Update):
            return [base_of(each) for each in root.inputs].count(base) == 1
        if not isinstance(root.attr, UpdateSlice) or root in self._writing_back:
            return True
        value = unmoved(root.inputs[1])
        if self._goes_into_place(value, root):
            self.assigned[value] = root
            return True
        # Where most elements change, it costs less to copy the others than to copy those.
        could_be_placed = value in self._fusion.group_of and not value.is_constant
        is_most = is_box(root.attr.region) and 2 * math.prod(value.shape) > math.prod(node.shape)
        return not (is_most and (could_be_placed or base_of(value) is base))

    def _is_own(self, base: Node) -> bool:
        return base in self._owned or (base in self._fusion.group_of and not base.is_constant)

    def _is_written_back(self, part: Node, inner: Node) -> bool:
        """Whether the updated part only goes back to where it was, as in `a[k].ravel()[i] = x`."""
        base, time, reads = unmoved(part.inputs[0]), self._time_of(inner), self._reads.get(inner)
        if not self._is_own(base) or not reads or reads != self._reads[base][-1:]:
            return False
        outer = self._roots.get(reads[0])
        if outer is None or type(outer.attr) is not UpdateSlice or self._reads[base][-2] != time:
            return False
        walks = tuple([(span.start, span.step) for span in outer.attr.region])
        is_same = outer.inputs[0] is part.inputs[0] and outer.inputs[1].shape == part.shape
        if is_same and walks == part.attr and unmoved(outer.inputs[1]) is inner:
            self._writing_back.add(outer)
        return outer in self._writing_back

    def _goes_into_place(self, value: Node, update: Node) -> bool:
        """Whether the group that computes it may write it straight into the updated array."""
        group, base = self._fusion.group_of.get(value), base_of(update.inputs[0])
        if group is None or group.is_constant:
            return False
        if not group.is_fusible and value not in self._fusion.absorbed:
            return False
        time, reads = self._time[group], self._reads[base]
        is_next = self._time_of(base) < time and bisect_right(reads, time) == len(reads) - 1
        if not is_next or len(self._reads[value]) > 1:
            return False
        inputs = () if group.root is None else self._fusion.inputs_of(group.root)
        if any(base_of(each) is base and not is_apart(each, update) for each in inputs):
            return False
        default = self._fusion.default_view
        place = place_of_value(update, default[update.inputs[0]])
        place = place and moved(place, inverse(group.index_maps[value]))
        for region, index_map, _ in group.parts:
            shape = index_map[-1].after if index_map else group.shape
            for leaf in region.leaves:
                if base_of(leaf) is base and not is_apart(leaf, update):
                    # Only a map surely reads each element before it writes that element.
                    read = moved(spread(default[leaf], shape), inverse(index_map))
                    if group.root or not (read and place and is_same_memory(read, place)):
                        return False
        return True


def _is_column_of(node: Node, array: Node) -> bool:
    if node.kind is not NodeKind.RESHAPE or node.shape != array.shape[:-1]:
        return False
    (cut,) = node.inputs
    is_cut = cut.kind is NodeKind.SLICE and cut.inputs[0] is array and cut.shape[:-1] == node.shape
    return is_cut and all(walk == (0, 1) for walk in cut.attr[:-1])


def place_of_value(update: Node, array: View) -> View | None:
    """Where in this array an update wants the value that its second input rearranges."""
    view: View | None = within(array, update.attr.region)
    node = update.inputs[1]
    while view is not None and node.kind in MOVES:
        view, node = moved(view, inverse((Move.of(node),))), node.inputs[0]
    return view


def is_apart(view: Node, update: Node) -> bool:
    """Whether it is a view of the updated array that has, in no round, an element that changes."""
    while view.kind in VIEWS and view.inputs[0] is not update.inputs[0]:
        view = view.inputs[0]
    if view.kind is not NodeKind.SLICE:
        return False
    apart: np.ndarray[tuple[int, ...], np.dtype[np.bool_]] | bool = False
    for (start, step), length, span in zip(view.attr, view.shape, update.attr.region, strict=True):
        low, high = _bounds(Span(start, length, step))
        first, last = _bounds(span)
        apart = apart | (high < first) | (last < low)
        if (common := math.gcd(step * (length != 1), span.step * (span.length != 1))) > 1:
            apart = apart | ((low - first) % common != 0)
    return bool(np.all(apart))


def _bounds(span: Span) -> tuple[int, int]:
    """The least and the greatest position. In a loop, these are arrays."""
    first = values_of(span.start)
    last = first + (values_of(span.length) - 1) * span.step
    return (first, last) if span.step > 0 else (last, first)
