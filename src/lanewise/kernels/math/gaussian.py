"""The error function, the normal distribution's tail, and gelu."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.types import F32
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.exponential import exp2_near_zero, exp_of_nonpositive, nearest_steps
from lanewise.kernels.math.floats import bits_of, flip_sign, format_of, is_single, polynomial
from lanewise.targets.target import Target

_PIECES = 32
_GELU_PIECE_WIDTH, _ERF_PIECE_WIDTH = 3 / 16, 1 / 8


def _has_pieces(x: Expr, target: Target) -> bool:
    return is_single(x) and target.lookup_entries >= _PIECES


def _piecewise(a: Expr, width: float, pieces: Sequence[Sequence[float]]) -> Expr:
    """The polynomial, in the distance from there, of the multiple of `width` nearest to `a`."""
    steps = nearest_steps(a, 1 / width, offset=-format_of(a).bias)
    position = bits_of(steps.shifted)
    distance = ops.muladd(steps.whole, -width, a)
    return polynomial(distance, [ops.lookup(F32, entries, position) for entries in pieces])


def _exp2_of_polynomial(a: Expr, exponent: Sequence[float], offset: int = 0) -> Expr:
    """2**(a exponent(a) + offset)."""
    slope = polynomial(a, exponent)
    steps = nearest_steps(a, slope, offset)
    return exp2_near_zero(ops.muladd(a, slope, -steps.whole)) * steps.power


def _double_erfc(a: Expr, square: Expr, target: Target) -> Expr:
    """For a between 1 and 28."""
    scaled = polynomial((a - 1) / (a + 3), coefficients.ERFC_SCALED)
    return scaled * exp_of_nonpositive(-square, target)


def erf(x: Expr, target: Target) -> Expr:
    a = ops.minimum(3.93 if is_single(x) else 6, abs(x))  # from there on it rounds to 1
    if _has_pieces(x, target):
        return flip_sign(_piecewise(a, _ERF_PIECE_WIDTH, coefficients.ERF_PIECES), x)
    if is_single(x):
        complement = _exp2_of_polynomial(a, coefficients.ERFC_EXPONENT)
    else:
        complement = _double_erfc(a, a * a, target)
    near_zero = ops.muladd(a, polynomial(a * a, coefficients.ERF[x.type.bits]), a)
    return flip_sign(ops.select(a < 1, near_zero, 1 - complement), x)


def normal_tail(x: Expr, target: Target) -> tuple[Expr, Expr]:
    """|x|, capped where the tail is 0, and the chance that a standard normal exceeds it."""
    if _has_pieces(x, target):
        a = ops.minimum((_PIECES - 1) * _GELU_PIECE_WIDTH, abs(x))
        return a, _piecewise(a, _GELU_PIECE_WIDTH, coefficients.GELU_PIECES)
    if is_single(x):
        a = ops.minimum(coefficients.GELU_LIMIT, abs(x))
        return a, _exp2_of_polynomial(a, coefficients.GELU_EXPONENT, offset=-1)
    a = ops.minimum(39, abs(x))
    z, square = a * math.sqrt(0.5), 0.5 * a * a
    # Half of erf(z) is a / sqrt(2 pi) and higher powers. Taking it from `a` saves a rounding.
    higher = [c * math.sqrt(0.125) for c in coefficients.ERF[64][1:]]
    near_zero = ops.muladd(-a, polynomial(square, [1 / math.sqrt(2 * math.pi), *higher]), 0.5)
    return a, ops.select(z < 1, near_zero, 0.5 * _double_erfc(z, square, target))


def gelu(x: Expr, target: Target) -> Expr:
    a, tail = normal_tail(x, target)
    return ops.muladd(-a, tail, ops.maximum(0, x))
