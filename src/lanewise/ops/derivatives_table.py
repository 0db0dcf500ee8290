"""The derivative of each element-wise function.

A rule takes the result's gradient `g`, the result `y` and the operands, and gives one operand's
gradient. Where a function has a corner, the choice is PyTorch's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lanewise.graph.nodes import Kind
from lanewise.kernels.math.activations import GELU_CUBIC, GELU_LINEAR
from lanewise.ops.tensor import Tensor, elementwise

Rule: TypeAlias = Callable[..., Any]

_FLAT = 1000  # beyond this every gate is exactly 0 or 1, so clipping avoids infinity times 0
_LN2 = math.log(2)


def literal_value(x: Tensor) -> float | None:
    return float(np.frombuffer(x.node.attr, x.dtype)[0]) if x.node.kind is Kind.LITERAL else None


def _times(x: Any, factor: Tensor) -> Any:
    return x if literal_value(factor) == 1 else x * factor


def _logistic(z: Any) -> tuple[Any, Any]:
    """sigmoid(z) and its slope, which y (1 - y) would lose for a large z."""
    small = np.exp(np.where(z < 0, z, -z))
    larger_share = 1 / (1 + small)
    smaller_share = small * larger_share
    return np.where(z < 0, smaller_share, larger_share), smaller_share * larger_share


def _bell(x: Any) -> Any:
    return np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _gelu(g: Any, y: Any, x: Any) -> Any:
    return g * (np.clip(x, -_FLAT, _FLAT) * _bell(x) + elementwise("normal_cdf", x))


def _gelu_tanh(g: Any, y: Any, x: Any) -> Any:
    x = np.clip(x, -_FLAT, _FLAT)
    square = x * x
    gate, slope = _logistic(x * (GELU_CUBIC * square + GELU_LINEAR))
    return g * (slope * x * (3 * GELU_CUBIC * square + GELU_LINEAR) + gate)


def _silu(g: Any, y: Any, x: Any, alpha: Tensor) -> Any:
    z = np.clip(_times(x, alpha), -_FLAT, _FLAT)
    gate, slope = _logistic(z)
    return g * (z * slope + gate)


def _silu_by_alpha(g: Any, y: Any, x: Any, alpha: Any) -> Any:
    slope = _logistic(x * alpha)[1]
    return np.where(slope == 0, 0, g * (slope * x) * x)


def _softplus_by_beta(g: Any, y: Any, x: Any, beta: Any) -> Any:
    z = np.maximum(-abs(x * beta), -_FLAT)  # x sigmoid(beta x) - y cancels, and this is even in z
    return g * (z * elementwise("sigmoid", z) - elementwise("softplus", z, 1)) / (beta * beta)


def _mish(g: Any, y: Any, x: Any) -> Any:
    x = np.clip(x, -_FLAT, 22)
    e = np.exp(x)
    w = e * (e + 2)  # tanh(softplus(x)) is w / (w + 2)
    inverse = 1 / (w + 2)
    return g * ((4 * x * e * (e + 1) * inverse + w) / (w + 2))


def _leaky(g: Any, is_negative: Any, slope: Tensor) -> Any:
    return np.where(is_negative, 0 if literal_value(slope) == 0 else g * slope, g)


def _on_the_ramp(gradient: Any, gate: Any) -> Any:
    return np.where((gate <= 0) | (gate >= 1), 0, gradient)


def _hardswish(g: Any, y: Any, x: Any, alpha: Any, beta: Any) -> Any:
    gate = elementwise("hardsigmoid", x, alpha, beta)
    return g * (gate + _on_the_ramp(alpha * x, gate))


def _share(g: Any, loses: Any, ties: Any) -> Any:
    return np.where(loses, 0, np.where(ties, 0.5 * g, g))


def _power_by_base(g: Any, y: Any, base: Any, exponent: Tensor) -> Any:
    fixed = literal_value(exponent)
    if fixed is None:
        return np.where(exponent == 0, 0, g * (exponent * base ** (exponent - 1)))
    return g * (fixed * base ** (fixed - 1)) if fixed else np.zeros_like(g)


def _power_by_exponent(g: Any, y: Any, base: Any, exponent: Any) -> Any:
    return np.where((y == 0) | (base == 0) & (exponent == 0), 0, g * (y * np.log(base)))


def _cosine(side: Any, length: Any) -> Any:
    """side / length, with its limits at 0 and infinity."""
    return np.where(abs(side) == length, np.sign(side), side / length)


def _over_squared_length(side: Any, a: Any, b: Any) -> Any:
    length = np.hypot(a, b)
    return np.where(length == 0, 0, _cosine(side, length) / length)


def _weight(a: Any, b: Any, scale: float = 1) -> Any:
    return elementwise("sigmoid", np.where(a == b, 0, (a - b) * scale))


def _unchanged(g: Any, *_: Any) -> Any:
    return g


def _scaled(factor: float) -> Rule:
    return lambda g, y, x: g * factor


_ONE_OPERAND: dict[str, Rule] = {
    **dict.fromkeys(["absolute", "fabs"], lambda g, y, x: g * np.sign(x)),
    **dict.fromkeys(["radians", "deg2rad"], _scaled(math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], _scaled(180 / math.pi)),
    "negative": lambda g, y, x: -g,
    "square": lambda g, y, x: g * (2 * x),
    "sqrt": lambda g, y, x: g / (2 * y),
    "cbrt": lambda g, y, x: g / (3 * y * y),
    "reciprocal": lambda g, y, x: -g * y * y,
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * (y * _LN2),
    "expm1": lambda g, y, x: g * np.exp(x),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * _LN2),
    "log10": lambda g, y, x: g * (1 / math.log(10)) / x,
    "log1p": lambda g, y, x: g / (1 + x),
    "sin": lambda g, y, x: g * np.cos(x),
    "cos": lambda g, y, x: -g * np.sin(x),
    "tan": lambda g, y, x: g * (y * y + 1),
    "arcsin": lambda g, y, x: g / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda g, y, x: -g / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda g, y, x: g / (x * x + 1),
    "sinh": lambda g, y, x: g * np.cosh(x),
    "cosh": lambda g, y, x: g * np.sinh(x),
    "tanh": lambda g, y, x: g * (4 * _logistic(2 * x)[1]),
    "arcsinh": lambda g, y, x: g / np.hypot(x, 1),
    "arccosh": lambda g, y, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda g, y, x: g / ((1 - x) * (1 + x)),
    "erf": lambda g, y, x: g * (np.exp(-x * x) * (2 / math.sqrt(math.pi))),
    "normal_cdf": lambda g, y, x: g * _bell(x),
    "sigmoid": lambda g, y, x: g * _logistic(x)[1],
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "mish": _mish,
}

_COPIES = {"positive", "conjugate", "astype", "promote", "saturating_cast"}
_STEPS = {"sign", "floor", "ceil", "trunc", "rint", "round"}

# A rule for each operand. None stands for a gradient of 0.
RULES: dict[str, tuple[Rule | None, ...]] = {
    **{name: (rule,) for name, rule in _ONE_OPERAND.items()},
    **dict.fromkeys(_COPIES, (_unchanged,)),
    **dict.fromkeys(_STEPS, (None,)),
    "add": (_unchanged, _unchanged),
    "subtract": (_unchanged, lambda g, y, a, b: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    "floor_divide": (None, None),
    "remainder": (_unchanged, lambda g, y, a, b: -g * (a // b)),
    "fmod": (_unchanged, lambda g, y, a, b: -g * np.rint((a - y) / b)),
    "power": (_power_by_base, _power_by_exponent),
    "float_power": (_power_by_base, _power_by_exponent),
    "absd": (lambda g, y, a, b: g * np.sign(a - b), lambda g, y, a, b: g * np.sign(b - a)),
    "copysign": (lambda g, y, a, b: g * (np.sign(a) * np.sign(y)), None),
    "heaviside": (None, lambda g, y, x, at_zero: np.where(x == 0, g, 0)),
    "nextafter": (_unchanged, None),
    "ldexp": (lambda g, y, x, exponent: np.ldexp(g, exponent), None),
    "hypot": (lambda g, y, a, b: g * _cosine(a, y), lambda g, y, a, b: g * _cosine(b, y)),
    "arctan2": (
        lambda g, y, a, b: g * _over_squared_length(b, a, b),
        lambda g, y, a, b: -g * _over_squared_length(a, a, b),
    ),
    "logaddexp": (lambda g, y, a, b: g * _weight(a, b), lambda g, y, a, b: g * _weight(b, a)),
    "logaddexp2": (
        lambda g, y, a, b: g * _weight(a, b, _LN2),
        lambda g, y, a, b: g * _weight(b, a, _LN2),
    ),
    "maximum": (
        lambda g, y, a, b: _share(g, a < b, a == b),
        lambda g, y, a, b: _share(g, b < a, a == b),
    ),
    "minimum": (
        lambda g, y, a, b: _share(g, a > b, a == b),
        lambda g, y, a, b: _share(g, b > a, a == b),
    ),
    **dict.fromkeys(
        ["fmax", "fmin"],
        (lambda g, y, a, b: np.where(y == a, g, 0), lambda g, y, a, b: np.where(y == a, 0, g)),
    ),
    "where": (
        None,
        lambda g, y, condition, a, b: np.where(condition, g, 0),
        lambda g, y, condition, a, b: np.where(condition, 0, g),
    ),
    "clip": (
        lambda g, y, x, low, high: np.where(y == x, g, 0),
        lambda g, y, x, low, high: np.where((x < low) & (low < high), g, 0),
        lambda g, y, x, low, high: np.where((x > high) | (high < low), g, 0),
    ),
    "relu": (
        lambda g, y, x, slope: _leaky(g, x <= 0, slope),
        lambda g, y, x, slope: np.where(x > 0, 0, g * x),
    ),
    "elu": (
        lambda g, y, x, alpha: np.where(x > 0, g, g * _times(np.exp(x), alpha)),
        lambda g, y, x, alpha: np.where(x > 0, 0, g * np.expm1(x)),
    ),
    "silu": (_silu, _silu_by_alpha),
    "softplus": (
        lambda g, y, x, beta: g * elementwise("sigmoid", _times(x, beta)),
        _softplus_by_beta,
    ),
    "hardsigmoid": (
        lambda g, y, x, alpha, beta: _on_the_ramp(g * alpha, y),
        lambda g, y, x, alpha, beta: _on_the_ramp(g * x, y),
        lambda g, y, x, alpha, beta: _on_the_ramp(g, y),
    ),
    "hardswish": (
        _hardswish,
        lambda g, y, x, *ramp: _on_the_ramp(g * x * x, elementwise("hardsigmoid", x, *ramp)),
        lambda g, y, x, *ramp: _on_the_ramp(g * x, elementwise("hardsigmoid", x, *ramp)),
    ),
}

# Their gradient is exactly 0 for an operand that they passed over, whatever that operand holds.
CHOOSERS = frozenset({"where", "maximum", "minimum", "fmax", "fmin", "clip", "relu"})

# From `g`, `y` and the parameters alone.
OUTPUT_RULES: dict[str, Rule] = {
    "relu": lambda g, y, slope: _leaky(g, y <= 0, slope),
    "elu": lambda g, y, alpha: np.where(y > 0, g, g * (y + alpha)),
    "tanh": lambda g, y: g * ((1 - y) * (1 + y)),
    "sqrt": lambda g, y: g / (2 * y),
    "sigmoid": lambda g, y: g * (y * (1 - y)),
    "exp": lambda g, y: g * y,
    "clip": lambda g, y, low, high: np.where((y <= low) | (y >= high), 0, g),
    "maximum": lambda g, y, low: np.where(y <= low, 0, g),
    "minimum": lambda g, y, high: np.where(y >= high, 0, g),
}
