"""The sizes from which reductions are nested, and a quick test for graphs that have none."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.sizes import has_sizes
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import Node, NodeKind
from lanewise.schedule.strides import base_of

_NARROW = 4  # rows or columns of a product
_MOST_TINY_TERMS = 27
_MOST_TERMS = 40
LEAST_GROUPS = 4
LEAST_ROWS = 16
MANY_ROWS = 256  # enough to share among threads, and for a fold over the rows
LEAST_PAIRS = 1 << 15  # elements of a space that is larger than the arrays it comes from
LEAST_STORED = 1 << 18  # elements of an array that is read several times


def is_wide_product(node: Node) -> bool:
    """Whether it is a product of the kind that matmul's tiles are made for."""
    is_narrow = any(type(size) is int and size <= _NARROW for size in node.shape[-2:])
    return node.kind is NodeKind.OPERATION and node.attr.name == "matmul" and not is_narrow


def is_tiny_product(node: Node) -> bool:
    """Whether it multiplies a batch of matrices so small that this is element-wise work."""
    if node.attr.name != "matmul":
        return False
    sides = (*node.shape[-2:], node.attr.depth)
    return not has_sizes(sides) and max(sides) <= _NARROW and math.prod(sides) <= _MOST_TINY_TERMS


def may_seed(node: Node) -> bool:
    """Whether it is a reduction or a product that may be large enough."""
    if node.kind is not NodeKind.OPERATION or node.attr.name not in ("reduce", "matmul"):
        return False
    if any(each.is_constant for each in node.inputs):
        return False
    shapes = [each.shape for each in (node, *node.inputs)]
    least = LEAST_STORED if is_wide_product(node) else LEAST_PAIRS
    return any(has_sizes(shape) or math.prod(shape) >= least for shape in shapes)


def rank_of(shape: Sequence[int]) -> int:
    return sum([size != 1 for size in shape])


def folds_pairs(node: Node) -> bool:
    """Whether it is a seed that reads a table which is computed from smaller arrays alone."""
    if not may_seed(node):
        return False
    pending, has_table = [base_of(node.inputs[0])], False
    rank = rank_of(pending[0].shape)
    for each in pending:
        if each.kind is not NodeKind.ELEMENTWISE or len(pending) > _MOST_TERMS:
            return False
        ranks = {source: rank_of(source.shape) for source in map(base_of, each.inputs)}
        pending += [source for source, n in ranks.items() if n >= rank and source not in pending]
        has_table |= sum([0 < n < rank for n in ranks.values()]) > 1
    return has_table


def has_computed_operand(node: Node) -> bool:
    """Whether it is a product of element-wise work that may be large enough."""
    if node.kind is not NodeKind.OPERATION or node.attr.name != "matmul" or node.is_constant:
        return False
    return any(
        each.kind is NodeKind.ELEMENTWISE
        and not each.is_constant
        and (has_sizes(each.shape) or math.prod(each.shape) >= LEAST_STORED)
        for each in map(base_of, node.inputs)
    )


def is_label_test(node: Node) -> bool:
    """Whether it compares an array of integers with a constant."""
    if node.kind is not NodeKind.ELEMENTWISE or node.attr != "equal" or not node.shape:
        return False
    labels, label = node.inputs
    is_number = label.is_constant and not label.shape and label.dtype == labels.dtype
    return is_number and labels.dtype.kind in "iu"


def may_group(flow: Dataflow) -> bool:
    return sum(map(is_label_test, flow.nodes)) >= LEAST_GROUPS


def may_nest(flow: Dataflow, only_pairs: bool) -> bool:
    """False for most graphs that have no nest, which then import none of the rest.

    Where patterns have made operations of the norms and softmaxes, as in a model, the search for
    other nests than those over pairs would only lengthen the start.
    """
    operations = [node for node in flow.nodes if node.kind is NodeKind.OPERATION]
    blocks = [b for node in operations if isinstance(node.attr, Control) for b in node.attr.blocks]
    if any(may_nest(block, only_pairs) for block in blocks):
        return True
    if only_pairs:
        return any(map(folds_pairs, operations))
    seeds = list(filter(may_seed, operations))
    sources = [base_of(each) for seed in seeds for each in seed.inputs]
    return (
        any(each.kind is NodeKind.ELEMENTWISE for each in sources)
        or len(set(sources)) < len(sources)
        or (bool(seeds) and any(node.attr.name == "reduce" for node in operations))
        or any(map(is_tiny_product, seeds))
        or any(map(has_computed_operand, operations))
    )
