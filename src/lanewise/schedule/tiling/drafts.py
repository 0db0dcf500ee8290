"""Patches while they grow: each takes in, one by one, the groups whose values it reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.graph.dtypes import is_float
from lanewise.graph.formula import Formula, Term
from lanewise.graph.nodes import DType, Node
from lanewise.graph.stencils import Box, Position
from lanewise.schedule.tiling.candidates import box_volume
from lanewise.schedule.tiling.members import StencilMember
from lanewise.schedule.tiling.positions import followed, restricted, shifted, unbroadcast


class ElementRead(NamedTuple):
    """The element of a node that a patch reads."""

    node: Node
    position: Position
    # Keeps apart two reads that meet only at an edge, so that the edge has the interior's formula.
    path: Hashable = None


class InlinedCopy(NamedTuple):
    """A member's formula at one position."""

    member: StencilMember
    operands: Mapping[int, ElementRead]  # by their number, those that are needed


class Buffered(NamedTuple):
    """An element that an earlier sweep has computed for the same tile."""

    node: Node
    position: Position


class PatchDraft:
    def __init__(self, box: Box, writes: Sequence[ElementRead]) -> None:
        self.box, self.writes = box, writes
        self.open: dict[ElementRead, None] = dict.fromkeys(writes)  # so far read from memory
        self.known: dict[ElementRead, ElementRead | InlinedCopy | Buffered] = {}
        self.inlined = self.terms = self.cost = 0

    @property
    def volume(self) -> int:
        return box_volume(self.box)

    def reads_of(self, member: StencilMember) -> list[ElementRead]:
        return [each for each in self.open if each.node in member.group.index_maps]

    def copies_of(self, member: StencilMember) -> dict[tuple[Position, Hashable], tuple[Node, ...]]:
        """Where it would compute element-wise work, and which of its values there."""
        copies: dict[tuple[Position, Hashable], tuple[Node, ...]] = {}
        for node, position, path in self.reads_of(member):
            copies[position, path] = (*copies.get((position, path), ()), node)
        return copies

    def inline(self, member: StencilMember) -> None:
        """Computes element-wise work where it is read."""
        for (position, path), values in self.copies_of(member).items():
            needed, operands = member.cone(values), {}
            for number, node in enumerate(member.operands):
                if number in needed:
                    own = unbroadcast(position, member.shape, node.shape)
                    operands[number] = ElementRead(*followed(node, own), path)
            copy = InlinedCopy(member, operands)
            self.open.update(dict.fromkeys(operands.values()))
            for node in values:
                self.settle(ElementRead(node, position, path), copy)
            self.inlined += 1
            self.terms += len(needed) - len(operands)
            self.cost += member.cost_of(values)

    def split(self, join: StencilMember) -> Iterator[PatchDraft]:
        """The patches in each of which every read of a join falls into one of its tracts."""
        reads = self.reads_of(join)
        pending: list[tuple[Box, list[int]]] = [(self.box, [])]
        while pending:
            box, chosen = pending.pop()
            if len(chosen) == len(reads):
                yield self._through(join, box, dict(zip(reads, chosen, strict=True)))
                continue
            position = reads[len(chosen)].position
            for number, tract in enumerate(join.tracts):
                if (part := restricted(box, position, tract.box, join.shape)) is not None:
                    pending.append((part, [*chosen, number]))

    def settle(self, read: ElementRead, source: ElementRead | InlinedCopy | Buffered) -> None:
        del self.open[read]
        self.known[read] = source

    def _through(
        self, join: StencilMember, box: Box, tracts: Mapping[ElementRead, int]
    ) -> PatchDraft:
        patch = PatchDraft(box, self.writes)
        patch.open, patch.known = self.open.copy(), self.known.copy()
        patch.inlined, patch.terms, patch.cost = self.inlined, self.terms, self.cost
        for path, (read, number) in enumerate(tracts.items()):
            _, node, origin = join.tracts[number]
            node, position = followed(node, shifted(read.position, [-at for at in origin]))
            source = ElementRead(
                node, position, (read.path, path) if len(tracts) > 1 else read.path
            )
            patch.settle(read, source)
            patch.open[source] = None
        return patch

    def formula(self) -> tuple[Formula, list[ElementRead | Buffered]]:
        """All that it has taken in as one formula, and what that reads."""
        composer = _Composer(self.known)
        outputs = list(map(composer.value, self.writes))
        dtypes = [each.node.dtype for each in composer.inputs]
        if not composer.terms:  # it moves bits, so all types of a size share code
            dtypes = [np.dtype(f"u{dtype.itemsize}") for dtype in dtypes]

        def number(value: int) -> int:
            return ~value if value < 0 else len(dtypes) + value

        terms = [_with_operands(t, map(number, t.operands)) for t in composer.terms]
        return Formula(tuple(dtypes), tuple(terms), tuple(map(number, outputs))), composer.inputs


def _with_operands(term: Term, operands: Iterable[int]) -> Term:
    return Term(term.function, tuple(operands), term.dtype, term.attr)


class _Composer:
    """Numbers terms from 0 up, and inputs from -1 down.

    Each value is rounded as it would be on its way through memory, so that no bit of a result
    depends on what is inlined.
    """

    def __init__(self, known: Mapping[ElementRead, ElementRead | InlinedCopy | Buffered]) -> None:
        self._known = known
        self.inputs: list[ElementRead | Buffered] = []
        self.terms: list[Term] = []
        self._values: dict[ElementRead, int] = {}
        self._of_copies: dict[int, dict[int, int]] = {}

    def value(self, read: ElementRead) -> int:
        while type(source := self._known.get(read)) is ElementRead:
            read = source
        if read not in self._values:
            if type(source) is InlinedCopy:
                result = self._output(source, read.node)
                self._values[read] = self._barred("astype", result, read.node.dtype)
            else:
                self._values[read] = ~len(self.inputs)
                self.inputs.append(source if type(source) is Buffered else read)
        return self._values[read]

    def _output(self, copy: InlinedCopy, value: Node) -> int:
        member, numbers = copy.member, self._of_copies.setdefault(id(copy), {})
        formula, first = member.formula, len(member.operands)
        for number in sorted(member.cone((value,)).difference(numbers)):
            if number < first:
                numbers[number] = self.value(copy.operands[number])
                continue
            term = formula.terms[number - first]
            self.terms.append(_with_operands(term, [numbers[n] for n in term.operands]))
            numbers[number] = len(self.terms) - 1
            if number in member.shared_products:
                numbers[number] = self._barred("positive", numbers[number], term.dtype)
        return numbers[formula.outputs[member.values.index(value)]]

    def _barred(self, function: str, value: int, dtype: DType) -> int:
        """Behind a term that changes nothing, a product does not become part of a multiply-add."""
        if not is_float(dtype):
            return value
        self.terms.append(Term(function, (value,), dtype))
        return len(self.terms) - 1
