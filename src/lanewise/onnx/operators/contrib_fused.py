"""The products, norms and activations that ONNX Runtime's optimiser writes as one node."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import INT32, computed_in
from lanewise.onnx.operators.convolution import conv
from lanewise.onnx.operators.elementwise import gelu, swish
from lanewise.onnx.operators.linear import gemm
from lanewise.onnx.operators.table import OPERATORS, operator
from lanewise.onnx.values import Value, one_of
from lanewise.ops.creation import positions
from lanewise.ops.matmul import matmul
from lanewise.ops.normalize import layer_norm
from lanewise.ops.take import take
from lanewise.ops.widening import narrowed, widened

# Each with the attributes that its numbers stand for.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activated(x: Value, name: str, **numbers: float | None) -> Value:
    if not name:
        return x
    wanted = _ACTIVATIONS[one_of(name, "activation", *_ACTIVATIONS)]
    return OPERATORS[name].function(x, **{k: numbers[k] for k in wanted if numbers[k] is not None})


def plus(x: Value, *addends: Value) -> Value:
    """Those that are None are left out."""
    return sum((each for each in addends if each is not None), x)


@operator("com.microsoft.Gelu")
def exact_gelu(x: Value, /) -> Value:
    return gelu(x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value, /) -> Value:
    return gelu(x + bias)


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value = None, /) -> Value:
    return gelu(plus(x, bias), approximate="tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Value, /, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@operator("com.microsoft.TransposeMatMul")
@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    /,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, rows_come_first: int) -> Value:
        x = np.moveaxis(x, 0, -2) if rows_come_first else x
        return x.mT if swaps and x.ndim > 1 else x

    left, right = arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)
    y = matmul(left, right, dtype=computed_in(a.dtype))
    return narrowed(y if alpha == 1 else y * alpha, a.dtype)


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value = None,
    /,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    numbers = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, **numbers)


@operator("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    bias: Value = None,
    addend: Value = None,
    /,
    *,
    activation: str = "",
    activation_params: Any = (),
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    y = conv(
        x, w, bias, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    if activation == "Clip":
        low, high = activation_params
        return np.clip(plus(y, addend), low, high)
    alpha, beta = (*activation_params, None, None)[:2]
    return _activated(plus(y, addend), activation, alpha=alpha, beta=beta, gamma=beta)


def _normalized(total: Value, scale: Value, shift: Value, epsilon: float) -> Value:
    return plus(layer_norm(total, eps=epsilon) * scale, shift)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value = None,
    bias: Value = None,
    /,
    *,
    epsilon: float = 1e-12,
    outputs: list[str],
) -> tuple[Value, ...]:
    total = plus(widened(x) + skip, bias)
    mean = inverse_deviation = None
    if any(outputs[1:3]):
        mean = np.mean(total, -1, keepdims=True)
        inverse_deviation = 1 / np.sqrt(np.var(total, -1, keepdims=True) + epsilon)
    y = _normalized(total, scale, shift, epsilon)
    return y.astype(x.dtype), mean, inverse_deviation, total.astype(x.dtype)


def embedded(ids: Value, segment_ids: Value, position_ids: Value, *tables: Value) -> list[Value]:
    """The rows of the tables of words, positions and segments. The last may be None."""
    words, places, segments = tables
    if ids.ndim != 2 or (segment_ids is None) != (segments is None):
        raise ShapeError("expected input_ids of two axes, and segment_ids only with their table")
    if position_ids is None and ids.shape[1] > places.shape[0]:
        raise ShapeError(
            f"input_ids has {ids.shape[1]} positions; expected at most {places.shape[0]}"
        )
    rows = [
        take(words, ids),
        places[: ids.shape[1]] if position_ids is None else take(places, position_ids),
    ]
    return rows if segments is None else [*rows, take(segments, segment_ids)]


def mask_lengths(mask: Value, ids: Value) -> Value:
    if mask is None:
        return np.broadcast_to(np.zeros_like(positions(1), INT32), ids.shape[:1])
    return np.sum(mask == 1, 1, INT32)


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Value,
    segment_ids: Value = None,
    words: Value = None,
    places: Value = None,
    segments: Value = None,
    scale: Value = None,
    shift: Value = None,
    mask: Value = None,
    position_ids: Value = None,
    /,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # only says whether anything reads that output
) -> tuple[Value, ...]:
    total = plus(*map(widened, embedded(ids, segment_ids, position_ids, words, places, segments)))
    y = _normalized(total, scale, shift, epsilon)
    return y.astype(words.dtype), mask_lengths(mask, ids), total.astype(words.dtype)
