"""Quantised arrays, and products of 8-bit integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float, is_half
from lanewise.graph.known import known_array
from lanewise.graph.nodes import NodeKind
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.operators.convolution import convolved, with_bias
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axis_of, before_reshape, traced
from lanewise.ops.axes import along, on_axis
from lanewise.ops.matmul import matmul
from lanewise.ops.products import Factor
from lanewise.ops.tensor import Tensor, elementwise
from lanewise.runtime.memory.views import View

_UINT8 = np.dtype(np.uint8)


def _aligned_with(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim)
    if not block_size:
        return on_axis(parameter, axis, x.ndim)
    return along(np.repeat(parameter, block_size, axis), axis, slice(x.shape[axis]))


def _unless_zero(zero_point: Value) -> Value:
    array = known_array(zero_point.node) if type(zero_point) is Tensor else zero_point
    return None if array is not None and not array.any() else zero_point


def _unshaped(x: Value, *parameters: Value) -> Value:
    """With scalar parameters, a reshape can come afterwards, where it may cancel another."""
    return x if any(getattr(each, "ndim", 0) for each in parameters) else before_reshape(x)


@operator("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # concerns only 8-bit floats
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else getattr(zero_point, "dtype", _UINT8)
    zero = 0 if _unless_zero(zero_point) is None else _aligned_with(zero_point, x, axis, block_size)
    real = dtype_of(precision) if precision else scale.dtype
    real = real if is_float(real) else FLOAT64  # which holds each int32
    step = _aligned_with(scale, x, axis, block_size)
    if not is_half(real):
        source = _unshaped(x, step, zero).astype(real)
        codes: Tensor = elementwise("quantize", source, step.astype(real), zero, dtype=dtype)
        return codes.reshape(x.shape)
    # By way of f32, so that what fusion has left unrounded is rounded too.
    x, step = (each.astype(FLOAT32).astype(real).astype(FLOAT32) for each in (x, step))
    return elementwise("quantize", (x / step).astype(real).astype(FLOAT32), 1, zero, dtype=dtype)


@operator("DequantizeLinear", folds=True)
def dequantize(
    x: Value,
    scale: Value,
    zero_point: Value = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    zero = 0 if _unless_zero(zero_point) is None else _aligned_with(zero_point, x, axis, block_size)
    step = _aligned_with(scale, x, axis, block_size)
    steps = _unshaped(x, step, zero)
    if not isinstance(zero, int):
        exact = FLOAT32 if x.itemsize < 4 else INT64
        steps = steps.astype(exact) - zero.astype(exact)
    y = (steps.astype(FLOAT32, copy=False) * step.astype(FLOAT32)).reshape(x.shape)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Value, /) -> tuple[Value, Value, Value]:
    if x.size == 0:
        return x.astype(_UINT8), np.ones((), x.dtype), np.zeros((), _UINT8)
    low, high = np.minimum(np.min(x), 0), np.maximum(np.max(x), 0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero_point = elementwise("saturating_cast", -low / scale, dtype=_UINT8)
    return elementwise("quantize", x, scale, zero_point, dtype=_UINT8), scale, zero_point


def _column_sums(b: Value) -> Value:
    if b.node.kind is not NodeKind.CONSTANT:
        return np.sum(b, -2, INT32, keepdims=b.ndim > 2)
    weights: View = b.node.attr  # summed now, since packing may drop their plain form

    def make() -> View:
        return View.stored(np.array(weights.array().sum(-2, INT32, keepdims=b.ndim > 2)))

    return traced(weights.derived("column sums", make).array())


def _per_row(parameter: Value) -> Value:
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


@operator("MatMulInteger")
def integer_matmul(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None, /) -> Value:
    if b.ndim == 1:
        return integer_matmul(a, b[:, None], a_zero, b_zero)[..., 0]
    if a.ndim == 1:
        return integer_matmul(a[None], b, a_zero, b_zero)[..., 0, :]
    a_zero, b_zero = _unless_zero(a_zero), _unless_zero(b_zero)
    y = matmul(a, b)
    if a_zero is not None:
        a_zero = _per_row(a_zero).astype(INT32)
        y = y - a_zero * _column_sums(b)
    if b_zero is not None:
        row_sums = np.sum(a, -1, INT32, keepdims=True)
        if a_zero is not None:
            row_sums = row_sums - a_zero * np.int32(a.shape[-1])
        y = y - (b_zero.reshape(()) if b_zero.size == 1 else b_zero).astype(INT32) * row_sums
    return y


def requantized(sums: Value, factor: Value, zero_point: Value) -> Tensor:
    steps = np.rint(sums.astype(FLOAT32) * factor) + zero_point.astype(FLOAT32)
    return elementwise("saturating_cast", steps, dtype=zero_point.dtype)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
    /,
) -> Tensor:
    factor = _per_row(a_scale).astype(FLOAT32) * b_scale / _per_row(y_scale)
    return requantized(integer_matmul(a, b, a_zero, b_zero), factor, _per_row(y_zero))


def _factor(name: str, values: Tensor, zero_point: Value) -> Factor:
    zero_point = _unless_zero(zero_point)
    zero = None if zero_point is None else on_axis(zero_point, 0, values.ndim)
    return Factor(name, values, None, zero)


@operator("ConvInteger")
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Value = None,
    w_zero: Value = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    image, weights = _factor("x", x, x_zero), _factor("w", w, w_zero)
    return convolved(image, weights, auto_pad, dilations, group, pads, strides)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Value,
    x_zero: Value,
    w: Tensor,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    image, weights = _factor("x", x, x_zero), _factor("w", w, w_zero)
    sums = convolved(image, weights, auto_pad, dilations, group, pads, strides)
    factor = on_axis(x_scale * w_scale / y_scale, 1, x.ndim)
    return requantized(with_bias(sums, bias), factor, y_zero)
