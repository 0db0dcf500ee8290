"""The inverse trigonometric functions."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.kernels.functions import function
from lanewise.kernels.math import coefficients
from lanewise.kernels.math.exact import split_constant
from lanewise.kernels.math.floats import bits_of, flip_sign, nan_where, polynomial
from lanewise.targets.target import Target


def _taken_from_pi(angle: Expr, share: float = 1) -> Expr:
    high, low = split_constant(angle, coefficients.PI)
    return high * share - (angle - low * share)


def _arctan_up_to_one(t: Expr) -> Expr:
    z = t * t
    return ops.muladd(t * z, polynomial(z, coefficients.ARCTAN[t.type.bits]), t)


@function(cost=25)
def arctan(x: Expr, target: Target) -> Expr:
    a = abs(x)
    angle = _arctan_up_to_one(ops.minimum(1 / a, a))
    return flip_sign(ops.select(a > 1, _taken_from_pi(angle, 0.5), angle), x)


@function(cost=35)
def arctan2(y: Expr, x: Expr, target: Target) -> Expr:
    rise, run = abs(y), abs(x)
    ratio = ops.minimum(rise, run) / ops.maximum(rise, run)
    ratio = ops.select(ops.eq(rise, 0), 0, ops.select(ops.eq(rise, run), 1, ratio))
    angle = ops.select(ops.eq(ratio, 1), math.pi / 4, _arctan_up_to_one(ratio))
    angle = ops.select(rise > run, _taken_from_pi(angle, 0.5), angle)
    angle = ops.select(bits_of(x) < 0, _taken_from_pi(angle), angle)
    return nan_where(ops.ne(x, x) | ops.ne(y, y), flip_sign(angle, y))


def _folded_arcsin(a: Expr) -> Expr:
    """arcsin(a) up to 1/2, and beyond that half of arccos(a)."""
    z = ops.select(a > 0.5, ops.muladd(a, -0.5, 0.5), a * a)
    s = ops.select(a > 0.5, ops.unary(Op.SQRT, z), a)
    return ops.muladd(s * z, polynomial(z, coefficients.ARCSIN[a.type.bits]), s)


@function(cost=25)
def arcsin(x: Expr, target: Target) -> Expr:
    angle = _folded_arcsin(abs(x))
    return flip_sign(ops.select(abs(x) > 0.5, _taken_from_pi(angle + angle, 0.5), angle), x)


@function(cost=28)
def arccos(x: Expr, target: Target) -> Expr:
    angle = _folded_arcsin(abs(x))
    near_an_end = ops.select(x < 0, _taken_from_pi(angle + angle), angle + angle)
    return ops.select(abs(x) > 0.5, near_an_end, _taken_from_pi(flip_sign(angle, x), 0.5))
