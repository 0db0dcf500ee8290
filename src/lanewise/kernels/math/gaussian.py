"""The error function, the normal distribution's tail, and gelu."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.types import F32
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.exponential import exp_of_nonpositive, nearest_steps
from lanewise.kernels.math.floats import bits_of, flip_sign, format_of, is_single, polynomial
from lanewise.targets.target import Target

_DENSITY_AT_ZERO_LESS_A_QUARTER = 0.14894228040143268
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


def _single_erfc(a: Expr, exponent: Sequence[float], offset: int = 0) -> Expr:
    """2**(a exponent(a) + offset)."""
    slope = polynomial(a, exponent)
    steps = nearest_steps(a, slope, offset)
    fraction = ops.muladd(a, slope, -steps.whole)
    return polynomial(fraction, (1.0, *coefficients.GELU_EXP2)) * steps.power


def _double_erfc(a: Expr, square: Expr, target: Target) -> Expr:
    """For a between 1 and 28."""
    scaled = polynomial((a - 1) / (a + 3), coefficients.ERFC_SCALED)
    return scaled * exp_of_nonpositive(-square, target)


@function(cost=28, typing=Typing.FLOAT)
def erf(x: Expr, target: Target) -> Expr:
    a = ops.minimum(3.93 if is_single(x) else 6, abs(x))  # from there on it rounds to 1
    if _has_pieces(x, target):
        return flip_sign(_piecewise(a, _ERF_PIECE_WIDTH, coefficients.ERF_PIECES), x)
    if is_single(x):
        complement = _single_erfc(a, coefficients.ERFC_EXPONENT)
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
        return a, _single_erfc(a, coefficients.GELU_EXPONENT, offset=-1)
    a = ops.minimum(39, abs(x))
    z, square = a * math.sqrt(0.5), 0.5 * a * a
    # 1/2 - erf(z) / 2 cancels, so a / 4, which is exact, is taken from 1/2 first.
    higher = [c * math.sqrt(0.125) for c in coefficients.ERF[64][1:]]
    rest = polynomial(square, [_DENSITY_AT_ZERO_LESS_A_QUARTER, *higher])
    near_zero = ops.muladd(-a, rest, ops.muladd(a, -0.25, 0.5))
    return a, ops.select(z < 1, near_zero, 0.5 * _double_erfc(z, square, target))


@function(cost=21, typing=Typing.FLOAT)
def gelu(x: Expr, target: Target) -> Expr:
    a, tail = normal_tail(x, target)
    return ops.muladd(-a, tail, ops.maximum(-0.0, x))


@function(cost=22, typing=Typing.FLOAT)
def normal_cdf(x: Expr, target: Target) -> Expr:
    """For gelu's derivative."""
    _, tail = normal_tail(x, target)
    return ops.select(x < 0, tail, 1 - tail)
