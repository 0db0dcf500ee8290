"""Makes one pass of a `Sums`, the work that feeds it, and the sums beside it on the same arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from lanewise.base.sizes import surely_equal
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_half
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.origins import joined
from lanewise.graph.rounds import is_ragged
from lanewise.graph.sums import Sums, is_plain_sum
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.endings import endings
from lanewise.schedule.formulas import formula_of, roundings_of
from lanewise.schedule.regions import REPEATABLE
from lanewise.schedule.replacement import Replacement, changed_controls, readers_in, recorded

_MOST_SUMS, _MOST_TERMS = 8, 40
_COST_OF_STORING = 2  # in readings of an array
_Split = tuple[list[Node], list[Node]]  # the terms and the leaves of a formula
_position = attrgetter("position")
_Finder = Callable[[Dataflow, Mapping[Node, str]], list[Replacement]]


def with_sums(flow: Dataflow) -> Dataflow:
    """The sums of a norm's gradients get their `endings` too."""
    return _replaced(_replaced(flow, endings), _passes)


def _replaced(flow: Dataflow, find: _Finder) -> Dataflow:
    """Also in loops and branches."""
    # Under `strict_floats`, the planners make these formulas strict.
    found = find(flow, roundings_of(flow.nodes, is_strict=False))
    found += changed_controls(flow, lambda block: _replaced(block, find))
    replacements = {output: each for each in found for output in each.outputs}
    return recorded(flow, _ordered(flow.nodes, replacements), replacements) if found else flow


def _passes(flow: Dataflow, roundings: Mapping[Node, str]) -> list[Replacement]:
    passes = _Passes(flow)
    return [passes.replacement(members, roundings) for members in passes.gathered()]


class _Passes:
    """A *member* is a `Sums`, or a plain sum over the same axes as one."""

    def __init__(self, flow: Dataflow) -> None:
        self._readers = readers_in(flow)
        self._stored = {*flow.results, *flow.checks}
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
                arrays = [n for n in self._split([node])[1] if _fills(n, node.attr.full_shape)]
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
        terms, leaves = self._split(members)
        pre = formula_of(terms, leaves, list(summands.values()), roundings)
        rank = len(members[0].attr.full_shape)
        dropping = tuple([i for i, total in enumerate(summands) if len(total.shape) < rank])
        sums = replace(members[0].attr, pre=pre, dropping=dropping)
        origin = joined([node.origin for node in (*terms, *members)])
        return Replacement(sums, leaves, list(summands), origin)

    def _split(self, members: Sequence[Node]) -> _Split:
        """The terms and the leaves of the formula that reads the least. Work that others need
        too is repeated."""
        shape, settled = members[0].attr.full_shape, set[Node]()

        def is_own(node: Node, terms: Sequence[Node]) -> bool:
            return all(each in terms or each in members for each in self._readers[node])

        def may_take(node: Node, terms: Sequence[Node]) -> bool:
            if node.kind is not NodeKind.ELEMENTWISE or node.is_constant or not _fills(node, shape):
                return False
            is_repeatable = node.attr in REPEATABLE and not is_half(node.dtype)
            return node not in self._stored and (is_repeatable or is_own(node, terms))

        def latest(terms: Sequence[Node], leaves: Sequence[Node]) -> Node | None:
            found = [node for node in leaves if node not in settled and may_take(node, terms)]
            return max(found, key=_position) if found and len(terms) < _MOST_TERMS else None

        def cost(split: _Split) -> int:
            terms, leaves = split
            stored = [node for node in leaves if may_take(node, terms) and is_own(node, terms)]
            read = [node for node in leaves if _fills(node, shape)]
            return sum([node.dtype.itemsize for node in read + stored * _COST_OF_STORING])

        best: _Split = [], _summands(members)
        while latest(*best):
            splits = [best]
            while last := latest(*splits[-1]):
                terms, leaves = splits[-1]
                read = [n for n in (*leaves, *last.inputs) if n.kind is not NodeKind.LITERAL]
                splits.append(([*terms, last], [n for n in dict.fromkeys(read) if n is not last]))
            best = min(reversed(splits), key=cost)
            settled.update(filter(None, [latest(*best)]))  # earlier ones may still be worth it
        return sorted(best[0], key=_position), best[1]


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
