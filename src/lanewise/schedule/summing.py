"""Makes one pass of a `Sums`, the work that feeds it, and the sums beside it on the same arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lanewise.base.sizes import surely_equal
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_half
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.origins import joined
from lanewise.graph.rounds import is_ragged
from lanewise.graph.sums import Sums, is_plain_sum
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.endings import endings
from lanewise.schedule.formulas import formula_of, roundings_of
from lanewise.schedule.nesting.replacement import Replacement, recorded
from lanewise.schedule.regions import REPEATABLE

_MOST_SUMS, _MOST_TERMS = 8, 40
_COST_OF_STORING = 3  # in readings of an array
_Finder = Callable[[Dataflow, Mapping[Node, str]], list[Replacement]]


def with_sums(flow: Dataflow) -> Dataflow:
    """The sums of a norm's gradients get their `endings` too."""
    return _replaced(_replaced(flow, endings), _passes)


def _replaced(flow: Dataflow, find: _Finder) -> Dataflow:
    """Also in loops and branches."""
    found = find(flow, roundings_of(flow.nodes, is_strict=False))
    for node in flow.nodes:
        if isinstance(node.attr, Control):
            blocks = tuple([_replaced(block, find) for block in node.attr.blocks])
            if any(new is not old for new, old in zip(blocks, node.attr.blocks, strict=True)):
                control = replace(node.attr, blocks=blocks)
                found.append(Replacement(control, node.inputs, [node], node.origin))
    replacements = {output: each for each in found for output in each.outputs}
    return recorded(flow, _ordered(flow.nodes, replacements), replacements) if found else flow


def _passes(flow: Dataflow, roundings: Mapping[Node, str]) -> list[Replacement]:
    passes = _Passes(flow)
    return [passes.replacement(members, roundings) for members in passes.gathered()]


class _Passes:
    """A *member* is a `Sums`, or a plain sum over the same axes as one."""

    def __init__(self, flow: Dataflow) -> None:
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        self._stored = {*flow.results, *flow.checks}
        for node in flow.nodes:
            for source in node.inputs:
                self._readers[source].append(node)
        axes = {node.attr.axes for node in flow.nodes if type(node.attr) is Sums}
        # The most members that wait for a node, one after another. Of those that have as many,
        # none waits for another.
        waiting: dict[Node, int] = defaultdict(int)
        self._peers: dict[object, list[Node]] = defaultdict(list)
        for node in reversed(flow.nodes):
            is_sum = type(node.attr) is Sums or is_plain_sum(node)
            is_member = is_sum and node.attr.axes in axes and _has_fixed_work(node)
            if is_member:
                self._peers[waiting[node], node.attr.axes, node.attr.dtype].append(node)
            elif node.kind is not NodeKind.ELEMENTWISE and not is_sum:
                self._stored.update(node.inputs)
            for source in node.inputs:
                waiting[source] = max(waiting[source], waiting[node] + is_member)

    def gathered(self) -> list[list[Node]]:
        """The members of each pass. The first is a `Sums`."""
        passes: list[list[Node]] = []
        for peers in self._peers.values():
            by_array: dict[Node, list[Node]] = {}
            for node in sorted(reversed(peers), key=lambda each: type(each.attr) is not Sums):
                arrays = [n for n in self._cut([node])[1] if _fills(n, node.attr.full_shape)]
                members = next((by_array[each] for each in arrays if each in by_array), None)
                if members is None or len(_summands([*members, node])) > _MOST_SUMS:
                    if type(node.attr) is not Sums:
                        continue
                    passes.append(members := [])
                members.append(node)
                by_array |= dict.fromkeys(arrays, members)
        return passes

    def replacement(self, members: Sequence[Node], roundings: Mapping[Node, str]) -> Replacement:
        summands: dict[Node, Node] = {}  # by their sums
        for member in members:
            if type(member.attr) is Sums:
                summands |= {each: member.inputs[each.attr] for each in self._readers[member]}
            else:
                summands[member] = member.inputs[0]
        terms, leaves = self._cut(members)
        pre = formula_of(terms, leaves, list(summands.values()), roundings)
        rank = len(members[0].attr.full_shape)
        dropping = tuple([i for i, total in enumerate(summands) if len(total.shape) < rank])
        sums = replace(members[0].attr, pre=pre, dropping=dropping)
        origin = joined([node.origin for node in (*terms, *members)])
        return Replacement(sums, leaves, list(summands), origin)

    def _cut(self, members: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """The terms and the leaves of the formula that reads the least. Work that others need
        too is repeated."""
        shape, leaves = members[0].attr.full_shape, _summands(members)
        inside, terms = set(members), list[Node]()

        def is_own(node: Node) -> bool:
            return inside.issuperset(self._readers[node])

        def may_take(node: Node) -> bool:
            if node.kind is not NodeKind.ELEMENTWISE or node in self._stored or node.is_constant:
                return False
            is_repeatable = node.attr in REPEATABLE and not is_half(node.dtype)
            return _fills(node, shape) and (is_repeatable or is_own(node))

        def cost(node: Node) -> int:
            readings = _COST_OF_STORING if may_take(node) and is_own(node) else 1
            return node.dtype.itemsize * readings * _fills(node, shape)

        cuts = [(sum(map(cost, leaves)), terms, leaves)]
        while len(terms) < _MOST_TERMS and (takeable := list(filter(may_take, leaves))):
            inside.add(last := max(takeable, key=lambda node: node.position))
            read = [n for n in last.inputs if n.kind is not NodeKind.LITERAL]
            terms, leaves = [last, *terms], [*dict.fromkeys(leaves + read)]
            leaves.remove(last)
            cuts.append((sum(map(cost, leaves)), terms, leaves))
        _, terms, leaves = min(reversed(cuts), key=lambda cut: cut[0])
        return sorted(terms, key=lambda node: node.position), leaves


def _has_fixed_work(total: Node) -> bool:
    shape = total.attr.full_shape
    return not (total.is_constant or 0 in shape or is_ragged(shape))


def _fills(node: Node, shape: Shape) -> bool:
    return node.kind is not NodeKind.BROADCAST and surely_equal(node.shape, shape)


def _summands(members: Sequence[Node]) -> list[Node]:
    return [*dict.fromkeys([each for member in members for each in member.inputs])]


def _ordered(nodes: Sequence[Node], replacements: Mapping[Node, Replacement]) -> list[Node]:
    """As they are, but what a pass reads comes before the first of its sums."""
    done: dict[Node, None] = {}
    known, pending = set(nodes), list(reversed(nodes))
    while pending:
        node = pending[-1]
        sources = replacements[node].inputs if node in replacements else node.inputs
        if waiting := [each for each in sources if each not in done and each in known]:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)
