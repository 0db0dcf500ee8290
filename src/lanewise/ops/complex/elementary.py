"""Roots, powers, logarithms, and the circular and hyperbolic functions, on (real, imaginary) parts.

The sign of a zero picks the side of a branch cut. The inverse functions and tanh use the formulas
of Kahan's "Branch cuts for complex elementary functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph.known import known_number
from lanewise.ops.complex.arithmetic import (
    Parts,
    either,
    is_infinite,
    is_zero,
    multiply,
    where,
    whole_power,
)
from lanewise.ops.complex.pairs import unbroadcast
from lanewise.ops.tensor import elementwise

_MOST_SQUARED = 99  # the largest exponent for which NumPy multiplies


def _largest(x: Any) -> float:
    return float(np.finfo(x.dtype).max)


def _number(test: Any, x: Any, y: Any, like: Any) -> Any:
    """`where`, for numbers that have no type of their own."""
    return where(test, elementwise("astype", x, dtype=like.dtype), y)


def _scaled(z: Parts, factor: Any) -> Parts:
    return z[0] * factor, z[1] * factor


def sqrt(z: Parts) -> Parts:
    a, b = z
    # Near the ends of the range, the sum below would overflow or lose digits.
    size, is_huge = np.maximum(abs(a), abs(b)), np.maximum(abs(a), abs(b)) > _largest(a) / 4
    root_of_scale = where(is_huge, 0.5, _number(size < 2.0**-100, 2.0**32, 1, a))
    x, y = _scaled(z, root_of_scale * root_of_scale)
    larger = np.sqrt((abs(x) + np.hypot(x, y)) * 0.5) / root_of_scale
    smaller = where(larger == 0, 0, abs(b) / (larger + larger))
    real, imag = either(np.isinf(b), (np.inf, abs(b)), (larger, smaller))
    real, imag = either(a < 0, (imag, real), (real, imag))
    return real, np.copysign(imag, b)


def exp(z: Parts) -> Parts:
    a, b = z
    size = np.exp(a)
    b = where((a == -np.inf) & ~np.isfinite(b), 0, b)  # the angle of 0 does not matter
    return size * np.cos(b), where(b == 0, b, size * np.sin(b))


def expm1(z: Parts) -> Parts:
    a, b = z
    return np.expm1(a) * np.cos(b) - 2 * np.sin(b * 0.5) ** 2, np.exp(a) * np.sin(b)


def log(z: Parts) -> Parts:
    a, b = z
    larger, smaller = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    is_huge = larger > _largest(a) / 2
    size = np.hypot(*_scaled(z, _number(is_huge, 0.5, 1, a)))
    # Near 1 the logarithm is small, and the rounding of the size would be a large part of it.
    lost = (larger - 1) * (larger + 1) + smaller * smaller - (size - 1) * (size + 1)
    rest = where(abs(size - 1) < 0.25, lost * 0.5, _number(is_huge, math.log(2), 0, a))
    return np.log(size) + rest, np.arctan2(b, a)


def power(z: Parts, w: Parts) -> Parts:
    real, imag = (known_number(unbroadcast(part.node)) for part in w)
    if imag == 0 and real == 0.5:
        return sqrt(z)
    if imag == 0 and real and abs(real) <= _MOST_SQUARED and real.is_integer():
        return whole_power(z, int(real))
    of_zero = _number(w[0] > 0, 0, np.nan, w[0])
    result = either(is_zero(z), (of_zero, of_zero), exp(multiply(w, log(z))))
    return either(is_zero(w), (1, 0), result)


def sinh(z: Parts) -> Parts:
    a, b = z
    return _product(np.sinh(a), np.cos(b)), _product(np.cosh(a), np.sin(b))


def cosh(z: Parts) -> Parts:
    a, b = z
    return np.cosh(a) * np.cos(b), _product(np.sinh(a), np.sin(b))


def _product(x: Any, y: Any) -> Any:
    """An exact 0 stays 0, even beside a factor that has overflowed."""
    return where(np.isnan(x * y) & ((x == 0) | (y == 0)), 0, x * y)


def tanh(z: Parts) -> Parts:
    a, b = z
    is_far = abs(a) > (22 if a.itemsize == 8 else 11)  # where the real part rounds to 1
    t, s = np.tan(where(np.isinf(a) & ~np.isfinite(b), 0, b)), np.sinh(a)
    secant = 1 + t * t
    real = where(is_far & ~np.isnan(t), np.sign(a), secant * np.sqrt(1 + s * s) * s)
    real = where(is_far, real, real / (1 + secant * s * s))
    return where(a == 0, a, real), where(b == 0, b, t / (1 + secant * s * s))


def _finite(z: Parts) -> Parts:
    """A huge number in place of an infinite one, which keeps its direction."""
    limit = _largest(z[0]) / 8
    a, b = (where(np.isinf(x), np.copysign(limit, x), x) for x in z)
    return a, b


def _arcsinh_of(x: Any, z: Parts) -> Any:
    return where(is_infinite(z), np.copysign(np.inf, x), np.arcsinh(x))


def arcsin(z: Parts) -> Parts:
    a, b = _finite(z)
    (p, q), (r, s) = sqrt((1 - a, -b)), sqrt((1 + a, b))
    return np.arctan2(a, p * r - q * s), _arcsinh_of(p * s - q * r, z)


def arccos(z: Parts) -> Parts:
    a, b = _finite(z)
    (p, q), (r, s) = sqrt((1 - a, -b)), sqrt((1 + a, b))
    return 2 * np.arctan2(p, r), _arcsinh_of(r * q - s * p, z)


def arccosh(z: Parts) -> Parts:
    a, b = _finite(z)
    (p, q), (r, s) = sqrt((a - 1, b)), sqrt((a + 1, b))
    return abs(_arcsinh_of(p * r + q * s, z)), 2 * np.arctan2(q, r)


def arctanh(z: Parts) -> Parts:
    a, b = _finite(z)
    x = abs(a)
    distance = np.hypot(1 - x, b)  # from the pole
    growth = x / distance / distance * 4
    real = where(np.isinf(growth), (math.log(2) - np.log(distance)) * 0.5, np.log1p(growth) * 0.25)
    is_far = distance > math.sqrt(_largest(a)) / 2
    angle = where(is_far, np.copysign(math.pi, b), np.arctan2(b + b, (1 - x) * (1 + x) - b * b))
    return np.copysign(real, a), angle * 0.5


def _turned(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """-i f(iz), for an odd function: it relates sin to sinh, and so on."""
    return lambda z: function(z[::-1])[::-1]


ELEMENTARY: dict[str, Callable[..., Any]] = {
    "sqrt": sqrt,
    "power": power,
    "float_power": power,
    "exp": exp,
    "exp2": lambda z: exp(_scaled(z, math.log(2))),
    "expm1": expm1,
    "log": log,
    "log2": lambda z: _scaled(log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(log(z), 1 / math.log(10)),
    "log1p": lambda z: log((1 + z[0], z[1])),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": _turned(sinh),
    "cos": lambda z: cosh((-z[1], z[0])),
    "tan": _turned(tanh),
    "arcsin": arcsin,
    "arccos": arccos,
    "arctan": _turned(arctanh),
    "arcsinh": _turned(arcsin),
    "arccosh": arccosh,
    "arctanh": arctanh,
}
