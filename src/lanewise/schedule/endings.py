"""Gives `NormGradients` the additions and conversions that follow it. Fusion does that only for
operations with one result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lanewise.base.sizes import surely_equal
from lanewise.graph.backward import NormGradients
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_half
from lanewise.graph.nodes import Node, NodeKind
from lanewise.schedule.formulas import formula_of
from lanewise.schedule.replacement import Replacement, readers_in

_MOST_TERMS = 4


def endings(flow: Dataflow, roundings: Mapping[Node, str]) -> list[Replacement]:
    found, readers, results = [], readers_in(flow), set(flow.results)
    for node in flow.nodes:
        used = (
            {each.attr: each for each in readers[node]} if type(node.attr) is NormGradients else {}
        )
        if 0 not in used:
            continue
        chain, operands = [used[0]], list[Node]()
        while len(chain) <= _MOST_TERMS and chain[-1] not in results:
            if len(readers[chain[-1]]) != 1:
                break
            (term,) = readers[chain[-1]]
            others = [
                n for n in term.inputs if n is not chain[-1] and n.kind is not NodeKind.LITERAL
            ]
            if not _may_follow(term, chain[0]) or any(n.position > node.position for n in others):
                break
            chain, operands = [*chain, term], [*dict.fromkeys(operands + others)]
        if len(chain) > 1:
            post = formula_of(chain[1:], [chain[0], *operands], chain[-1:], roundings)
            outputs = [chain[-1], *[used.get(i) or _unread(node, i) for i in (1, 2)]]
            operation = replace(node.attr, post=post)
            found.append(Replacement(operation, [*node.inputs, *operands], outputs, node.origin))
    return found


def _may_follow(term: Node, raw: Node) -> bool:
    """To store a sum of 16-bit floats would round it."""
    is_cheap = term.attr == "astype" or (term.attr == "add" and not is_half(term.dtype))
    return is_cheap and surely_equal(term.shape, raw.shape)


def _unread(node: Node, number: int) -> Node:
    shape, dtype = node.attr.result_types(*[each.type for each in node.inputs])[number]
    return Node(NodeKind.RESULT, (node,), shape, dtype, number, node.position)
