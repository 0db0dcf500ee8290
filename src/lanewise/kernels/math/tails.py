"""erfc and the normal distribution, with a small relative error far into their tails."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math import coefficients, exact
from lanewise.kernels.math.exponential import exp
from lanewise.kernels.math.floats import format_of, polynomial
from lanewise.targets.target import Target

_UNDERFLOW = 40  # beyond it both functions' tails are 0, and its square is still finite


def _scaled_tail(a: Expr, unit: float = 1) -> Expr:
    """erfc(z) exp(z**2) at z = a / unit, for a finite a that is not negative."""
    inverse = 1 / ops.muladd(a, 1 / unit, 4)
    t = ops.muladd(a, inverse * (2 / unit), -1)
    scaled = polynomial(t, coefficients.ERFCX[a.type.bits]) * inverse
    return ops.select(a < format_of(a).epsilon / 8, 1, scaled)


def _times_gaussian(factor: Expr, a: Expr, rate: float, target: Target) -> Expr:
    """factor exp(rate a**2). The square's rounding would grow with its size, so it is kept."""
    square, error = exact.product(a, a, target)
    return ops.muladd(factor * rate, error, factor) * exp(square * rate, target)


@function(cost=45, typing=Typing.FLOAT)
def erfc(x: Expr, target: Target) -> Expr:
    a = ops.minimum(_UNDERFLOW, abs(x))
    tail = _times_gaussian(_scaled_tail(a), a, -1, target)
    return ops.select(x < 0, 2 - tail, tail)


@function(cost=45, typing=Typing.FLOAT)
def erfcx(x: Expr, target: Target) -> Expr:
    """erfc(x) exp(x**2)."""
    a, limit = ops.minimum(_UNDERFLOW, abs(x)), 4 / format_of(x).epsilon ** 2
    scaled = ops.select(abs(x) > limit, 1 / math.sqrt(math.pi) / abs(x), _scaled_tail(abs(x)))
    twice = _times_gaussian(const(x.type, 2), a, 1, target)
    return ops.select(x < 0, twice - scaled, scaled)


@function(cost=45, typing=Typing.FLOAT)
def ndtr(x: Expr, target: Target) -> Expr:
    """The chance that a standard normal is below x."""
    a = ops.minimum(_UNDERFLOW, abs(x))
    tail = _times_gaussian(0.5 * _scaled_tail(a, math.sqrt(2)), a, -0.5, target)
    return ops.select(x < 0, tail, 1 - tail)
