"""Hands a product the element-wise work on its operands, where that would be a pass of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_half
from lanewise.graph.formula import UNFUSED, Formula
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.operation import Fusible
from lanewise.graph.origins import joined
from lanewise.graph.records import MappedMatmul
from lanewise.graph.rounds import is_ragged
from lanewise.schedule.formulas import reduction_formula
from lanewise.schedule.nesting.limits import has_computed_operand, rank_of
from lanewise.schedule.regions import Region
from lanewise.schedule.replacement import Replacement
from lanewise.schedule.strides import base_of

_MOST_TERMS, _MOST_SOURCES = 40, 6


def mapped_products(
    flow: Dataflow, unfused: Collection[Node], taken: Collection[Node]
) -> dict[Node, Replacement]:
    """The nodes that are `taken` are stored by nests."""
    products, found = list(filter(has_computed_operand, flow.nodes)), {}
    if not products:
        return {}
    uses = Counter([*flow.results, *(each for node in flow.nodes for each in set(node.inputs))])
    uses.update(list(taken))
    roundings = dict.fromkeys(unfused, UNFUSED)
    for product in products:
        if product in taken or any(is_ragged(each.shape) for each in product.inputs):
            continue
        formulas, orders, inputs, terms = [], [], [], [product]
        for operand in product.inputs:
            root = operand.inputs[0] if operand.kind is NodeKind.TRANSPOSE else operand
            own = {
                n for n in product.inputs if root in (n, *n.inputs[: n.kind is NodeKind.TRANSPOSE])
            }
            is_alone = uses[root] == len(own) and all(uses[n] == 1 for n in own - {root})
            region = _region(root, uses) if is_alone else None
            formula, sources = Formula.identity(operand.dtype), [operand]
            if region is not None:
                sources = region.leaves
                formula, _ = reduction_formula(region, sources, roundings)
                terms += region.terms
            formulas.append(formula)
            orders.append(tuple(range(len(root.shape))) if root is operand else operand.attr)
            inputs += sources
        if len(terms) > 1:
            plain, origin = product.attr, joined(node.origin for node in terms)
            mapped = MappedMatmul(
                plain.shape, plain.dtype, plain, (*formulas,), (*orders,), len(own) > 1
            )
            found[product] = Replacement(mapped, inputs, [product], origin)
    return found


def _region(root: Node, uses: Mapping[Node, int]) -> Region | None:
    """None if it is no element-wise work, or if an operation before it does that as it stores."""
    if not _is_term(root):
        return None
    terms, read = [root], Counter(set(root.inputs))
    for _ in range(_MOST_TERMS):
        ready = [n for n in read if read[n] == uses[n] and n not in terms and _joins(n, root)]
        if not ready:
            break
        terms.append(ready[0])
        read.update(set(ready[0].inputs))
    leaves = [node for node in read if node not in terms and node.kind is not NodeKind.LITERAL]
    large = [base_of(node) for node in leaves if rank_of(node.shape) == rank_of(root.shape)]
    if _have_epilogues(large) or not 0 < len(leaves) <= _MOST_SOURCES:
        return None
    leaves.sort(key=lambda node: node.position)
    return Region(sorted(terms, key=lambda node: node.position), leaves)


def _is_term(node: Node) -> bool:
    """A 16-bit float is rounded where it is stored, so which of them are must not change."""
    has_half = any(
        is_half(n.dtype) and n.kind is NodeKind.ELEMENTWISE for n in (node, *node.inputs)
    )
    return node.kind is NodeKind.ELEMENTWISE and not node.is_constant and not has_half


def _joins(node: Node, root: Node) -> bool:
    """A product that is broadcast may become part of a multiply-add."""
    is_repeated = rank_of(node.shape) < rank_of(root.shape)
    return _is_term(node) and (not is_repeated or node.attr in ("multiply", "square"))


def _have_epilogues(nodes: Sequence[Node]) -> bool:
    return any(n.kind is NodeKind.ELEMENTWISE or isinstance(n.attr, Fusible) for n in nodes)
