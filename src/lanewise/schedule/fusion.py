"""Fusion: each element-wise region joins the operation that produces what it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import surely_equal
from lanewise.graph.dataflow import CallGraph, Dataflow
from lanewise.graph.nodes import SEVERAL, VIEWS, Node, NodeKind
from lanewise.graph.operation import Fusible
from lanewise.runtime.memory.views import Shape, View, axis_order
from lanewise.schedule.leaves import argument_views, leaf_views
from lanewise.schedule.regions import MOST_TERMS, Region, find_regions, rearranged_for_reduction
from lanewise.schedule.strides import MOVES, IndexMap, Move, base_of, inverse, moved, spread, viewed
from lanewise.schedule.superseded import Deadlines

_MOST_OPERANDS = 16  # each takes a register for its address
_MOST_GPU_PARTS = 48  # each may be stored, and a kernel has 2 to 4 KiB of parameters


class Part(NamedTuple):
    """A region in a group, and the index map from the group's result to the region's shape."""

    region: Region
    index_map: IndexMap
    links: dict[Node, Node]  # the leaves that the group itself computes, and the nodes behind them


class Group:
    """What becomes one stage: an operation with what is fused behind it, or element-wise work."""

    def __init__(self, index: int, first: Node, order: Sequence[int] | None) -> None:
        self.bit = 1 << index
        self.root = None if first.kind is NodeKind.ELEMENTWISE else first
        self.is_fusible = self.root is None or isinstance(first.attr, Fusible)
        self.shape: Shape = first.shape
        self.is_constant, self.order = first.is_constant, order
        self.parts: list[Part] = []
        self.index_maps: dict[Node, IndexMap] = {}  # of the values that it could store
        self.reads: set[Node] = set()  # the nodes whose memory it reads
        self.needs: dict[Group, None] = {}
        self.ancestors = 0  # the bits of all groups that must run before it
        self.dependents: list[Group] = []
        self.deadline = math.inf  # nothing that comes after this position may delay it
        self.terms = 0
        self.operands: set[Node] = set()


class Fusion:
    """The groups of a graph. `default_view` has each value's memory, unless placement moves it."""

    def __init__(self, flow: Dataflow, leaves: dict[Node, View], is_gpu: bool = False) -> None:
        """`leaves` has the memory of the nodes that need no computing."""
        self.flow, self.leaves, nodes, results = flow, leaves, flow.nodes, flow.results
        self._deadlines, self.is_gpu = Deadlines(nodes), is_gpu
        self.regions = find_regions(nodes, results, self._deadlines, is_gpu)
        self.groups: list[Group] = []
        self.group_of: dict[Node, Group] = {}
        self.default_view = dict(leaves)
        self.stored = {base_of(result) for result in results}
        # Of a stored value, for each group that reads it: the view, and the node that takes it.
        self.readings: dict[Node, dict[Group, tuple[Node, Node]]] = {}
        # Of the reductions that rearrange their expression.
        self.input_index_maps: dict[Node, IndexMap] = {}
        self.results_of: dict[Node, dict[int, Node]] = {}  # of each root, those that are used
        self.absorbed: set[Node] = set()  # the values that an operation outside the graph computes
        self._map_reading: dict[Node, Group] = {}
        self._neighbours = _interleaved(nodes)
        reduced = rearranged_for_reduction(nodes, results)
        for node in nodes:
            if node in leaves:
                continue
            if node.kind in VIEWS:
                view = viewed(node, self.default_view[node.inputs[0]])
                self.default_view[node] = view or View.temporary(node.shape, node.dtype)
            elif node.kind is NodeKind.RESULT:
                self._add_result(node)
            elif node.kind is not NodeKind.ELEMENTWISE:
                self._add_root(node)
            elif node in reduced and self._can_move(node, reduced[node][1]):
                reduction, index_map = reduced[node]
                self.regions[reduction] = self.regions[node]
                self.input_index_maps[reduction] = index_map
                self.default_view[node] = View.temporary(node.shape, node.dtype)
            elif node in self.regions:
                self._add_region(node)
        for group in self.groups:  # with `needs` they form cycles, which would keep constants alive
            group.dependents.clear()

    def inputs_of(self, root: Node) -> Sequence[Node]:
        """What an operation reads. For a reduction, the largest leaf of its expression is first."""
        region = self.regions.get(root)
        if region is None or not region.terms:
            return root.inputs
        return sorted(region.leaves, key=lambda leaf: -math.prod(leaf.shape))

    def schedule(self) -> Iterator[Group]:
        """The groups in the order of the program, but each after those that it reads from."""
        done: set[Group] = set()
        pending = self.groups[::-1]
        while pending:
            waiting = [group for group in pending[-1].needs if group not in done]
            if waiting:
                pending += reversed(waiting)
            elif (group := pending.pop()) not in done:
                done.add(group)
                yield group

    def absorb(self, groups: Sequence[Group], root: Node, results: Sequence[Node]) -> None:
        """An operation that is not in the graph takes over these groups' work, and gives those of
        their values that others need. The caller puts its group among `groups`."""
        merged, old = Group(0, root, None), set(groups)
        for group in groups:
            self.absorbed.update(group.index_maps)
            for node in group.index_maps:
                del self.group_of[node]
            for node in group.reads.intersection(self.readings):
                self.readings[node].pop(group, None)
        self.results_of[root], self.group_of[root] = dict(enumerate(results)), merged
        for node in results:
            self.group_of[node], merged.index_maps[node] = merged, ()
            for reader in self.readings.get(node, ()):
                reader.needs = {merged if each in old else each: None for each in reader.needs}
        for node in root.inputs:
            merged.reads.add(base := base_of(node))
            if base in self.group_of:
                merged.needs[self.group_of[base]] = None
                self.readings[base].setdefault(merged, (node, root))

    def _can_move(self, node: Node, index_map: IndexMap) -> bool:
        """Whether strides can rearrange all that the node's region reads."""
        views = (spread(self.default_view[leaf], node.shape) for leaf in self.regions[node].leaves)
        return all(moved(view, index_map) for view in views)

    def _add_root(self, node: Node) -> None:
        inputs = self.inputs_of(node)
        is_lookup = node.kind is NodeKind.OPERATION and node.attr.name == "take"
        if not isinstance(node.attr, Fusible) or (is_lookup and len(inputs[0].shape) == 1):
            order = self._order_like(inputs, node.shape)
        elif inputs and (index_map := self.input_index_maps.get(node)):
            first = spread(self.default_view[inputs[0]], index_map[0].before)
            order = node.attr.axis_order(moved(first, index_map) or first)
        else:
            order = node.attr.axis_order(self.default_view[inputs[0]]) if inputs else None
        group = self._new_group(node, order)
        self._read(group, inputs, node)
        self._add_value(group, node, ())
        self.results_of[node] = {} if node.dtype is SEVERAL else {0: node}

    def _add_result(self, node: Node) -> None:
        (root,), group = node.inputs, self.group_of[node.inputs[0]]
        self.results_of[root][node.attr] = node
        self.group_of[node], group.index_maps[node] = group, ()
        order = self._order_like([n for n in root.inputs if _is_like(n, node)], node.shape)
        self.default_view[node] = View.temporary(node.shape, node.dtype, order)

    def _add_region(self, node: Node) -> None:
        region = self.regions[node]
        for group, index_map in self._hosts(node, region):
            links = self._links(group, index_map, node, region)
            if links is not None:
                break
        else:
            index_map, links = (), {}
            group = self._new_group(node, self._order_like(region.leaves, node.shape))
        outside = [leaf for leaf in region.leaves if leaf not in links]
        group.parts.append(Part(region, index_map, links))
        group.terms += len(region.terms)
        self._read(group, outside, node)
        group.operands.update(outside)
        self._add_value(group, node, index_map)
        if group.root is None and not index_map:
            self._map_reading.update({n: group for n in outside if _is_like(n, node)})

    def _hosts(self, node: Node, region: Region) -> list[tuple[Group, IndexMap]]:
        """The groups that a region may join: that of a value which it alternates with in memory,
        those that compute its operands, the latest first, and then element-wise groups that read
        the same operands."""
        producers = [found for leaf in region.leaves if (found := self._source(leaf, node.shape))]
        hosts = [(self.group_of[value], index_map) for value, index_map in producers]
        hosts.sort(key=lambda host: -host[0].bit)
        for other in self._neighbours.get(node, ()):
            if (group := self.group_of.get(other)) and not group.root and _is_like(other, node):
                hosts.insert(0, (group, group.index_maps[other]))
        siblings = [self._map_reading.get(leaf) for leaf in region.leaves]
        return hosts + [(g, ()) for g in siblings if g is not None and _is_like(g, node)]

    def _source(self, leaf: Node, shape: Shape) -> tuple[Node, IndexMap] | None:
        """The computed value that `leaf` rearranges, and the index map to a reader's shape."""
        moves = []
        if not surely_equal(leaf.shape, shape):
            if math.prod(leaf.shape) != math.prod(shape):
                return None
            moves.append(Move(leaf.shape, shape))
        while leaf.kind in MOVES:
            moves.append(Move.of(leaf))
            leaf = leaf.inputs[0]
        group = self.group_of.get(leaf)
        return None if group is None else (leaf, _joined(group.index_maps[leaf], moves[::-1]))

    def _links(
        self, group: Group, index_map: IndexMap, node: Node, region: Region
    ) -> dict[Node, Node] | None:
        """The leaves that the group computes, or None if the region cannot join it."""
        if not group.is_fusible or group.is_constant != node.is_constant:
            return None
        if node.position > group.deadline:
            return None
        loaded = [leaf for leaf in region.leaves if self.group_of.get(leaf) is not group]
        is_full = len(group.operands.union(loaded)) > _MOST_OPERANDS
        if group.terms + len(region.terms) > MOST_TERMS or (is_full and group.parts):
            return None
        if self.is_gpu and len(group.parts) >= _MOST_GPU_PARTS:
            return None
        links = {}
        for leaf in region.leaves:
            producer = self.group_of.get(base_of(leaf))
            if producer is group:
                source = self._source(leaf, node.shape)
                if source is None or source[1] != index_map:
                    return None
                links[leaf] = source[0]
            elif (producer is not None and producer.ancestors & group.bit) or (
                index_map
                and not _suits(spread(self.default_view[leaf], node.shape), index_map, group)
            ):
                return None
        return links

    def _new_group(self, first: Node, order: Sequence[int] | None) -> Group:
        self.groups.append(Group(len(self.groups), first, order))
        return self.groups[-1]

    def _add_value(self, group: Group, node: Node, index_map: IndexMap) -> None:
        self.group_of[node], group.index_maps[node] = group, index_map
        view = moved(View.temporary(group.shape, node.dtype, group.order), index_map)
        self.default_view[node] = view or View.temporary(node.shape, node.dtype)

    def _read(self, group: Group, nodes: Sequence[Node], reader: Node) -> None:
        before = group.ancestors
        group.deadline = min(group.deadline, self._deadlines.of_reading(nodes, reader))
        for node in nodes:
            group.reads.add(base := base_of(node))
            producer = self.group_of.get(base)
            if producer is not None:
                self.stored.add(base)
                self.readings.setdefault(base, {}).setdefault(group, (node, reader))
                group.needs[producer] = None
                producer.dependents.append(group)
                group.ancestors |= producer.ancestors | producer.bit
        pending = group.dependents.copy() if group.ancestors != before else []
        for other in pending:
            if (ancestors := other.ancestors | group.ancestors) != other.ancestors:
                other.ancestors = ancestors
                pending += other.dependents

    def _order_like(self, nodes: Sequence[Node], shape: Shape) -> Sequence[int] | None:
        """The axis order of the largest of these."""
        peers = [self.default_view[node] for node in nodes if len(node.shape) == len(shape)]
        if len(shape) < 2 or not peers:
            return None
        peers = [view for view in peers if all(view.strides)] or peers[:1]
        orders = [axis_order(view.shape, view.strides) for view in peers]
        if orders.count(orders[0]) == len(orders):  # so that no trace depends on which is larger
            return orders[0]
        return max(zip(peers, orders, strict=True), key=lambda pair: pair[0].size)[1]


def fuse(call: CallGraph, is_gpu: bool = False) -> Fusion:
    return Fusion(call.flow, leaf_views(call.flow, argument_views(call)), is_gpu)


def _is_like(other: Node | Group, node: Node) -> bool:
    """`==` would tie a run-time size to another's value, even where later axes differ."""
    return surely_equal(other.shape, node.shape)


def _interleaved(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each of a few values that are stacked along a last axis, all of them."""
    found = {}
    for node in nodes:
        is_last = node.kind is NodeKind.CONCATENATE and node.attr == len(node.shape) - 1
        if is_last and len(node.inputs) <= 4 and surely_equal(node.shape[-1:], (len(node.inputs),)):
            parts = [n.inputs[0] if n.kind is NodeKind.RESHAPE else n for n in node.inputs]
            found.update(dict.fromkeys(parts, parts))
    return found


def _joined(index_map: IndexMap, moves: Sequence[Move]) -> IndexMap:
    """Neighbouring moves of one kind become one, so that equal index maps compare equal."""
    result = list(index_map)
    for move in moves:
        if result and (result[-1].axes is None) == (move.axes is None):
            before, _, first = result.pop()
            axes = first and move.axes and tuple(first[axis] for axis in move.axes)
            move = Move(before, move.after, axes)
        if not surely_equal(move.before, move.after) or (
            move.axes and move.axes != tuple(sorted(move.axes))
        ):
            result.append(move)
    return tuple(result)


def _suits(operand: View, index_map: IndexMap, group: Group) -> bool:
    """Whether strides let the group read this operand, along the axis that its vectors take."""
    view = moved(operand, inverse(index_map))
    if view is None or group.root is None:
        return view is not None
    order = group.order or range(view.ndim)
    inner = [axis for axis in order if view.shape[axis] > 1]
    return not inner or view.strides[inner[-1]] in (0, view.dtype.itemsize)
