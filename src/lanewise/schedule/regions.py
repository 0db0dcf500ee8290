"""Finds the element-wise regions: expressions whose inner nodes never reach memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import is_half
from lanewise.graph.formula import CONVERSIONS
from lanewise.graph.nodes import Node, NodeKind
from lanewise.schedule.strides import MOVES, IndexMap, Move, base_of
from lanewise.schedule.superseded import Deadlines

# Compile time grows faster than a kernel's length, so longer expressions take several passes.
MOST_TERMS = 1000
MOST_CHANNELS = 4  # along a last axis that kernels unroll
# Cheaper to repeat for each element that they are broadcast to than to store. All that may
# become part of an FMA is here, so the bits of a result do not depend on what is broadcast.
CHEAP = frozenset({*CONVERSIONS, "add", "subtract", "multiply", "square", "negative"})
# Cheaper to compute twice than to store and read again.
REPEATABLE = CHEAP | {"divide", "where", "less", "less_equal", "greater", "greater_equal", "equal"}
_MOST_REPEATED = 8  # steps
_MOST_GPU_LEAVES = 32  # their addresses and strides must fit a kernel's 2 to 4 KiB of parameters
_MOST_CONVERSIONS = 4  # a byte swap, its bitcast and two more; any longer chain is stored


class Region(NamedTuple):
    """An element-wise node, or a reduction, with the expression that feeds it."""

    terms: list[Node]  # in order; an element-wise root is the last
    leaves: list[Node]  # what the terms read from memory, or from the operation before them


def is_reduction(node: Node) -> bool:
    """Whether it is an operation that can take an expression in place of its input."""
    return (
        node.kind is NodeKind.OPERATION and node.attr.name == "reduce" and not node.attr.pre.terms
    )


def find_regions(
    nodes: Sequence[Node], results: Sequence[Node], deadlines: Deadlines, is_gpu: bool = False
) -> dict[Node, Region]:
    """The regions by their roots. Element-wise nodes that are no root are terms of one."""
    regions: dict[Node, Region] = {}
    readers: dict[Node, dict[Node, None]] = {}  # the roots of the regions that read a node
    open_: dict[Node, set[Node]] = {}  # on a GPU, what each region would read if it ended here
    stored, repeated = set(results), _normalizing(nodes)
    for node in reversed(nodes):
        if 0 in node.shape:
            continue
        if node.kind is NodeKind.ELEMENTWISE:
            homes = list(readers.get(node, ()))
            is_late = any(home.position > deadlines.of_term(node) for home in homes)
            is_repeated = len(homes) > 1 and node in repeated
            is_apart = is_late or (is_gpu and any(_overfills(node, open_[h]) for h in homes))
            if node in stored or is_apart or not (is_repeated or _is_inlined(node, homes, regions)):
                homes, regions[node] = [node], Region([], [])
            for home in homes:
                regions[home].terms.append(node)
        elif is_reduction(node):
            homes, regions[node] = [node], Region([], [])
        else:
            stored.update(node.inputs)
            continue
        for operand in node.inputs:
            readers.setdefault(operand, {}).update(dict.fromkeys(homes))
        for home in homes if is_gpu else ():
            open_[home] = _opened(node, open_.get(home, set()))
    for root, (terms, leaves) in regions.items():
        terms.reverse()
        own = set(terms)
        read = [n for user in (*terms, root) for n in user.inputs if n not in own]
        leaves += dict.fromkeys([n for n in read if n.kind is not NodeKind.LITERAL])
    return regions


def _opened(node: Node, leaves: set[Node]) -> set[Node]:
    return leaves - {node} | {each for each in node.inputs if each.kind is not NodeKind.LITERAL}


def _overfills(node: Node, leaves: set[Node]) -> bool:
    return len(_opened(node, leaves)) > _MOST_GPU_LEAVES


def _normalizing(nodes: Sequence[Node]) -> dict[Node, int]:
    """The values that are a few cheap steps from one array that a `sums` reads, and smaller ones,
    each with the number of steps. That array is stored anyway, so their readers start from it."""
    steps = {
        each: 0
        for node in nodes
        if node.kind is NodeKind.OPERATION and node.attr.name == "sums"
        for each in node.inputs
        if surely_equal(each.shape, node.attr.full_shape)
    }
    for node in nodes if steps else ():
        if node.kind is NodeKind.ELEMENTWISE and node.attr in REPEATABLE and node not in steps:
            large = [each for each in node.inputs if surely_equal(each.shape, node.shape)]
            if len(large) == 1 and steps.get(large[0], _MOST_REPEATED) < _MOST_REPEATED:
                steps[node] = steps[large[0]] + 1
    return {node: count for node, count in steps.items() if count and not node.is_constant}


def rearranged_for_reduction(
    nodes: Sequence[Node], results: Sequence[Node]
) -> dict[Node, tuple[Node, IndexMap]]:
    """For each value that only a reduction reads, through reshapes and transposes: that
    reduction, and the index map to its input."""
    reductions = [n for n in nodes if is_reduction(n) and n.inputs[0].kind in MOVES]
    if not reductions:
        return {}
    uses = Counter([*results, *(operand for node in nodes for operand in node.inputs)])
    found = {}
    for reduction in reductions:
        node, moves = reduction.inputs[0], []
        while node.kind in MOVES and uses[node] == 1:
            moves.append(Move.of(node))
            node = node.inputs[0]
        if moves and uses[node] == 1 and 0 not in reduction.shape:
            found[node] = reduction, tuple(reversed(moves))
    return found


def _is_inlined(node: Node, homes: Sequence[Node], regions: dict[Node, Region]) -> bool:
    if converts_an_argument(node, _MOST_CONVERSIONS) or is_diagonal_mask(node):
        return True
    if node.attr == "promote" and is_half(node.dtype) and node.inputs[0].dtype.kind == "f":
        return True  # it stands for the unrounded f32
    if node.is_constant and not all(home.is_constant for home in homes):
        # Computed once, unless it is a mere scalar, or storing it would round it.
        return not node.shape or (is_half(node.dtype) and node.attr not in CONVERSIONS)
    if len(homes) > 1:
        return False
    (home,) = homes
    if is_half(node.dtype):  # storing it would round it
        return len(regions[home].terms) < 4 * MOST_TERMS
    shape = home.attr.full_shape if home.kind is NodeKind.OPERATION else home.shape
    is_repeated = node.shape != shape and math.prod(node.shape) < math.prod(shape)
    is_cheap = node.attr in CHEAP or (is_repeated and _is_for_each_pixel(node, home))
    return len(regions[home].terms) < MOST_TERMS and (not is_repeated or is_cheap)


def _is_for_each_pixel(node: Node, home: Node) -> bool:
    """Whether only a few channels share it. The map kernel unrolls those, and computes it once."""
    is_map = home.kind is NodeKind.ELEMENTWISE and surely_equal(node.shape, (*home.shape[:-1], 1))
    return is_map and type(home.shape[-1]) is int and home.shape[-1] <= MOST_CHANNELS


def is_diagonal_mask(node: Node) -> bool:
    """Comparing positions again in each reader spares a constant of the whole matrix's size."""
    is_test = node.kind is NodeKind.ELEMENTWISE and node.attr == "equal"
    return is_test and all(base_of(each).kind is NodeKind.IOTA for each in node.inputs)


def converts_an_argument(node: Node, most: int) -> bool:
    """By at most so many conversions. To repeat those in each reader is cheaper than a copy."""
    source = node
    for _ in range(most):
        if source.kind is not NodeKind.ELEMENTWISE or source.attr not in CONVERSIONS:
            break
        source = source.inputs[0]
    return source is not node and not base_of(source).inputs
