"""The order in which to multiply the operands of an einsum."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import TypeAlias

Tree: TypeAlias = "int | tuple[Tree, Tree]"  # an operand's position, or a product
_Operands: TypeAlias = frozenset[int]

_MOST_SEARCHED = 7  # operands; the search takes 3**n steps
_COST_OF_A_RESULT = 8  # storing and reading an element, in multiply-adds


def cheapest_order(
    labels: Sequence[Collection[Hashable]],
    wanted: Collection[Hashable],
    sizes: Mapping[Hashable, int],
) -> Tree:
    """Of orders that cost the same, the one from left to right. With many operands it is greedy."""
    everything = frozenset(range(len(labels)))

    @cache
    def labels_of(group: _Operands) -> frozenset[Hashable]:
        """Those that the product of the group keeps."""
        inside, outside = ({k for i in g for k in labels[i]} for g in (group, everything - group))
        return frozenset(inside & outside.union(wanted))

    def size_of(some: Collection[Hashable]) -> int:
        return math.prod(size for label, size in sizes.items() if label in some)

    def cost_of(left: _Operands, right: _Operands) -> int:
        steps = size_of(labels_of(left) | labels_of(right))
        return steps + _COST_OF_A_RESULT * size_of(labels_of(left | right))

    @cache
    def best(group: _Operands) -> tuple[int, Tree]:
        first, *others = sorted(group)
        if not others:
            return 0, first
        ways = []
        for count in range(1, len(group)):
            for right in map(frozenset, combinations(reversed(others), count)):
                (left_cost, left_tree), (right_cost, right_tree) = best(group - right), best(right)
                cost = left_cost + right_cost + cost_of(group - right, right)
                ways.append((cost, (left_tree, right_tree)))
        return min(ways, key=lambda way: way[0])

    if len(labels) <= _MOST_SEARCHED:
        return best(everything)[1]
    trees: dict[_Operands, Tree] = {frozenset({i}): i for i in sorted(everything)}
    while len(trees) > 1:
        pairs = list(combinations(trees, 2))
        linked = [(a, b) for a, b in pairs if labels_of(a) & labels_of(b)]
        left, right = min(linked or pairs, key=lambda pair: cost_of(*pair))
        trees[left | right] = trees.pop(left), trees.pop(right)
    return trees[everything]
