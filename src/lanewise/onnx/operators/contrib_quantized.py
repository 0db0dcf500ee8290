"""The operators on 8-bit integers that ONNX Runtime's quantiser and optimiser write.

Scales are combined in ONNX Runtime's order, since a last bit can move a result by a whole step.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import FLOAT32, INT32
from lanewise.graph.geometry import window_axes
from lanewise.graph.known import known_number
from lanewise.onnx.operators.contrib_fused import embedded, mask_lengths, plus
from lanewise.onnx.operators.convolution import margins
from lanewise.onnx.operators.elementwise import leaky_relu
from lanewise.onnx.operators.pooling import average_pool, max_pool
from lanewise.onnx.operators.quantization import (
    integer_matmul,
    quantize_dynamically,
    quantized_conv,
    requantized,
)
from lanewise.onnx.operators.recurrent import RecurrentLayer, lstm_cells, summed_biases
from lanewise.onnx.operators.table import OPERATORS, operator
from lanewise.onnx.values import Value, traced
from lanewise.ops.counts import count_operand
from lanewise.ops.normalize import layer_norm
from lanewise.ops.tensor import elementwise

OPERATORS["com.microsoft.QuantizeLinear"] = OPERATORS["QuantizeLinear"]
OPERATORS["com.microsoft.DequantizeLinear"] = OPERATORS["DequantizeLinear"]


def _number(parameter: Value) -> Value:
    """A scale or zero point of a whole array, as an f32."""
    return traced(np.float32(0)) if parameter is None else parameter.reshape(()).astype(FLOAT32)


def _steps(x: Value, zero_point: Value) -> Value:
    return x.astype(FLOAT32) - _number(zero_point)


def _real(x: Value, scale: Value, zero_point: Value) -> Value:
    return _steps(x, zero_point) * _number(scale)


def _quantized(y: Value, scale: Value, zero_point: Value, dtype: Any) -> Value:
    return elementwise("quantize", y, _number(scale), _number(zero_point), dtype=dtype)


def _channels_first(x: Value, channels_last: int) -> Value:
    return np.moveaxis(x, -1, 1) if channels_last else x


def _channels_back(y: Value, channels_last: int) -> Value:
    return np.moveaxis(y, 1, -1) if channels_last else y


@operator("com.microsoft.MatMulIntegerToFloat")
def integer_matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value = None,
    b_zero: Value = None,
    bias: Value = None,
    /,
) -> Value:
    a_factor, b_factor = (_number(s) if s.size == 1 else s for s in (a_scale, b_scale))
    y = integer_matmul(a, b, a_zero, b_zero).astype(FLOAT32) * (a_factor * b_factor)
    return plus(y, bias).astype(b_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamically_quantized_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value = None, bias: Value = None, /
) -> Value:
    steps, scale, zero_point = quantize_dynamically(a)
    return integer_matmul_to_float(steps, b, traced(scale), b_scale, zero_point, b_zero, bias)


@operator("com.microsoft.DynamicQuantizeLSTM")
def dynamically_quantized_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value = None,
    sequence_lens: Value = None,
    initial_h: Value = None,
    initial_c: Value = None,
    p: Value = None,
    w_scale: Value = None,
    w_zero: Value = None,
    r_scale: Value = None,
    r_zero: Value = None,
    /,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> tuple[Value, ...]:
    """Its weights are LSTM's, transposed. The input has one scale, and each state its own."""
    layer = RecurrentLayer(activation_alpha, activation_beta, activations, clip, direction)
    hidden, count = hidden_size or r.shape[1], layer.directions
    if (w.shape, r.shape) != ((count, x.shape[2], 4 * hidden), (count, hidden, 4 * hidden)):
        raise ShapeError(f"W and R do not fit {count} directions and a hidden size of {hidden}")

    def times(weights: Value, scale: Value, zero_point: Value, i: int, a: Value) -> Value:
        return dynamically_quantized_matmul(a, weights[i], scale[i], zero_point[i])

    bias = summed_biases(b)
    parts = [
        plus(times(w, w_scale, w_zero, i, x), b if b is None else bias[i]) for i in range(count)
    ]
    products = [partial(times, r, r_scale, r_zero, i) for i in range(count)]
    cells = lstm_cells(layer, products, p, hidden, input_forget)
    initial = [initial_h, initial_c]
    return tuple(layer.run(cells, np.concatenate(parts, 2), sequence_lens, initial, hidden))


@operator("com.microsoft.QGemm")
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    /,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    sums = plus(integer_matmul(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero), c)
    factor = alpha * _number(a_scale) * b_scale
    if y_scale is None:
        return sums.astype(FLOAT32) * factor
    return requantized(sums, factor / _number(y_scale), y_zero.reshape(()))


@operator("com.microsoft.QLinearAdd")
def quantized_add(
    a: Value,
    a_scale: Value,
    a_zero: Value = None,
    b: Value = None,
    b_scale: Value = None,
    b_zero: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    /,
) -> Value:
    a_ratio, b_ratio = _number(a_scale) / _number(y_scale), _number(b_scale) / _number(y_scale)
    fused = partial(elementwise, "multiply_add")
    offset = _number(y_zero) - fused(a_ratio, _number(a_zero), b_ratio * _number(b_zero))
    y = fused(a.astype(FLOAT32), a_ratio, fused(b.astype(FLOAT32), b_ratio, offset))
    return elementwise("saturating_cast", y, dtype=a.dtype)


@operator("com.microsoft.QLinearMul")
def quantized_multiply(
    a: Value,
    a_scale: Value,
    a_zero: Value = None,
    b: Value = None,
    b_scale: Value = None,
    b_zero: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    /,
) -> Value:
    ratio = _number(a_scale) * _number(b_scale) / _number(y_scale)
    y = _steps(a, a_zero) * _steps(b, b_zero) * ratio + _number(y_zero)
    return elementwise("saturating_cast", y, dtype=a.dtype)


@operator("com.microsoft.QLinearSigmoid")
def quantized_sigmoid(
    x: Value, x_scale: Value, x_zero: Value = None, y_scale: Value = None, y_zero: Value = None, /
) -> Value:
    return _quantized(elementwise("sigmoid", _real(x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@operator("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    /,
    *,
    alpha: float = 0.01,
) -> Value:
    return _quantized(leaky_relu(_real(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x.dtype)


@operator("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    /,
    *,
    axis: int = -1,
    opset: int = 13,  # an attribute here: that of the Softmax which it replaces
) -> Value:
    y = OPERATORS["Softmax"].function(_real(x, x_scale, None), axis=axis, opset=opset)
    # ONNX Runtime, which defines it, rounds the number of steps in 1 down.
    steps = np.rint(y * np.floor(1 / _number(y_scale))) + _number(y_zero)
    return elementwise("saturating_cast", steps, dtype=x.dtype)


def _rescaled(x: Value, x_scale: Value, x_zero: Value, y_scale: Value, y_zero: Value) -> Value:
    numbers = [
        0 if each is None else known_number(traced(each).node)
        for each in (x_scale, x_zero, y_scale, y_zero)
    ]
    if None not in numbers and numbers[:2] == numbers[2:]:
        return x
    return _quantized(_real(x, x_scale, x_zero), y_scale, y_zero, x.dtype)


@operator("com.microsoft.QLinearConcat")
def quantized_concat(y_scale: Value, y_zero: Value, /, *inputs: Value, axis: int) -> Value:
    if not inputs or len(inputs) % 3:
        raise ShapeError("an input is missing; expected a scale and a zero point after each array")
    triples = zip(inputs[0::3], inputs[1::3], inputs[2::3], strict=True)
    return np.concatenate([_rescaled(*each, y_scale, y_zero) for each in triples], axis)


@operator("com.microsoft.QLinearWhere")
def quantized_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
    /,
) -> Value:
    y = np.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _quantized(y, y_scale, y_zero, a.dtype)


@operator("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y_scale: Value,
    y_zero: Value,
    /,
    *,
    channels_last: int = 0,
) -> Value:
    x = _channels_first(x, channels_last)
    pixels = count_operand(math.prod(x.shape[2:]), INT32)
    sums = np.sum(x, tuple(range(2, x.ndim)), INT32, keepdims=True)
    sums = sums - x_zero.reshape(()).astype(INT32) * pixels
    factor = _number(x_scale) / (_number(y_scale) * pixels.astype(FLOAT32))
    return _channels_back(requantized(sums, factor, y_zero.reshape(())), channels_last)


def _with_overhang(x: Value, kernel: Any, pads: Any, strides: Any) -> list[int]:
    """Unlike in AveragePool, what `ceil_mode` lets hang over the padding counts as padding."""
    padding = margins(x, kernel, strides, pads, "NOTSET")
    axes = window_axes(x.shape[2:], kernel, strides or 1, padding, 1, ceil_mode=True)
    reached = [(a.outputs - 1) * a.stride + a.kernel - a.before - a.size for a in axes]
    return [a.before for a in axes] + [max(end, 0) for end in reached]


@operator("com.microsoft.QLinearAveragePool")
def quantized_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    real = _real(_channels_first(x, channels_last), x_scale, x_zero)
    if ceil_mode and count_include_pad and auto_pad == "NOTSET":
        pads, ceil_mode = _with_overhang(real, kernel_shape, pads, strides), 0
    y = average_pool(
        real,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    steps = y / _number(y_scale) + _number(y_zero)
    return _channels_back(elementwise("saturating_cast", steps, dtype=x.dtype), channels_last)


@operator("com.microsoft.NhwcMaxPool")
def channels_last_max_pool(
    x: Value,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    y = max_pool(
        _channels_first(x, True),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
        outputs=[],
    )
    return _channels_back(y, True)


@operator("com.microsoft.QLinearConv")
def any_layout_quantized_conv(
    x: Value,
    /,
    *others: Value,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    y = quantized_conv(
        _channels_first(x, channels_last),
        *others,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    return _channels_back(y, channels_last)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    ids: Value, /, *others: Value, epsilon: float = 1e-12
) -> tuple[Value, Value]:
    """The three tables, the norm's scale and its shift each have a scale and a zero point."""
    if len(others) != 17:
        raise ShapeError(f"there are {1 + len(others)} inputs; expected 18")
    segment_ids, *tables, scale, shift, mask = others[:7]
    scales, zeros = others[7:12], others[12:]
    rows = embedded(ids, segment_ids, None, *tables)
    total = plus(*map(_real, rows, scales, zeros))
    scale, shift = map(_real, (scale, shift), scales[3:], zeros[3:])
    return layer_norm(total, eps=epsilon) * scale + shift, mask_lengths(mask, ids)
