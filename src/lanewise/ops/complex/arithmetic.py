"""Arithmetic and comparisons on (real, imaginary) parts, with NumPy's NaNs and signs of zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lanewise.ops.tensor import elementwise

Parts: TypeAlias = tuple[Any, Any]


def where(test: Any, x: Any, y: Any) -> Any:
    return elementwise("where", test, x, y)


def either(test: Any, z: Parts, w: Parts) -> Parts:
    return where(test, z[0], w[0]), where(test, z[1], w[1])


def multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def square(z: Parts) -> Parts:
    a, b = z
    return a * a - b * b, a * b + a * b


def _scaled_down(w: Parts) -> tuple[Any, Any, Any]:
    """Smith's method: `w` over its larger part, and its squared size over that. So no square is
    formed, which could overflow."""
    c, d = w
    is_flat = abs(c) >= abs(d)
    larger, smaller = either(is_flat, (c, d), (d, c))
    ratio = smaller / larger
    return where(is_flat, 1, ratio), where(is_flat, ratio, 1), larger + smaller * ratio


def divide(z: Parts, w: Parts) -> Parts:
    (a, b), (u, v, size) = z, _scaled_down(w)
    by_zero = is_zero(w)
    a, b = either(by_zero, z, (a * u + b * v, b * u - a * v))
    scale = where(by_zero, np.inf, 1 / size)
    return a * scale, b * scale


def reciprocal(w: Parts) -> Parts:
    u, v, size = _scaled_down(w)
    return u / size, -v / size


def whole_power(z: Parts, exponent: int) -> Parts:
    """By squaring, for an exponent that is not 0."""
    result, left = None, abs(exponent)
    while left:
        if left & 1:
            result = z if result is None else multiply(result, z)
        z, left = square(z), left >> 1
    assert result is not None
    return result if exponent > 0 else reciprocal(result)


def sign(z: Parts) -> Parts:
    (a, b), size = z, np.hypot(*z)
    is_far = np.isinf(a), np.isinf(b)
    on_axis = where(is_far[0], np.sign(a), 0), where(is_far[1], np.sign(b), 0)
    return either((is_far[0] ^ is_far[1]) | (size == 0), on_axis, (a / size, b / size))


def is_zero(z: Parts) -> Any:
    return (z[0] == 0) & (z[1] == 0)


def is_nan(z: Parts) -> Any:
    return np.isnan(z[0]) | np.isnan(z[1])


def is_infinite(z: Parts) -> Any:
    return np.isinf(z[0]) | np.isinf(z[1])


def _precedes(z: Parts, w: Parts, on_a_tie: Any) -> Any:
    """NumPy orders by the real parts first."""
    (a, b), (c, d) = z, w
    return (a < c) & ~np.isnan(b) & ~np.isnan(d) | (a == c) & on_a_tie(b, d)


def _at_most(z: Parts, w: Parts) -> Any:
    return _precedes(z, w, np.less_equal)


# By the name of an element-wise function: from the parts of each operand to those of the result,
# or to a result that is not complex.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "real": lambda z: z[0],
    "imag": lambda z: z[1],
    "complex": lambda a, b: (a, b),
    "where": either,
    "positive": lambda z: z,
    "negative": lambda z: (-z[0], -z[1]),
    "conjugate": lambda z: (z[0], -z[1]),
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "multiply": multiply,
    "square": square,
    "divide": divide,
    "reciprocal": reciprocal,
    "absolute": lambda z: np.hypot(*z),
    "sign": sign,
    "rint": lambda z: (np.rint(z[0]), np.rint(z[1])),
    "round": lambda z: (np.rint(z[0]), np.rint(z[1])),
    "equal": lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    "not_equal": lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    "less": lambda z, w: _precedes(z, w, np.less),
    "less_equal": _at_most,
    "greater": lambda z, w: _precedes(w, z, np.less),
    "greater_equal": lambda z, w: _at_most(w, z),
    "minimum": lambda z, w: either(is_nan(z) | _at_most(z, w), z, w),
    "maximum": lambda z, w: either(is_nan(z) | _at_most(w, z), z, w),
    "fmin": lambda z, w: either(is_nan(w) | _at_most(z, w), z, w),
    "fmax": lambda z, w: either(is_nan(w) | _at_most(w, z), z, w),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": lambda z: np.isfinite(z[0]) & np.isfinite(z[1]),
    "logical_not": is_zero,
    "logical_and": lambda z, w: ~(is_zero(z) | is_zero(w)),
    "logical_or": lambda z, w: ~(is_zero(z) & is_zero(w)),
    "logical_xor": lambda z, w: is_zero(z) ^ is_zero(w),
}
