"""Matrix products."""

from __future__ import annotations

import numpy as np

from lanewise.graph.dtypes import FLOAT32, is_float, is_half
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, narrowed, number_for, widened
from lanewise.ops.einsum import einsum
from lanewise.ops.matmul import matmul
from lanewise.ops.tensor import Tensor


@operator("MatMul")
def product(a: Value, b: Value, /) -> Value:
    if is_half(a.dtype) and a.dtype == b.dtype:
        return narrowed(matmul(a, b, dtype=FLOAT32), a.dtype)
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
    left, right = a.mT if transA and a.ndim > 1 else a, b.mT if transB and b.ndim > 1 else b
    y = matmul(left, right, dtype=FLOAT32) if is_half(a.dtype) else product(left, right)
    y = y if alpha == 1 else number_for(a, alpha) * y
    if c is not None and beta != 0:
        y = y + np.broadcast_to(c if beta == 1 else number_for(c, beta) * widened(c), y.shape)
    return narrowed(y, a.dtype)


@operator("Einsum")
def einsum_(first: Tensor, /, *others: Tensor, equation: str) -> Value:
    operands = [first, *others]
    if _has_steps(equation, len(operands)):
        return einsum(equation, *map(widened, operands), sums_ellipsis=True).astype(first.dtype)
    return einsum(equation, *operands, sums_ellipsis=True)


def _has_steps(equation: str, count: int) -> bool:
    """Whether a product reads a sum: that of another product, or of an operand by itself."""
    sources, arrow, goal = equation.replace(" ", "").partition("->")
    left, _, right = sources.partition(",")
    alone = set(left) ^ set(right)
    kept = set(goal) if arrow else {c for c in alone if c == "." or sources.count(c) == 1}
    return count > 2 or (count == 2 and not alone <= kept)
