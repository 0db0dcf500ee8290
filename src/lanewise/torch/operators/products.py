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
from lanewise.torch.operators.values import Value, has_empty, is_number, number_as, scaled


def _with_batch_axes(x: Value) -> Value:
    """PyTorch merges a product's batch axes. Strides often cannot, so we take them apart again."""
    node = x.node
    if node.kind is NodeKind.TRANSPOSE and node.attr == (0, 2, 1):
        return _with_batch_axes(Tensor(node.inputs[0])).mT
    whole = node.inputs[0] if node.kind is NodeKind.RESHAPE else node
    is_merged = len(whole.shape) > 3 and surely_equal(whole.shape[-2:], node.shape[-2:])
    return Tensor(whole) if is_merged else x


@operator("mm bmm mv dot vdot")
def _product(a: Value, b: Value) -> Value:
    if a.ndim == 3 and not has_empty(a, b):
        left, right = _with_batch_axes(a), _with_batch_axes(b)
        batch = (left if left.ndim > 3 else right).shape[:-2]
        left, right = (x.reshape(*batch, *x.shape[-2:]) for x in (left, right))
        return _multiplied(left, right).reshape(*a.shape[:2], b.shape[2])
    return _multiplied(a, b)


def _multiplied(a: Value, b: Value) -> Value:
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
    return _accumulated(x, _product(a, b), beta, alpha)


@operator("addbmm")
def _added_products(x: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    depth = a.shape[0] * a.shape[2]
    rows = np.swapaxes(a, 0, 1).reshape(a.shape[1], depth)
    return _added_product(x, rows, b.reshape(depth, b.shape[2]), beta, alpha)
