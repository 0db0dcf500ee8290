"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import computed_in, is_float
from lanewise.graph.nodes import NodeKind
from lanewise.ops.matmul import matmul, numpy_product
from lanewise.ops.tensor import Tensor
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, is_number, number_as, scaled


def _unmerged(x: Value) -> Value:
    """A stack of matrices as it was before its batch axes became one, or else as it is."""
    node = x.node
    if node.kind is NodeKind.TRANSPOSE and node.attr == (0, 2, 1):
        return _unmerged(x.mT).mT
    source = node.inputs[0] if node.kind is NodeKind.RESHAPE else node
    is_stack = len(source.shape) > 3 and surely_equal(source.shape[-2:], node.shape[-2:])
    return Tensor(source) if is_stack else x


@operator("bmm")
def _batched_product(a: Value, b: Value) -> Value:
    """PyTorch merges the batch axes of a product, which would copy heads that are transposed."""
    if not a.size or not b.size:
        return _product(a, b)
    stacks = _unmerged(a), _unmerged(b)
    batch = max((x.shape[:-2] for x in stacks), key=len)
    y = _product(*(x.reshape(*batch, *x.shape[-2:]) for x in stacks))
    return y.reshape(a.shape[0], *y.shape[-2:])


@operator("mm mv dot vdot")
def _product(a: Value, b: Value) -> Value:
    return matmul(a, b, dtype=computed_in(a.dtype)) if is_float(a.dtype) else numpy_product(a, b)


operator("_int_mm")(lambda a, b: matmul(a, b))


def _accumulated(x: Value, product: Value, beta: Any, alpha: Any) -> Value:
    """With a `beta` of 0, not even the NaNs of `x` count."""
    product = scaled(product, number_as(alpha, product.dtype))
    if is_number(beta, 0):
        return product
    return product + scaled(widened(x), number_as(beta, product.dtype))


@operator("addmm addmv baddbmm")
def _added_product(x: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    return _accumulated(x, (_batched_product if a.ndim == 3 else _product)(a, b), beta, alpha)


@operator("addbmm")
def _added_products(x: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    depth = a.shape[0] * a.shape[2]
    rows = np.swapaxes(a, 0, 1).reshape(a.shape[1], depth)
    return _added_product(x, rows, b.reshape(depth, b.shape[2]), beta, alpha)
