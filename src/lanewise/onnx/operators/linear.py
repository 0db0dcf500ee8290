"""Matrix products."""

from __future__ import annotations

import numpy as np

from lanewise.graph.dtypes import is_float
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value
from lanewise.ops.einsum import einsum
from lanewise.ops.matmul import matmul
from lanewise.ops.tensor import Tensor


@operator("MatMul")
def product(a: Value, b: Value, /) -> Value:
    if is_float(a.dtype):
        return matmul(a, b)
    # Unlike matmul, einsum takes integers of any width, and keeps their type.
    return einsum(f"{'j' if a.ndim == 1 else '...ij'},{'j' if b.ndim == 1 else '...jk'}", a, b)


@operator("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Value = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = product(a.mT if transA and a.ndim > 1 else a, b.mT if transB and b.ndim > 1 else b)
    y = y if alpha == 1 else alpha * y
    if c is not None and beta != 0:
        y = y + np.broadcast_to(c if beta == 1 else beta * c, y.shape)
    return y.astype(a.dtype)


@operator("Einsum")
def einsum_(first: Tensor, /, *others: Tensor, equation: str) -> Value:
    return einsum(equation, first, *others, sums_ellipsis=True)
