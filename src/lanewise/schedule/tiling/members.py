"""The groups that a stencil can take in, and what it needs to know of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import is_size, present, surely_equal
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.rounds import is_ragged
from lanewise.graph.shaping import is_unit
from lanewise.graph.spans import Span, whole
from lanewise.graph.stencils import Box
from lanewise.kernels.formulas import term_costs
from lanewise.passes.strided_loads import small_step
from lanewise.runtime.memory.views import View, axis_order
from lanewise.schedule.copies import around
from lanewise.schedule.formulas import group_formula
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.strides import base_of, is_box, spread, unmoved
from lanewise.schedule.tiling.candidates import is_candidate, is_large, volume

_MOST_AXES = 5
_SHORT_ROW = 16  # elements, below which vectors must run on into the next row


class Tract(NamedTuple):
    """A box of a join or of an updated array, which holds a node's elements from `origin` on."""

    box: Box
    node: Node
    origin: tuple[int, ...]


class StencilMember:
    """Element-wise work, which has a formula, or else a join or an update, which has tracts."""

    def __init__(self, group: Group, fusion: Fusion, roundings: Mapping[Node, str]) -> None:
        self.group, self.shape, self._roundings = group, group.shape, roundings
        self.values = [node for node in group.index_maps if node in fusion.stored]
        self.tracts = [] if group.root is None else _tracts(group.root)
        view = fusion.default_view[next(iter(group.index_maps))]
        self.order = tuple(
            axis_order(*(tuple(map(present, n)) for n in (view.shape, view.strides)))
        )
        self.position = min(node.position for node in group.index_maps)
        # Whether it writes most of its elements anyway. A small update in place does not.
        self.is_whole = True
        is_join = group.root is not None and group.root.kind is NodeKind.CONCATENATE
        # Whether it is a join whose parts can be computed straight into it, at no cost.
        self.is_placed = is_join and all(unmoved(t.node) in fusion.group_of for t in self.tracts)
        self._cones: dict[tuple[Node, ...], set[int]] = {}

    @cached_property
    def _written(self) -> tuple[Formula, list[Node]]:
        formula, operands = group_formula(self.group, self.values, self._roundings)
        return formula, [node for node, _ in operands]

    @property
    def formula(self) -> Formula:
        return self._written[0]

    @property
    def operands(self) -> list[Node]:
        return self._written[1]

    @cached_property
    def shared_products(self) -> set[int]:
        """The numbers of the products that have several uses, and so join no multiply-add."""
        formula = self.formula
        uses = Counter([*formula.outputs, *(n for term in formula.terms for n in term.operands)])
        terms = enumerate(formula.terms, len(formula.inputs))
        return {n for n, term in terms if uses[n] > 1 and term.function in ("multiply", "square")}

    @property
    def cost(self) -> int:
        return 1 if self.tracts else self.cost_of(tuple(self.values))

    def cone(self, values: tuple[Node, ...]) -> set[int]:
        """The numbers of the formula's inputs and terms that these values need."""
        if values not in self._cones:
            formula = self.formula
            needed = {formula.outputs[self.values.index(node)] for node in values}
            for number, term in reversed(list(enumerate(formula.terms, len(formula.inputs)))):
                if number in needed:
                    needed.update(term.operands)
            self._cones[values] = needed
        return self._cones[values]

    def cost_of(self, values: tuple[Node, ...]) -> int:
        """The instructions for a vector of these values."""
        return sum([self._costs[number] for number in self.cone(values)])

    @cached_property
    def _costs(self) -> list[int]:
        """Of each input and term. A load widens integers for free."""
        formula, first = self.formula, len(self.operands)
        costs = [1] * first + term_costs(formula)
        for number, term in enumerate(formula.terms, first):
            if term.function in ("astype", "promote") and term.operands[0] < first:
                kinds = {term.dtype.kind, formula.inputs[term.operands[0]].kind}
                costs[number] = int(not kinds <= set("iu"))
        return costs


def members_of(fusion: Fusion, roundings: Mapping[Node, str]) -> dict[Group, StencilMember]:
    members: dict[Group, StencilMember] = {}
    for group in fusion.schedule():
        if not is_candidate(group) or not _is_regular(group):
            continue
        member = StencilMember(group, fusion, roundings)
        if is_large(group) and not _runs_along_rows(member, fusion):
            continue
        if group.root is not None and group.root.kind is NodeKind.OPERATION:
            base = members.get(fusion.group_of.get(base_of(group.root.inputs[0]), group))
            member.is_whole = base is not None and (base.is_whole or _is_mostly_new(base))
        members[group] = member
    return members


def _is_mostly_new(update: StencilMember) -> bool:
    return 2 * volume(update.tracts[0].node.shape) > volume(update.shape)


def _is_regular(group: Group) -> bool:
    if len(group.shape) > _MOST_AXES or is_ragged(group.shape) or any(group.index_maps.values()):
        return False
    root = group.root
    if root is None:
        return not any(part.index_map for part in group.parts)
    return root.kind is NodeKind.CONCATENATE or is_box(root.attr.region)


def _tracts(root: Node) -> list[Tract]:
    """An update's new part comes first."""

    def box(spans: Sequence[Span]) -> Box:
        return tuple([(span.start, span.start + span.length) for span in spans])

    def placed(node: Node, spans: Sequence[Span]) -> Tract:
        return Tract(box(spans), node, tuple([span.start for span in spans]))

    if root.kind is NodeKind.OPERATION:
        (old, new), region = root.inputs, root.attr.region
        sides = [side for side in around(region, root.shape) if all(s.length > 0 for s in side)]
        return [placed(new, region), *[Tract(box(s), old, (0,) * len(region)) for s in sides]]
    tracts, start, spans = [], 0, list(map(whole, root.shape))
    for part in root.inputs:
        spans[root.attr] = Span(start, part.shape[root.attr])
        tracts.append(placed(part, spans))
        start += part.shape[root.attr]
    return tracts


def _runs_along_rows(member: StencilMember, fusion: Fusion) -> bool:
    """Whether whole vectors can be loaded. The map kernel has its ways with other layouts."""
    axes = [axis for axis in member.order if not is_unit(member.shape[axis])]
    if not axes:
        return False
    inner, columns = axes[-1], member.shape[axes[-1]]
    if member.tracts:
        large = [t.node for t in member.tracts if 8 * volume(t.node.shape) > volume(member.shape)]
        views = [fusion.default_view[node] for node in large]
    else:
        leaves = [
            n for part in member.group.parts for n in part.region.leaves if n not in part.links
        ]
        views = [spread(fusion.default_view[leaf], member.shape) for leaf in leaves]
    if is_size(columns) or columns >= _SHORT_ROW:
        return all(_is_near(view, inner) for view in views)
    is_cut = any(not surely_equal(tract.box[inner], (0, columns)) for tract in member.tracts)
    return len(axes) > 1 and not is_cut and all(_is_packed(v, axes[-2], inner) for v in views)


def _is_near(view: View, axis: int) -> bool:
    stride, size = present(view.strides[axis]), view.dtype.itemsize
    return stride in (0, size) or bool(small_step(stride, size))


def _is_packed(view: View, outer: int, inner: int) -> bool:
    strides = present(view.strides[outer]), present(view.strides[inner])
    return strides[1] in (0, view.dtype.itemsize) and strides[0] == strides[1] * view.shape[inner]
