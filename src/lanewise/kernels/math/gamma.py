"""The logarithm of the gamma function's magnitude."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.floats import polynomial
from lanewise.kernels.math.logarithm import log
from lanewise.targets.target import Target

_STIRLING_FROM = 7.5


def _of_positive(x: Expr, target: Target) -> Expr:
    """A small x is brought next to 2 by gamma(x + 1) = x gamma(x). Both ways share a logarithm."""
    bits, is_large = x.type.bits, x >= _STIRLING_FROM
    whole = ops.unary(Op.ROUND, x)
    factors = ops.select(whole < 2, ops.select(whole < 1, ops.muladd(x, x, x), x), 1)
    for k in range(1, 6):
        factors = ops.select(whole > k + 1, factors * (x - k), factors)
    logarithm, z = log(ops.select(is_large, x, factors), target), x - whole
    near_two = polynomial(z, coefficients.LOG_GAMMA[bits])
    small = ops.muladd(z, near_two, ops.select(whole < 2, -logarithm, logarithm))
    inverse = 1 / x
    series = polynomial(inverse * inverse, coefficients.STIRLING[bits])
    rest = ops.muladd(inverse, series, (math.log(2 * math.pi) - 1) / 2)
    return ops.select(is_large, ops.muladd(x - 0.5, logarithm - 1, rest), small)


@function(cost=100, typing=Typing.FLOAT)
def gammaln(x: Expr, target: Target) -> Expr:
    """Below 0 it uses gamma(x) gamma(1 - x) = pi / sin(pi x)."""
    positive = _of_positive(ops.select(x < 0, 1 - x, x), target)
    r = abs(x - ops.unary(Op.ROUND, x))
    sine = ops.muladd(r * r * r, polynomial(r * r, coefficients.SIN_PI[x.type.bits]), r)
    reflected = ops.select(ops.eq(r, 0), math.inf, -log(sine, target) - positive)
    return ops.select(ops.eq(abs(x), math.inf), x, ops.select(x < 0, reflected, positive))
