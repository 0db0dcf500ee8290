"""The element-wise algorithms and their derivatives, as oneDNN's manual defines them."""

import math
from collections.abc import Callable

import numpy as np

from lanewise.cli.bench.reference.sampling import Array

_ROOT_2_OVER_PI = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def logistic(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _normal_cdf(x: Array) -> Array:
    distinct, inverse = np.unique(x, return_inverse=True)
    erfc = np.array([math.erfc(value) for value in (-distinct / math.sqrt(2)).tolist()])
    result: Array = 0.5 * erfc[inverse].reshape(x.shape)
    return result


def _tanh_gate(x: Array) -> Array:
    """(1 + tanh(u)) / 2 of gelu_tanh, in a form that does not cancel."""
    return logistic(2 * _ROOT_2_OVER_PI * (x + _CUBIC * x**3))


def _mish_gate(x: Array) -> Array:
    result: Array = np.tanh(np.logaddexp(0, x))
    return result


def _clip(x: Array, low: float, high: float) -> Array:
    result: Array = np.minimum(np.maximum(x, low), high)
    return result


# Each takes x and those of alpha and beta that it reads.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "clip": _clip,
    "clip_v2": _clip,
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "exp": np.exp,
    "gelu_erf": lambda x: np.where(x == -np.inf, 0, x * _normal_cdf(x)),
    "gelu_tanh": lambda x: np.where(x == -np.inf, 0, x * _tanh_gate(x)),
    "hardsigmoid": lambda x, alpha, beta: _clip(alpha * x + beta, 0, 1),
    "hardswish": lambda x, alpha, beta: x * _clip(alpha * x + beta, 0, 1),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "log": np.log,
    "logistic": logistic,
    "mish": lambda x: np.where(x == -np.inf, 0, x * _mish_gate(x)),
    "pow": lambda x, alpha, beta: alpha * np.power(x, beta),
    "relu": lambda x, alpha=0: np.where(x > 0, x, alpha * x) if alpha else np.maximum(x, 0),
    "round": np.rint,
    "soft_relu": lambda x, alpha: np.logaddexp(0, alpha * x) / alpha,
    "sqrt": np.sqrt,
    "square": np.square,
    "swish": lambda x, alpha: x * logistic(alpha * x),
    "tanh": np.tanh,
}


def _gelu_tanh_slope(x: Array) -> Array:
    gate = _tanh_gate(x)
    inner_slope = 2 * _ROOT_2_OVER_PI * (1 + 3 * _CUBIC * x**2)
    result: Array = gate + x * gate * (1 - gate) * inner_slope
    return result


def _hardswish_slope(x: Array, alpha: float, beta: float) -> Array:
    gate = alpha * x + beta
    return np.where(gate <= 0, 0, np.where(gate >= 1, 1, 2 * alpha * x + beta))


def _between(x: Array, low: float, high: float) -> Array:
    return ((low < x) & (x < high)).astype(np.float64)


# The derivatives, as functions of the input; those named "_dst" as functions of the output.
SLOPES: dict[str, Callable[..., Array]] = {
    "abs": np.sign,
    "clip": lambda x, low, high: ((low < x) & (x <= high)).astype(np.float64),
    "clip_v2": _between,
    "clip_v2_dst": _between,
    "elu": lambda x, alpha: np.where(x > 0, 1, alpha * np.exp(x)),
    "elu_dst": lambda y, alpha: np.where(y > 0, 1, y + alpha),
    "exp": np.exp,
    "exp_dst": lambda y: y,
    "gelu_erf": lambda x: _normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "gelu_tanh": _gelu_tanh_slope,
    "hardsigmoid": lambda x, alpha, beta: alpha * _between(alpha * x + beta, 0, 1),
    "hardswish": _hardswish_slope,
    "linear": lambda x, alpha, beta: np.full_like(x, alpha),
    "log": lambda x: 1 / x,
    "logistic": lambda x: logistic(x) * logistic(-x),
    "logistic_dst": lambda y: y * (1 - y),
    "mish": lambda x: _mish_gate(x) + x * (1 - _mish_gate(x) ** 2) * logistic(x),
    "pow": lambda x, alpha, beta: alpha * beta * np.power(x, beta - 1 if beta else 0),
    "relu": lambda x, alpha=0.0: np.where(x > 0, 1.0, alpha),
    "relu_dst": lambda y, alpha=0.0: np.where(y > 0, 1.0, alpha),
    "soft_relu": lambda x, alpha: logistic(alpha * x),
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "sqrt_dst": lambda y: 0.5 / y,
    "square": lambda x: 2 * x,
    "swish": lambda x, alpha: logistic(alpha * x) * (1 + alpha * x * logistic(-alpha * x)),
    "tanh": lambda x: 1 / np.cosh(x) ** 2,
    "tanh_dst": lambda y: 1 - y * y,
}
