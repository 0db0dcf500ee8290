"""8-bit operands that stand for floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, ShapeError
from lanewise.graph.dtypes import check_zero_point, checked_dtype, is_float
from lanewise.graph.nodes import DType
from lanewise.graph.shaping import broadcasts_to
from lanewise.ops.constant import Constant, is_product, product_of
from lanewise.ops.numpy_names import numpy_function
from lanewise.ops.operands import listed
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.arrays import as_ndarray
from lanewise.runtime.memory.loans import loan_of
from lanewise.runtime.memory.tensors import is_tensor
from lanewise.runtime.memory.views import Shape

__all__ = ["quantized"]


class Quantized:
    """What `lanewise.quantized` returns. It refers to its arrays, and does not copy them."""

    __slots__ = ("scale", "values", "zero_point")
    traced_parts = ("values", "scale", "zero_point")

    def __init__(self, values: Any, scale: Any, zero_point: Any) -> None:
        self.values, self.scale, self.zero_point = values, scale, zero_point

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """Of the values."""
        return checked_dtype(self.values.dtype, "values")

    @property
    def is_symmetric(self) -> bool:
        """Whether the zero point is 0 for good, so that no kernel need take it off."""
        return type(self.zero_point) is int

    @property
    def T(self) -> Quantized:
        parts = self.values, self.scale, self.zero_point
        return Quantized(*(_transposed(part, self.ndim) for part in parts))

    def __matmul__(self, other: Any) -> Any:
        return numpy_function("matmul")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return numpy_function("matmul")(other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if is_product(ufunc, method, kwargs):
            return product_of(inputs, kwargs)
        raise DTypeError(
            f"np.{ufunc.__name__} got a quantized operand; expected an array, "
            "since only matmul and conv take one"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return quantized, (self.values, self.scale, self.zero_point)

    def __repr__(self) -> str:
        zero_point = "0" if self.is_symmetric else "..."
        return f"quantized(shape={self.shape}, dtype={self.dtype}, zero_point={zero_point})"


def _transposed(part: Any, rank: int) -> Any:
    missing = rank - len(getattr(part, "shape", ()))
    if missing == rank:
        return part
    if isinstance(part, Constant):
        view = part.view.broadcast_to((1,) * missing + part.shape)
        return Constant(view, part.lifetime).T
    if is_tensor(part):  # its own `T` is deprecated beyond two axes
        return part[(None,) * missing].permute(*range(rank)[::-1])
    return part[(None,) * missing].T


def _part(value: Any, name: str) -> Any:
    if isinstance(value, Constant | Tensor | float):
        return value
    return listed(value, name) if isinstance(value, list | tuple | int) else as_ndarray(value, name)


def _kept(part: Any) -> Any:
    """A tensor itself in place of its view, which does not follow its memory when that moves."""
    loan = loan_of(part)
    return part if loan is None or loan.is_copy else loan.owner


def _check_shape(part: Any, name: str, shape: Shape) -> None:
    own = tuple(getattr(part, "shape", ()))
    if not broadcasts_to(own, shape):
        raise ShapeError(
            f"{name} has shape {own}; expected one that broadcasts against the values' {shape}"
        )


def _checked_zero_point(zero_point: Any, dtype: DType) -> Any:
    part = _part(zero_point, "zero_point")
    is_huge = isinstance(zero_point, int) and part.dtype == object
    if not is_huge and (isinstance(part, float) or part.dtype.kind not in "iu"):
        what = repr(part) if isinstance(part, float) else f"of type {part.dtype}"
        raise DTypeError(f"zero_point is {what}; expected an integer or an array of them")
    if isinstance(part, Tensor):
        return part
    numbers = np.asarray(part)
    if numbers.dtype != dtype and numbers.size:
        for extreme in (int(numbers.min()), int(numbers.max())):
            check_zero_point(extreme, dtype)
    if isinstance(zero_point, int | np.integer):
        # As an array it is a run-time argument, so another zero point compiles nothing.
        return np.array(zero_point, dtype) if zero_point else 0
    return part


def quantized(values: Any, scale: Any, zero_point: Any = 0) -> Quantized:
    """An operand of `matmul` or `conv` that stands for `(values - zero_point) * scale`.

    `values` is int8 or uint8, and may be a `constant`. `scale` and `zero_point` broadcast against
    it, and must not vary along an axis that the operation sums over.
    """
    stored = values if isinstance(values, Constant | Tensor) else as_ndarray(values, "values")
    if stored.dtype.kind not in "iu" or stored.dtype.itemsize != 1:
        raise DTypeError(f"values is {stored.dtype}; expected int8 or uint8")
    scale = _part(float(scale) if isinstance(scale, int) else scale, "scale")
    if not isinstance(scale, float) and not is_float(checked_dtype(scale.dtype, "scale")):
        raise DTypeError(f"scale is {scale.dtype}; expected a float or an array of them")
    zero_point = _checked_zero_point(zero_point, stored.dtype)
    _check_shape(scale, "scale", stored.shape)
    _check_shape(zero_point, "zero_point", stored.shape)
    # A PyTorch tensor stays one, since the result is of the first array's kind.
    return Quantized(
        values if hasattr(values, "dtype") else stored, *map(_kept, (scale, zero_point))
    )
