"""Which nodes of a body may have lengths that differ by round."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.graph.dtypes import FLOAT32, FLOAT64
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import Matmul, Reduce, UpdateSlice
from lanewise.graph.rounds import is_ragged
from lanewise.runtime.memory.views import Shape


def check_lengths(kind: NodeKind, attr: Any, inputs: Sequence[Node], shape: Shape) -> bool:
    """Whether a node that has such lengths, or reads them, can be run.

    Memory is laid out for the greatest lengths, so no axis may be merged with another, and none
    may be broadcast in only some rounds.
    """
    if kind is NodeKind.RESHAPE:
        return [n for n in shape if n != 1] == [n for n in inputs[0].shape if n != 1]
    if kind is NodeKind.CONCATENATE:
        return not is_ragged([node.shape[attr] for node in inputs])
    if type(attr) is Reduce:
        shape = attr.full_shape
    elif kind not in (NodeKind.ELEMENTWISE, NodeKind.BROADCAST):
        return kind in (NodeKind.SLICE, NodeKind.TRANSPOSE) or type(attr) is UpdateSlice
    axes = [pair for node in inputs for pair in zip(node.shape[::-1], shape[::-1], strict=False)]
    return all(size in (1, full) for size, full in axes)


def is_vector_product(product: Matmul, inputs: Sequence[Node]) -> bool:
    is_float = product.dtype in (FLOAT32, FLOAT64) and inputs[0].dtype == inputs[1].dtype
    return is_float and inputs[0].dtype == product.dtype and 1 in product.shape[-2:]


def product_as_sum(product: Matmul, left: Node, right: Node, add: Callable[..., Node]) -> Node:
    """The kernels of products are planned for fixed lengths. One of these two is a vector."""
    rank, dtype = len(product.shape), product.dtype
    swap, is_column = (*range(rank - 2), rank - 1, rank - 2), product.shape[-1] == 1
    matrix, vector = (left, right) if is_column else (right, left)
    turned = tuple([vector.shape[axis] for axis in swap])
    vector = add(NodeKind.TRANSPOSE, [vector], turned, dtype, swap)
    terms = add(NodeKind.ELEMENTWISE, [matrix, vector], matrix.shape, dtype, "multiply")
    axes = (rank - 1 if is_column else rank - 2,)
    total = Reduce(product.shape, dtype, "sum", matrix.shape, axes, Formula.identity(dtype))
    return add(NodeKind.OPERATION, [terms], product.shape, dtype, total)
