"""The activation functions, each with its derivatives. All of them can serve as `post`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.ops.expressions import literal_value
from lanewise.ops.public import operation
from lanewise.ops.rules import Rule, derivatives
from lanewise.ops.tensor import Tensor, applied, elementwise

__all__ = [
    "elu",
    "erf",
    "gelu",
    "gelu_tanh",
    "hardsigmoid",
    "hardswish",
    "mish",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]

_FLAT = 1000  # beyond this every gate is exactly 0 or 1, so clipping avoids infinity times 0


@operation
def relu(x: Any, slope: Any = 0) -> Tensor:
    """`x` where it is positive, and `slope * x` elsewhere.

    >>> lw.relu(np.array([-2.0, 0.5, 3.0]), slope=0.25)
    array([-0.5,  0.5,  3. ])
    """
    return applied("relu", x=x, slope=slope)


derivatives(
    relu=(
        lambda g, y, x, slope: _leaky(g, x <= 0, slope),
        lambda g, y, x, slope: np.where(x > 0, 0, g * x),
    )
)


@operation
def elu(x: Any, alpha: Any = 1) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    >>> lw.elu(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.865,  0.5  ,  3.   ])
    """
    return applied("elu", x=x, alpha=alpha)


derivatives(
    elu=(
        lambda g, y, x, alpha: np.where(x > 0, g, g * _times(np.exp(x), alpha)),
        lambda g, y, x, alpha: np.where(x > 0, 0, g * np.expm1(x)),
    )
)


@operation
def silu(x: Any, alpha: Any = 1) -> Tensor:
    """`x * sigmoid(alpha * x)`, also called swish.

    >>> lw.silu(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.238,  0.311,  2.858])
    """
    return applied("silu", x=x, alpha=alpha)


def _silu(g: Any, y: Any, x: Any, alpha: Tensor) -> Any:
    z = np.clip(_times(x, alpha), -_FLAT, _FLAT)
    gate, slope = _logistic(z)
    return g * (z * slope + gate)


def _silu_by_alpha(g: Any, y: Any, x: Any, alpha: Any) -> Any:
    slope = _logistic(x * alpha)[1]
    return np.where(slope == 0, 0, g * (slope * x) * x)


derivatives(silu=(_silu, _silu_by_alpha))


@operation
def softplus(x: Any, beta: Any = 1) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`.

    >>> lw.softplus(np.array([-2.0, 0.5, 3.0])).round(3)
    array([0.127, 0.974, 3.049])
    """
    return applied("softplus", x=x, beta=beta)


def _softplus_by_beta(g: Any, y: Any, x: Any, beta: Any) -> Any:
    z = np.maximum(-abs(x * beta), -_FLAT)  # x sigmoid(beta x) - y cancels, and this is even in z
    return g * (z * elementwise("sigmoid", z) - elementwise("softplus", z, 1)) / (beta * beta)


derivatives(
    softplus=(lambda g, y, x, beta: g * elementwise("sigmoid", _times(x, beta)), _softplus_by_beta)
)


@operation
def hardsigmoid(x: Any, alpha: Any = 1 / 6, beta: Any = 0.5) -> Tensor:
    """`clip(alpha * x + beta, 0, 1)`.

    >>> lw.hardsigmoid(np.array([-2.0, 0.5, 3.0])).round(3)
    array([0.167, 0.583, 1.   ])
    """
    return applied("hardsigmoid", x=x, alpha=alpha, beta=beta)


def _on_the_ramp(gradient: Any, gate: Any) -> Any:
    return np.where((gate <= 0) | (gate >= 1), 0, gradient)


derivatives(
    hardsigmoid=(
        lambda g, y, x, alpha, beta: _on_the_ramp(g * alpha, y),
        lambda g, y, x, alpha, beta: _on_the_ramp(g * x, y),
        lambda g, y, x, alpha, beta: _on_the_ramp(g, y),
    )
)


@operation
def hardswish(x: Any, alpha: Any = 1 / 6, beta: Any = 0.5) -> Tensor:
    """`x * hardsigmoid(x, alpha, beta)`.

    >>> lw.hardswish(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.333,  0.292,  3.   ])
    """
    return applied("hardswish", x=x, alpha=alpha, beta=beta)


def _hardswish(g: Any, y: Any, x: Any, alpha: Any, beta: Any) -> Any:
    gate = elementwise("hardsigmoid", x, alpha, beta)
    return g * (gate + _on_the_ramp(alpha * x, gate))


derivatives(
    hardswish=(
        _hardswish,
        lambda g, y, x, *ramp: _on_the_ramp(g * x * x, hardsigmoid(x, *ramp)),
        lambda g, y, x, *ramp: _on_the_ramp(g * x, hardsigmoid(x, *ramp)),
    )
)


@operation
def gelu(x: Any) -> Tensor:
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    >>> lw.gelu(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.046,  0.346,  2.996])
    """
    return applied("gelu", x=x)


def _bell(x: Any) -> Any:
    return np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _gelu(g: Any, y: Any, x: Any) -> Any:
    return g * (np.clip(x, -_FLAT, _FLAT) * _bell(x) + elementwise("normal_cdf", x))


derivatives(gelu=_gelu, normal_cdf=lambda g, y, x: g * _bell(x))


@operation
def gelu_tanh(x: Any) -> Tensor:
    """The approximation of `gelu` by `tanh`, as in GPT-2.

    >>> lw.gelu_tanh(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.045,  0.346,  2.996])
    """
    return applied("gelu_tanh", x=x)


def _gelu_tanh(g: Any, y: Any, x: Any) -> Any:
    from lanewise.kernels.math.activations import GELU_CUBIC, GELU_LINEAR  # slow for a start

    x = np.clip(x, -_FLAT, _FLAT)
    square = x * x
    gate, slope = _logistic(x * (GELU_CUBIC * square + GELU_LINEAR))
    return g * (slope * x * (3 * GELU_CUBIC * square + GELU_LINEAR) + gate)


derivatives(gelu_tanh=_gelu_tanh)


@operation
def sigmoid(x: Any) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> lw.sigmoid(np.array([-2.0, 0.5, 3.0])).round(3)
    array([0.119, 0.622, 0.953])
    """
    return applied("sigmoid", x=x)


derivatives(sigmoid=lambda g, y, x: g * _logistic(x)[1])


@operation
def mish(x: Any) -> Tensor:
    """`x * tanh(softplus(x))`.

    >>> lw.mish(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.253,  0.375,  2.987])
    """
    return applied("mish", x=x)


def _mish(g: Any, y: Any, x: Any) -> Any:
    x = np.clip(x, -_FLAT, 22)
    e = np.exp(x)
    w = e * (e + 2)  # tanh(softplus(x)) is w / (w + 2)
    inverse = 1 / (w + 2)
    return g * ((4 * x * e * (e + 1) * inverse + w) / (w + 2))


derivatives(mish=_mish)


@operation
def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent.

    >>> lw.tanh(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.964,  0.462,  0.995])
    """
    return applied("tanh", x=x)


derivatives(tanh=lambda g, y, x: g * (4 * _logistic(2 * x)[1]))


@operation
def erf(x: Any) -> Tensor:
    """The error function.

    >>> lw.erf(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.995,  0.52 ,  1.   ])
    """
    return applied("erf", x=x)


derivatives(erf=lambda g, y, x: g * (np.exp(-x * x) * (2 / math.sqrt(math.pi))))


# The derivatives that follow from `g`, the result `y` and the parameters alone.
DERIVATIVES_FROM_OUTPUT: dict[str, Rule] = {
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


def _times(x: Any, factor: Tensor) -> Any:
    return x if literal_value(factor.node) == 1 else x * factor


def _logistic(z: Any) -> tuple[Any, Any]:
    """sigmoid(z) and its slope, which y (1 - y) would lose for a large z."""
    small = np.exp(np.where(z < 0, z, -z))
    larger_share = 1 / (1 + small)
    smaller_share = small * larger_share
    return np.where(z < 0, smaller_share, larger_share), smaller_share * larger_share


def _leaky(g: Any, is_negative: Any, slope: Tensor) -> Any:
    return np.where(is_negative, 0 if literal_value(slope.node) == 0 else g * slope, g)
