"""Matrix products."""

from __future__ import annotations

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import bucket, least, most
from lanewise.graph.dtypes import FLOAT32, is_float, is_half
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, number_for
from lanewise.ops.creation import positions
from lanewise.ops.determinant import determinant
from lanewise.ops.einsum import einsum
from lanewise.ops.matmul import matmul
from lanewise.ops.take import scatter, take, take_along_axis
from lanewise.ops.tensor import Tensor
from lanewise.ops.widening import narrowed, widened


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


@operator("Det")
def det(x: Value, /) -> Value:
    return determinant(widened(x)).astype(x.dtype)


@operator("GroupedMatMul")
def grouped_matmul(
    x: Value, weights: Value, group_indices: Value, bias: Value = None, /, *, transB: int = 0
) -> Value:
    """Each group's rows are brought together in blocks of one height, which are a batch."""
    if (x.ndim, weights.ndim, group_indices.ndim) != (2, 3, 2) or group_indices.shape[0] != x.shape[
        0
    ]:
        raise ShapeError("expected [M, K], a stack of matrices, and [M, S] indices")
    matrices = weights.swapaxes(1, 2) if transB else weights
    (groups, _, width), count = matrices.shape, group_indices.size
    if count == 0:
        return np.zeros_like(x, shape=(*group_indices.shape, width))
    chosen = take(positions(groups), group_indices.reshape(count))
    height = bucket(most(count // groups, 1))
    blocks = least(count // height + groups, count)
    so_far = np.cumsum(chosen[:, None] == positions(groups), 0)
    own_blocks = (so_far[-1] + (height - 1)) // height
    ends = np.cumsum(own_blocks)
    slots = take(ends - own_blocks, chosen) * height
    slots = slots + take_along_axis(so_far, chosen[:, None], 1)[:, 0] - 1
    tokens: Value = np.broadcast_to(positions(x.shape[0])[:, None], group_indices.shape).reshape(
        count
    )
    unused: Value = np.zeros_like(slots, shape=(blocks * height,))
    sources = scatter(unused, slots, tokens, 0)
    owners = np.sum(positions(blocks)[:, None] >= ends[:-1], 1)
    picked = take(weights, owners)
    rows = widened(take(x, sources.reshape(blocks, height)))
    products = rows @ widened(picked.swapaxes(1, 2) if transB else picked)
    y = take(products.reshape(blocks * height, width), slots)
    y = y if bias is None else y + take(bias, chosen)
    return y.astype(x.dtype).reshape(*group_indices.shape, width)
