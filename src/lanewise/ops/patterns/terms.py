"""Arithmetic as a sum of terms, in which neither order nor brackets matter."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import NamedTuple

from lanewise.base.sizes import is_size
from lanewise.graph.dtypes import computed_in
from lanewise.graph.known import known_number, known_size
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import Reduce

_DEEPEST = 8
_ARITHMETIC = frozenset({"add", "multiply", "divide", "power", "square", "reciprocal"})
_ROOTS: dict[float | None, str] = {0.5: "sqrt", -0.5: "/sqrt"}  # as powers


class Monomial(NamedTuple):
    """A number times factors. Each factor has a label, which starts with "/" for a divisor."""

    coefficient: float
    factors: tuple[tuple[str, Node], ...] = ()
    unknown: str = ""  # in a pattern, the name of a further factor that may be any number


def function_of(node: Node) -> str:
    return node.attr if node.kind is NodeKind.ELEMENTWISE else ""


def keeps_value(node: Node) -> bool:
    """Whether it only broadcasts, widens a 16-bit float to f32, or makes one of a sum or mean, or
    of an f32 that stays unrounded."""
    if node.kind is NodeKind.ELEMENTWISE and node.attr in ("astype", "promote"):
        (source,) = node.inputs
        is_mean = (
            type((source.inputs[0] if function_of(source) == "divide" else source).attr) is Reduce
        )
        is_exact = is_mean or node.attr == "promote"
        return computed_in(source.dtype) == (computed_in(node.dtype) if is_exact else node.dtype)
    return node.kind is NodeKind.BROADCAST


def within_reach(node: Node) -> list[Node]:
    """The values that `node` is made of by a few steps of arithmetic, the nearest first."""
    depths, found = {node: 0}, [node]
    for each in found:
        if depths[each] < _DEEPEST // 2 and (function_of(each) in _ARITHMETIC or keeps_value(each)):
            for operand in each.inputs:
                if operand not in depths:
                    depths[operand] = depths[each] + (each.attr in _ARITHMETIC)
                    found.append(operand)
    return found


def sorted_terms(
    node: Node, labels: Mapping[Node, str], unknowns: Collection[str] = ()
) -> list[tuple[list[str], Monomial]]:
    """Each term with its factors' labels, both in order. Nodes that have `labels` stay whole."""
    found = []
    for coefficient, factors, _ in _terms(node, labels, _DEEPEST):
        unknown = "".join([label for label, _ in factors if label in unknowns]) if unknowns else ""
        kept = sorted([each for each in factors if each[0] not in unknowns], key=itemgetter(0))
        found.append(([label for label, _ in kept], Monomial(coefficient, tuple(kept), unknown)))
    return sorted(found, key=itemgetter(0))


def _terms(node: Node, labels: Mapping[Node, str], depth: int) -> list[Monomial]:
    if node in labels:
        return [Monomial(1, ((labels[node], node),))]
    if node.is_constant and (number := known_number(node)) is not None:
        return [Monomial(number)]
    function = function_of(node)
    if (count := _summed(node)) is not None:
        # As the count times a mean, it equals the pattern's sum over any other number of elements.
        # A count that is a run-time value matches no number.
        return [Monomial(math.nan if is_size(count) else count, (("mean", node),))]
    size = known_size(node.inputs[1]) if function == "divide" else None
    if size is not None and _summed(node.inputs[0]) == size:
        return [Monomial(1, (("mean", node.inputs[0]),))]
    if function == "power" and (root := _ROOTS.get(known_number(node.inputs[1]))):
        return [Monomial(1, ((root, node),))]
    if depth and function in _ARITHMETIC:
        operands = [_terms(each, labels, depth - 1) for each in node.inputs]
        if terms := _applied(function, operands[0], operands[-1]):
            return terms
    elif depth and keeps_value(node):
        return _terms(node.inputs[0], labels, depth - 1)
    return [Monomial(1, ((function, node),))]


def _summed(node: Node) -> int | None:
    """The number of its terms, if it is a sum."""
    if type(node.attr) is not Reduce or node.attr.kind != "sum":
        return None
    return math.prod([node.attr.full_shape[axis] for axis in node.attr.axes])


def _applied(function: str, left: list[Monomial], right: list[Monomial]) -> list[Monomial]:
    """Empty if the result stays one factor, as a product of two sums does."""
    if function == "add":
        return left + right
    if function == "power":
        square = _product(left, left) if right in ([Monomial(2)], [Monomial(3)]) else []
        return square if right == [Monomial(2)] else _product(square, left)
    if function in ("multiply", "square"):
        return _product(left, right)
    (coefficient, factors, _), *others = right
    if others or not coefficient:
        return []
    flipped = [(label[1:] if label[:1] == "/" else f"/{label}", node) for label, node in factors]
    inverse = [Monomial(1 / coefficient, tuple(flipped))]
    return _product(left, inverse) if function == "divide" else inverse


def _product(left: list[Monomial], right: list[Monomial]) -> list[Monomial]:
    if left[1:] and right[1:]:
        return []
    return [
        Monomial(a.coefficient * b.coefficient, a.factors + b.factors) for a in left for b in right
    ]
