"""Activations made of straight pieces."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.types import Kind
from lanewise.kernels.functions import Typing, function
from lanewise.kernels.math.floats import rounded_like
from lanewise.targets.target import Target


@function(cost=1, typing=Typing.COMMON)
def relu(x: Expr, slope: Expr, target: Target) -> Expr:
    if x.type.kind in (Kind.BOOL, Kind.UINT):
        return x
    if slope.value == 0:
        return ops.maximum(0, x)
    negative = x
    if x.type.is_float and slope.value is None:  # a slope of 0 takes -inf to 0, not to NaN
        floor = ops.select(ops.eq(slope, 0), const(x.type, 0), -math.inf)
        negative = ops.maximum(floor, x)
    return ops.select(x < 0, negative * slope, x)


@function(cost=3, typing=Typing.FLOAT)
def hardsigmoid(x: Expr, alpha: Expr, beta: Expr, target: Target) -> Expr:
    if not target.has_fma and alpha.value == rounded_like(x, 1 / 6) and beta.value == 0.5:
        return ops.clamp(x + 3, 0, 6) * alpha  # a rounded x / 6 would cancel against 0.5
    return ops.clamp(ops.muladd(x, alpha, beta), 0, 1)


@function(cost=6, typing=Typing.FLOAT)
def hardswish(x: Expr, alpha: Expr, beta: Expr, target: Target) -> Expr:
    gate = hardsigmoid(x, alpha, beta, target)
    return ops.select(ops.eq(gate, 0), 0, x * gate)
