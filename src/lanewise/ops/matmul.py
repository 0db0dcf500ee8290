"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.frozen import dataclass
from lanewise.graph import shaping
from lanewise.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, is_inexact
from lanewise.graph.nodes import DType, Node, NodeKind, active_graph
from lanewise.graph.records import IntegerMatmul, Matmul
from lanewise.ops.arguments import as_array
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.products import (
    Contraction,
    Factor,
    accumulator_dtype,
    dequantized_product,
    finished,
    is_multiplied_as_is,
    natural_dtype,
    ones,
)
from lanewise.ops.promotion import common_type
from lanewise.ops.public import operation
from lanewise.ops.quantized_operands import PackedWeights, QuantizedOperand
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.short_products import short_product
from lanewise.ops.tensor import Tensor, as_tensor, elementwise
from lanewise.runtime.memory.views import Shape
from lanewise.targets.options import current_options

__all__ = ["matmul"]


@dataclass(frozen=True)
class _MatrixProduct(Contraction):
    depth: int

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        if (dtype := accumulator_dtype(a, b)).kind == "c":
            a, b = a.astype(dtype), b.astype(dtype)
        if (product := short_product(a, b, dtype)) is not None:
            return product  # type: ignore[no-any-return]
        batch = _batch(a.shape, b.shape)
        shape = (*batch, a.shape[-2], b.shape[-1])
        inputs = (Tensor(shaping.broadcast(x.node, batch + x.shape[-2:])) for x in (a, b))
        return apply(Matmul(shape, dtype, self.depth, current_options().precision), *inputs)

    def left_totals(self, a: Tensor) -> Tensor:
        return self.multiply(a, ones((self.depth, 1), beside=a))

    def right_totals(self, b: Tensor) -> Tensor:
        return self.multiply(ones((1, self.depth), beside=b), b)

    def terms(self) -> Tensor:
        return as_tensor(np.array(self.depth).astype(np.int32), "the depth")


def _batch(a: Shape, b: Shape) -> Shape:
    if a[:-2] == b[:-2] or len(b) <= 2:
        return a[:-2]
    try:
        return shaping.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ShapeError(
            f"a has shape {a} and b has shape {b}; expected batch axes that broadcast, "
            f"and {a[:-2]} and {b[:-2]} do not"
        ) from None


def _check_shapes(a: Factor, b: Factor) -> None:
    for factor in (a, b):
        if not factor.shape:
            raise ShapeError(f"{factor.name} has no axis; expected a vector or a matrix")
    summed = max(len(b.shape) - 2, 0)
    if a.shape[-1] != b.shape[summed]:
        raise ShapeError(
            f"a has shape {a.shape} and b has shape {b.shape}; expected the last axis of a, "
            f"of size {a.shape[-1]}, to match axis {summed} of b, of size {b.shape[summed]}"
        )
    a.check_summed_axes([-1])
    b.check_summed_axes([summed])


def _for_tiles(x: Tensor, dtype: DType) -> Tensor:
    """An operand of a product of type `dtype`, in a type that the kernels for floats take."""
    if x.dtype == BOOL:
        return elementwise("promote", x, dtype="u1")
    return x if is_inexact(x.dtype) or x.itemsize == 1 else x.astype(dtype)


def _wrapping_product(a: Tensor, b: Tensor, dtype: DType) -> Any:
    """Of matrices. The low bits of a sum of products depend neither on others nor on signs."""
    if (product := short_product(a, b, dtype)) is not None:
        return product
    batch = _batch(a.shape, b.shape)
    a, b = (x.view(dtype) if x.itemsize == dtype.itemsize else x.astype(dtype) for x in (a, b))
    inputs = (Tensor(shaping.broadcast(x.node, batch + x.shape[-2:])) for x in (a, b))
    return apply(IntegerMatmul((*batch, a.shape[-2], b.shape[-1]), dtype, a.shape[-1]), *inputs)


@decomposition(IntegerMatmul)
def _by_reduction(node: IntegerMatmul, a: Tensor, b: Tensor) -> Any:
    return (a[..., None] * b[..., None, :, :]).sum(-2, dtype=node.dtype)


def numpy_product(a: Tensor, b: Tensor) -> Any:
    """`a @ b` in the type that NumPy gives, in which integers wrap."""
    _check_shapes(Factor("a", a), Factor("b", b))
    dtype = common_type(a.dtype, b.dtype)
    if is_inexact(dtype):
        return matmul(_for_tiles(a, dtype), _for_tiles(b, dtype))
    if a.itemsize == b.itemsize == 1 and (dtype != BOOL or a.shape[-1] < 1 << 32):
        return matmul(_for_tiles(a, dtype), _for_tiles(b, dtype)).astype(dtype)
    summed = INT64 if dtype.itemsize == 8 or dtype == BOOL else INT32
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    product = _wrapping_product(a if rows else a[None], b if columns else b[:, None], summed)
    return product.reshape(product.shape[:-2] + rows + columns).astype(dtype)


def _needs_numpys_types(a: Any, b: Any) -> bool:
    if isinstance(a, QuantizedOperand) or isinstance(b, QuantizedOperand):
        return False
    return not (is_multiplied_as_is(a) and is_multiplied_as_is(b))


def _packed_product(a: Any, b: Any) -> Tensor | None:
    """`a @ b` by the kernel for packed weights, if that takes it."""
    if type(a) is PackedWeights and type(b) is Tensor and b.ndim:
        product = _packed_product(b.mT if b.ndim > 1 else b, a.T)
        return product if product is None or b.ndim == 1 else product.mT
    if type(b) is not PackedWeights or b.layout.is_transposed or a.shape[-1:] != b.shape[:1]:
        return None
    from lanewise.ops.block_products import dequantized, packed_product  # few programs need it

    a = dequantized(a) if isinstance(a, QuantizedOperand) else Factor.of(a, "a").values
    if a.dtype == FLOAT64 or a.dtype.kind == "c":
        return None
    return packed_product(a, b, rounds_left=current_options().precision == "low")


@numpy_name("matmul")
def _numpy_matmul(a: Any, b: Any, **options: Any) -> Any:
    """Unlike the operation, NumPy's takes lists."""
    a, b = (
        as_array(x, "matmul") if type(x) in (list, tuple) and active_graph() else x for x in (a, b)
    )
    return matmul(a, b, **options)


@operation
def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    post: Callable[..., Any] | None = None,
    post_args: Sequence[Any] = (),
    dtype: Any = None,
) -> Any:
    """`post(a @ b + bias, *post_args)`, with the ranks and broadcasting of `np.matmul`.

    `post` is an element-wise function, which runs on each tile while it is in cache. Weights that
    do not change are faster as a `constant`. Floats accumulate in f32 or f64, and 8-bit integers
    exactly in int32. `dtype` or `out` sets the result's type. Wider integers and bool have
    NumPy's result types, and take no `bias` or `post`.

    `bias` and the arrays in `post_args` broadcast against the result.

    >>> w = lw.constant(np.array([[1.0, -1.0], [2.0, -2.0]]))
    >>> lw.matmul(np.ones((1, 2)), w, bias=np.array([0.5, 0.5]), post=lw.relu)
    array([[3.5, 0. ]])
    """
    a = a if isinstance(a, QuantizedOperand) else as_tensor(a, "a")
    b = b if isinstance(b, QuantizedOperand) else as_tensor(b, "b")
    if (product := _packed_product(a, b)) is not None:
        return finished(product, FLOAT32, bias=bias, post=post, post_args=post_args, dtype=dtype)
    if bias is None and post is None and _needs_numpys_types(a, b):
        product = numpy_product(a, b)
        return finished(product, product.dtype, post_args=post_args, dtype=dtype)
    left, right = Factor.of(a, "a"), Factor.of(b, "b")
    _check_shapes(left, right)
    rows, columns = left.shape[-2:-1], right.shape[1:][-1:]
    if not rows:
        left = left.mapped(lambda vector: vector.reshape(1, vector.size))
    if not columns:
        right = right.mapped(lambda vector: vector.reshape(vector.size, 1))
    product = dequantized_product(_MatrixProduct(left.shape[-1]), left, right)
    if not rows or not columns:
        product = product.reshape(product.shape[:-2] + rows + columns)
    natural = natural_dtype(left, right)
    return finished(product, natural, bias=bias, post=post, post_args=post_args, dtype=dtype)


@gradient(Matmul)
def _gradient(node: Matmul, g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    return _summed_product(g.mT, b.mT, a.node), _summed_product(a, g, b.node)


def _summed_product(left: Any, right: Any, operand: Node) -> Any:
    """`left.mT @ right` as the gradient of `operand`, laid out as that is. Batch axes along which
    it is broadcast join the sum, so that no matrix is stored for each of their entries."""
    source = operand.inputs[0] if operand.kind is NodeKind.BROADCAST else operand
    batch = operand.shape[:-2]
    own = ((1,) * len(operand.shape) + source.shape)[-len(operand.shape) : -2]
    shared = [axis for axis, size in enumerate(batch) if own[axis] != size]
    if shared:
        order = sorted(range(left.ndim), key=lambda axis: axis in shared or axis >= len(batch))
        depth = math.prod(batch[axis] for axis in shared) * left.shape[-2]
        left, right = (x.transpose(order).reshape(*own, depth, x.shape[-1]) for x in (left, right))
    is_transposed = source.kind is NodeKind.TRANSPOSE and source.attr[-1] < source.attr[-2]
    return (right.mT @ left).mT if is_transposed else left.mT @ right
