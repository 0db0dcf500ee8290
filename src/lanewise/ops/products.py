"""What matmul and convolution share: operand types, quantization, bias, `post`, the result's type.

Everything around the raw product is written as element-wise nodes, which fusion then moves into
the kernel's epilogue.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, checked_dtype, is_float, is_inexact
from lanewise.graph.nodes import DType, NodeKind
from lanewise.graph.shaping import broadcast, broadcasts_to
from lanewise.ops.calls import called
from lanewise.ops.narrowing import without_implied_f64
from lanewise.ops.promotion import common_type
from lanewise.ops.quantized import Quantized
from lanewise.ops.quantized_operands import BlockQuantized, PackedWeights
from lanewise.ops.tensor import Tensor, as_tensor, elementwise
from lanewise.runtime.memory.views import Shape
from lanewise.targets.options import options

_STATE_THEIR_TYPE = ("astype", "quantize", "saturating_cast")


def is_multiplied_as_is(x: Tensor) -> bool:
    return is_inexact(x.dtype) or (x.itemsize == 1 and x.dtype != BOOL)


@dataclass(frozen=True)
class Factor:
    """One operand. A quantized one's parameters have the rank of its values."""

    name: str
    values: Tensor
    scale: Tensor | None = None
    zero_point: Tensor | None = None

    @staticmethod
    def of(operand: Any, name: str) -> Factor:
        if isinstance(operand, BlockQuantized | PackedWeights):
            from lanewise.ops.block_products import dequantized  # few programs need it

            return Factor(name, dequantized(operand))
        if not isinstance(operand, Quantized):
            values = as_tensor(operand, name)
            if not is_multiplied_as_is(values):
                raise DTypeError(
                    f"{name} is {values.dtype}; expected a float type, int8 or uint8: "
                    "convert it with astype"
                )
            return Factor(name, values)
        values = as_tensor(operand.values, name)

        def parameter(value: Any, what: str) -> Tensor:
            tensor = as_tensor(value, f"{name}'s {what}")
            return tensor.reshape((1,) * (values.ndim - tensor.ndim) + tensor.shape)

        zero_point = None if operand.is_symmetric else parameter(operand.zero_point, "zero_point")
        return Factor(name, values, parameter(operand.scale, "scale"), zero_point)

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Factor:
        """With the values and the parameters transposed or given new axes alike."""
        scale, zero_point = (p if p is None else change(p) for p in (self.scale, self.zero_point))
        return Factor(self.name, change(self.values), scale, zero_point)

    def check_summed_axes(self, axes: Collection[int]) -> None:
        for what, parameter in (("scale", self.scale), ("zero_point", self.zero_point)):
            if parameter is not None and any(parameter.shape[axis] != 1 for axis in axes):
                raise ShapeError(
                    f"{self.name}'s {what} has shape {parameter.shape} against values of shape "
                    f"{self.shape}, so it varies along a summed axis; expected one value for the "
                    "whole tensor, for each row or image, or for each output channel"
                )


class Contraction(ABC):
    """A bilinear operation. Each method's result broadcasts against that of `multiply`."""

    @abstractmethod
    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """The raw product, in `accumulator_dtype(a, b)`."""

    @abstractmethod
    def left_totals(self, a: Tensor) -> Tensor:
        """The product of `a` with a right operand of ones."""

    @abstractmethod
    def right_totals(self, b: Tensor) -> Tensor:
        """The product of a left operand of ones with `b`."""

    @abstractmethod
    def terms(self) -> Tensor:
        """The product of ones with ones, as int32: how many terms each sum has."""

    def from_left(self, parameter: Tensor) -> Tensor:
        """A scale or zero point of the left operand, with its axes where the result has them."""
        return parameter

    def from_right(self, parameter: Tensor) -> Tensor:
        return parameter


def ones(shape: Shape, beside: Tensor) -> Tensor:
    """Constant ones, of the type that multiplies with `beside` fastest."""
    dtype = np.int8 if beside.dtype == np.uint8 else np.uint8
    return as_tensor(np.ones(shape, dtype), "ones")


def accumulator_dtype(a: Tensor, b: Tensor) -> DType:
    if "c" in (a.dtype.kind, b.dtype.kind):
        return common_type(a.dtype, b.dtype)
    if not is_float(a.dtype) and not is_float(b.dtype):
        return INT32
    return FLOAT64 if FLOAT64 in (a.dtype, b.dtype) else FLOAT32


def _promoted(value: Tensor, dtype: DType) -> Tensor:
    return elementwise("promote", value, dtype=dtype)


def dequantized_product(contraction: Contraction, a: Factor, b: Factor) -> Tensor:
    """The product of what the factors stand for. Integer zero points come off exactly."""
    # A zero point may cancel most of the raw product, and would leave all of its rounding error.
    is_symmetric = a.zero_point is None and b.zero_point is None
    with nullcontext() if is_symmetric else options(precision="highest"):
        result = contraction.multiply(a.values, b.values)
    exact = result.dtype
    a_zero = b_zero = None
    if a.zero_point is not None:
        a_zero = _promoted(contraction.from_left(a.zero_point), exact)
        result = result - a_zero * _promoted(contraction.right_totals(b.values), exact)
    if b.zero_point is not None:
        b_zero = _promoted(contraction.from_right(b.zero_point), exact)
        totals = _promoted(contraction.left_totals(a.values), exact)
        if a_zero is not None:
            totals = totals - a_zero * contraction.terms()
        result = result - b_zero * totals
    real = FLOAT32 if exact == INT32 else exact
    for scale, place in ((a.scale, contraction.from_left), (b.scale, contraction.from_right)):
        if scale is not None:
            result = _promoted(result, real) * _promoted(place(scale), real)
    return result


def natural_dtype(a: Factor, b: Factor) -> DType:
    """The result's type, where neither a bias nor `post` changes it."""
    types = [FLOAT32 if f.scale is not None else f.values.dtype for f in (a, b)]
    floats = {dtype for dtype in types if is_inexact(dtype)}
    if len(floats) == 1:
        return floats.pop()
    return accumulator_dtype(a.values, b.values) if floats else INT32


def _check_broadcasts(operand: Tensor, name: str, shape: Shape) -> None:
    if not broadcasts_to(operand.shape, shape):
        raise ShapeError(
            f"{name} has shape {operand.shape}; "
            f"expected one that broadcasts to the result's {shape}"
        )


def _with_bias(product: Tensor, value: Any) -> Tensor:
    bias = as_tensor(value, "bias")
    _check_broadcasts(bias, "bias", product.shape)
    dtype = FLOAT32 if product.dtype == INT32 and is_float(bias.dtype) else product.dtype
    return elementwise("add", _promoted(product, dtype), _promoted(bias, dtype))


def _with_post(product: Tensor, post: Any, post_args: Any) -> tuple[Tensor, bool]:
    """What `post` makes of the product, and whether its last step chose the result's type."""
    if not callable(post):
        raise DTypeError(f"post is of type {type(post).__name__}; expected a function or None")
    for position, argument in enumerate(post_args):
        if isinstance(argument, Tensor):
            _check_broadcasts(argument, f"post_args[{position}]", product.shape)
    returned = called(post, (product.copy(), *post_args), {}, "post")
    if not isinstance(returned, Tensor | int | float | np.ndarray | np.generic):
        raise DTypeError(f"post returned a {type(returned).__name__}; expected one array")
    result = as_tensor(returned, "post's result")
    _check_broadcasts(result, "the array that post returned", product.shape)
    node = result.node
    states_type = result.dtype == BOOL or getattr(result, "type_is_stated", False)
    if node.kind is NodeKind.ELEMENTWISE and node.attr in _STATE_THEIR_TYPE:
        states_type = True
    if product.dtype == INT32 and not (states_type and result.dtype == FLOAT64):
        result = Tensor(without_implied_f64(product.node, node))
    return Tensor(broadcast(result.node, product.shape)), states_type


def converted(result: Tensor, dtype: DType) -> Tensor:
    """Floats become integers half to even, saturated, and NaN as 0."""
    if result.dtype == dtype:
        return result
    saturates = dtype.kind in "iu" and result.dtype != BOOL
    return elementwise("saturating_cast" if saturates else "astype", result, dtype=dtype)


def finished(
    product: Tensor,
    natural: DType,
    *,
    bias: Any = None,
    post: Any = None,
    post_args: Any = (),
    dtype: Any = None,
) -> Tensor:
    """`post(product + bias, *post_args)`, in the type that the rules give or `dtype` asks for."""
    if not isinstance(post_args, tuple | list):
        raise DTypeError("post_args is not a tuple; expected one, such as post_args=(array,)")
    if post is None and post_args:
        raise ArgumentError("post_args is given without post; expected a function that takes them")
    result, states_type = product if bias is None else _with_bias(product, bias), False
    if post is not None:
        result, states_type = _with_post(result, post, post_args)
    if dtype is not None:
        return converted(result, checked_dtype(dtype, "dtype"))
    if states_type:
        return result
    return converted(result, FLOAT32 if natural == INT32 and is_float(result.dtype) else natural)
