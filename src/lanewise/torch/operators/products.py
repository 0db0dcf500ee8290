"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.dtypes import computed_in, is_float
from lanewise.ops.matmul import matmul, numpy_product
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, is_number, number_as, scaled


@operator("mm bmm mv dot vdot")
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
    return _accumulated(x, _product(a, b), beta, alpha)


@operator("addbmm")
def _added_products(x: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    depth = a.shape[0] * a.shape[2]
    rows = np.swapaxes(a, 0, 1).reshape(a.shape[1], depth)
    return _added_product(x, rows, b.reshape(depth, b.shape[2]), beta, alpha)
