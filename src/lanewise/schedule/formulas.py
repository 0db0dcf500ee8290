"""From element-wise nodes to a Formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.graph.dtypes import is_float
from lanewise.graph.formula import STRICT, UNFUSED, Formula, Term
from lanewise.graph.nodes import Node, NodeKind
from lanewise.schedule.cancellation import cancelling_sums
from lanewise.schedule.fusion import Group
from lanewise.schedule.regions import Region
from lanewise.schedule.strides import IndexMap


def roundings_of(nodes: Sequence[Node], is_strict: bool) -> dict[Node, str]:
    """The `attr` of the terms that round more than they must."""
    if is_strict:
        return {node: STRICT for node in nodes if is_float(node.dtype)}
    return dict.fromkeys(cancelling_sums(nodes), UNFUSED)


class _FormulaWriter:
    """Inputs are numbered first, so all of them are declared before the first term."""

    def __init__(
        self, inputs: Sequence[tuple[Node, IndexMap]], roundings: Mapping[Node, str]
    ) -> None:
        self.roundings = roundings
        self.dtypes = tuple([node.dtype for node, _ in inputs])
        self.numbers = {each: number for number, each in enumerate(inputs)}
        self.terms: list[Term] = []

    def write(self, nodes: Sequence[Node], index_map: IndexMap) -> None:
        for node in nodes:
            if (node, index_map) not in self.numbers:
                operands = tuple([self._number(operand, index_map) for operand in node.inputs])
                term = Term(node.attr, operands, node.dtype, self.roundings.get(node))
                self._add(node, index_map, term)

    def formula(self, outputs: Sequence[tuple[Node, IndexMap]]) -> Formula:
        numbers = tuple([self.numbers[output] for output in outputs])
        return Formula(self.dtypes, tuple(self.terms), numbers)

    def _number(self, node: Node, index_map: IndexMap) -> int:
        if (node, index_map) not in self.numbers:
            self._add(node, index_map, Term("literal", (), node.dtype, node.attr))
        return self.numbers[node, index_map]

    def _add(self, node: Node, index_map: IndexMap, term: Term) -> None:
        self.numbers[node, index_map] = len(self.dtypes) + len(self.terms)
        self.terms.append(term)


def _a_literal(region: Region) -> Node:
    """A kernel needs an input, if only to know its lanes."""
    return next(n for n in region.terms[0].inputs if n.kind is NodeKind.LITERAL)


def group_formula(
    group: Group, outputs: Sequence[Node], roundings: Mapping[Node, str]
) -> tuple[Formula, list[tuple[Node, IndexMap]]]:
    """The formula, and the operands that it takes after the raw result."""
    read = [(n, p.index_map) for p in group.parts for n in p.region.leaves if n not in p.links]
    operands = list(dict.fromkeys(read))
    if group.root is None and not operands:
        operands = [(_a_literal(group.parts[0].region), ())]
    inputs = operands if group.root is None else [(group.root, ()), *operands]
    writer = _FormulaWriter(inputs, roundings)
    for region, index_map, links in group.parts:
        for leaf, value in links.items():
            writer.numbers[leaf, index_map] = writer.numbers[value, group.index_maps[value]]
        writer.write(region.terms, index_map)
    return writer.formula([(node, group.index_maps[node]) for node in outputs]), operands


def reduction_formula(
    region: Region, inputs: Sequence[Node], roundings: Mapping[Node, str]
) -> tuple[Formula, Sequence[Node]]:
    """The expression that a reduction takes in, and its inputs."""
    inputs = inputs or [_a_literal(region)]
    return formula_of(region.terms, inputs, region.terms[-1:], roundings), inputs


def formula_of(
    terms: Sequence[Node],
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    roundings: Mapping[Node, str],
) -> Formula:
    writer = _FormulaWriter([(node, ()) for node in inputs], roundings)
    writer.write(terms, ())
    return writer.formula([(node, ()) for node in outputs])
