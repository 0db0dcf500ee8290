"""The derivatives of NumPy's ufuncs, of `where` and `clip`, and of conversions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph.nodes import VARIABLE
from lanewise.ops.expressions import literal_value
from lanewise.ops.rules import Rule, derivatives
from lanewise.ops.tensor import Tensor, elementwise

_LN2, _ERF_SLOPE = math.log(2), 2 / math.sqrt(math.pi)


def _share(g: Any, loses: Any, ties: Any) -> Any:
    return np.where(loses, 0, np.where(ties, 0.5 * g, g))


def _first_unless(is_worse: Rule) -> tuple[Rule, Rule]:
    """The operands decide, since the result may have been rounded to 16 bits and they not."""
    return (
        lambda g, y, a, b: np.where(is_worse(a, b) | np.isnan(a), 0, g),
        lambda g, y, a, b: np.where(is_worse(a, b) | np.isnan(a), g, 0),
    )


def _power_by_base(g: Any, y: Any, base: Any, exponent: Tensor) -> Any:
    fixed = literal_value(exponent.node)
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
    "arcsinh": lambda g, y, x: g / np.hypot(x, 1),
    "arccosh": lambda g, y, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda g, y, x: g / ((1 - x) * (1 + x)),
    "erfc": lambda g, y, x: g * (-_ERF_SLOPE * np.exp(-x * x)),
    "erfcx": lambda g, y, x: g * (2 * x * y - _ERF_SLOPE),
    "ndtr": lambda g, y, x: g * (np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))),
}

_COPIES = {VARIABLE, "positive", "conjugate", "astype", "promote", "saturating_cast"}
_STEPS = {"sign", "floor", "ceil", "trunc", "rint", "round"}

_RULES: dict[str, tuple[Rule | None, ...]] = {
    **{name: (rule,) for name, rule in _ONE_OPERAND.items()},
    **dict.fromkeys(_COPIES, (_unchanged,)),
    **dict.fromkeys(_STEPS, (None,)),
    "add": (_unchanged, _unchanged),
    "subtract": (_unchanged, lambda g, y, a, b: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "multiply_add": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, _unchanged),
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
    "fmax": _first_unless(np.less),
    "fmin": _first_unless(np.greater),
    "where": (
        None,
        lambda g, y, condition, a, b: np.where(condition, g, 0),
        lambda g, y, condition, a, b: np.where(condition, 0, g),
    ),
    "clip": (
        lambda g, y, x, low, high: np.where((x >= low) & (x <= high), g, 0),
        lambda g, y, x, low, high: np.where((x < low) & (low < high), g, 0),
        lambda g, y, x, low, high: np.where((x > high) | (high < low), g, 0),
    ),
}
derivatives(**_RULES)

# Their gradient is exactly 0 for an operand that they passed over, whatever that operand holds.
CHOOSERS = frozenset({"where", "maximum", "minimum", "fmax", "fmin", "clip", "relu"})
# Those of them that can pass over a NaN, where the others would hand it on to the result.
NAN_DROPPERS = frozenset({"where", "fmax", "fmin"})


def zero_kept(g: Any, part: Any) -> Tensor:
    """`part`, a multiple of `g`, with 0 for the NaN of 0 times an infinity or a NaN. Choosing 0
    wherever `g` is 0 would lose the derivative by `g` there."""
    return elementwise("where", (g == 0) & (part != part), 0, part)
