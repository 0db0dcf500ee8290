"""Activation functions and their gradients. At a corner, each gradient is PyTorch's."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.dtypes import is_float
from lanewise.ops import activations
from lanewise.ops.rules import DERIVATIVES
from lanewise.ops.tensor import elementwise
from lanewise.ops.widening import widened
from lanewise.torch.operators.elementwise import formula
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, number_as, scaled, tensor_as

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def _derivative(name: str, g: Value, x: Value, *parameters: float) -> Value:
    rule: Any = DERIVATIVES[name][0]
    return rule(g, None, x, *(tensor_as(each, x.dtype) for each in parameters))


@operator("relu")
def _relu(x: Value) -> Value:
    return activations.relu(x) if is_float(x.dtype) else np.maximum(x, 0)


@operator("hardtanh")
def _hardtanh(x: Value, low: Value, high: Value) -> Value:
    if x.dtype.kind == "u":
        low = max(low, 0)
    return elementwise("clip", x, number_as(low, x.dtype), number_as(high, x.dtype))


operator("gelu")(lambda x, approximate: elementwise(_GELUS[approximate], x))
operator("silu")(lambda x: activations.silu(x))
operator("mish")(lambda x: activations.mish(x))
operator("hardsigmoid")(lambda x: activations.hardsigmoid(x))
operator("hardswish")(lambda x: activations.hardswish(x))
operator("leaky_relu")(lambda x, slope: activations.relu(x, slope))
formula("_prelu_kernel")(lambda x, slope: np.where(x > 0, x, slope * x))
formula("threshold")(lambda x, limit, value: np.where(x <= limit, value, x))
formula("celu")(lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)))


@formula("elu")
def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return np.where(x > 0, scaled(x, scale), np.expm1(scaled(x, input_scale)) * (alpha * scale))


@formula("softplus")
def _softplus(x: Value, beta: Value, limit: Value) -> Value:
    return np.where(scaled(x, beta) > limit, x, activations.softplus(x, beta))


@operator("log_sigmoid_forward")
def _log_sigmoid(x: Value, *, used: list[bool]) -> Value:
    """The second result is what PyTorch's own gradient reads."""
    return -activations.softplus(-x), np.exp(-abs(x)) if used[1] else None


@operator("glu")
def _glu(x: Value, dim: int) -> Value:
    values, gates = np.split(widened(x), 2, dim)
    return values * activations.sigmoid(gates)


@operator("glu_backward")
def _glu_backward(g: Value, x: Value, dim: int) -> Value:
    values, gates = np.split(widened(x), 2, dim)
    gate = activations.sigmoid(gates)
    return np.concatenate([gate * g, (1 - gate) * gate * values * g], dim)


formula("threshold_backward")(lambda g, x, limit: np.where(x <= limit, 0, g))
formula("hardtanh_backward")(lambda g, x, low, high: np.where((x <= low) | (x >= high), 0, g))
formula("leaky_relu_backward")(lambda g, x, slope, _: np.where(x > 0, g, g * slope))
formula("sigmoid_backward")(lambda g, y: g * (1 - y) * y)
formula("tanh_backward")(lambda g, y: g * (1 - y * y))
formula("gelu_backward")(lambda g, x, approximate: _derivative(_GELUS[approximate], g, x))
formula("silu_backward")(lambda g, x: _derivative("silu", g, x, 1))
formula("mish_backward")(lambda g, x: _derivative("mish", g, x))
formula("hardsigmoid_backward")(lambda g, x: np.where(abs(x) < 3, g * (1 / 6), 0))
formula("log_sigmoid_backward")(lambda g, x, _: g * activations.sigmoid(-x))


@formula("hardswish_backward")
def _hardswish_backward(g: Value, x: Value) -> Value:
    return np.where(x <= -3, 0, np.where(x < 3, g * (x * (1 / 3) + 0.5), g))


@formula("softplus_backward")
def _softplus_backward(g: Value, x: Value, beta: Value, limit: Value) -> Value:
    z = scaled(x, beta)
    return np.where(z > limit, g, g * activations.sigmoid(z))


@formula("elu_backward")
def _elu_backward(
    g: Value, alpha: Value, scale: Value, input_scale: Value, is_result: Value, x: Value
) -> Value:
    slope = x + alpha * scale if is_result else np.exp(scaled(x, input_scale)) * (alpha * scale)
    return g * np.where(x > 0, scale, scaled(slope, input_scale))


@operator("_prelu_kernel_backward")
def _prelu_backward(g: Value, x: Value, slope: Value) -> Value:
    return np.where(x > 0, g, slope * g), np.where(x > 0, 0, x * g)
