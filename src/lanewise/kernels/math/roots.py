"""Roots and general powers."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.functions import function
from lanewise.kernels.math import coefficients, exact
from lanewise.kernels.math import exponential as exps
from lanewise.kernels.math.floats import flip_sign, format_of, nan_where, polynomial
from lanewise.kernels.math.logarithm import decompose, precise_log
from lanewise.targets.target import Target


@function(cost=35)
def cbrt(x: Expr, target: Target) -> Expr:
    a = abs(x)
    exponent, f = decompose(a)
    # Taylor's series of log2(1 + f) is a good enough start for Newton's method.
    series = [exps.LOG2_E * (-1) ** k / (k + 1) for k in range(4)]
    root = exps.exp2(ops.muladd(f, polynomial(f, series), exponent) * (1 / 3), target)
    for _ in range(2 if x.type.bits == 32 else 3):
        root = ops.muladd(a / (root * root) - root, 1 / 3, root)
    return ops.select((a > 0) & (a < math.inf), flip_sign(root, x), x)


@function(cost=20)
def hypot(x: Expr, y: Expr, target: Target) -> Expr:
    form = format_of(x)
    large, small = ops.maximum(abs(x), abs(y)), ops.minimum(abs(y), abs(x))
    edge, far = 2.0 ** (form.bias // 3), 2.0 ** (form.bias * 3 // 4)

    def by_size(if_large: float, if_small: float) -> Expr:
        other = ops.select(large < 1 / edge, const(x.type, if_small), 1)
        return ops.select(large > edge, if_large, other)

    scale = by_size(1 / far, far)  # so that the squares neither overflow nor vanish
    a, b = large * scale, small * scale
    length = ops.unary(Op.SQRT, ops.muladd(a, a, b * b)) * by_size(far, 1 / far)
    return ops.select(ops.eq(abs(x), math.inf) | ops.eq(abs(y), math.inf), math.inf, length)


def real_power(x: Expr, y: Expr, target: Target) -> Expr:
    """C's pow, with its special values."""
    a = abs(x)
    limit = ops.select((a < 1) ^ (y < 0), const(x.type, 0), math.inf)
    size = ops.select(ops.eq(a, 0) | ops.eq(a, math.inf), limit, _positive_power(a, y, target))
    is_whole = ops.eq(ops.unary(Op.ROUND, y), y)
    is_odd = is_whole & ops.ne(ops.unary(Op.ROUND, y * 0.5) * 2, y)
    undefined = ops.ne(x, x) | ops.ne(y, y) | ((x < 0) & (a < math.inf) & ~is_whole)
    result = nan_where(undefined, ops.select(is_odd, flip_sign(size, x), size))
    return ops.select(ops.eq(y, 0) | ops.eq(x, 1), 1, result)


def _positive_power(a: Expr, y: Expr, target: Target) -> Expr:
    """exp(y log(a)), carrying the low part that the exponential would magnify."""
    enough = 2.0**12 / format_of(a).epsilon  # to overflow or underflow for any a but 1
    y = ops.clamp(y, -enough, enough)
    log, log_low = exact.ordered_sum(*precise_log(a, target))
    product, product_low = exact.product(y, log, target)
    low, high = exps.exponent_range(a)
    z = ops.clamp(product, low * exps.LN2, high * exps.LN2)
    z_low = ops.select(ops.eq(z, product), ops.muladd(y, log_low, product_low), 0)

    steps = exps.wide_steps(z, exps.LOG2_E)
    ln2, ln2_low = exps.ln2_parts(a)
    r, r_low = exact.ordered_sum(
        ops.muladd(steps.whole, -ln2, z), ops.muladd(steps.whole, -ln2_low, z_low)
    )
    # Rounding only the last sum makes a result such as 10**2 exact.
    first, first_low = exact.ordered_sum(1, r)
    rest = ops.muladd(r * r, polynomial(r, coefficients.EXPM1[a.type.bits]), first_low + r_low)
    return exps.scaled(first + rest, steps, target)
