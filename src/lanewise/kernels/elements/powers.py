"""Powers of integers and of floats. Literal operands give cheaper code."""

from __future__ import annotations

import math

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.functions import function
from lanewise.kernels.math.exponential import exp2
from lanewise.kernels.math.roots import real_power
from lanewise.targets.target import Target

_LARGEST_FLOAT_PRODUCT = 4  # more roundings could pass 4 ULP


@function(cost=90)
def power(x: Expr, y: Expr, target: Target) -> Expr:
    if y.value == 0.5:  # NumPy too takes the square root, whose -0 and -inf differ from pow's
        return ops.unary(Op.SQRT, x)
    return float_power(x, y, target) if x.type.is_float else _integer_power(x, y)


@function(cost=180)
def float_power(x: Expr, y: Expr, target: Target) -> Expr:
    if y.value in range(_LARGEST_FLOAT_PRODUCT + 1):
        return _by_squaring(x, int(y.value))
    if y.value in (-1, -2):
        return _by_squaring(1 / x, int(-y.value))
    if y.value == 0.5:
        return ops.select(ops.eq(x, -math.inf), math.inf, abs(ops.unary(Op.SQRT, x)))
    if y.value == -0.5:
        return ops.select(ops.eq(x, -math.inf), 0, abs(1 / ops.unary(Op.SQRT, x)))
    if y.value in (1.5, -1.5):
        base = x if y.value > 0 else 1 / x  # in this order, only a result can overflow
        root = abs(base * ops.unary(Op.SQRT, base))
        return ops.select(ops.eq(x, -math.inf), math.inf if y.value > 0 else 0, root)
    return exp2(y, target) if x.value == 2 else real_power(x, y, target)


def strict_power(x: Expr, y: Expr, target: Target) -> Expr | None:
    """A float power that takes only NumPy's shortcuts, each of which rounds once. None if the
    exponent is a literal for which the plain function does just that."""
    if y.value in (-1, 0, 0.5, 1, 2):
        return None
    result = real_power(x, y, target)
    if y.value is None:
        for exponent in (-1, 0.5, 2):
            shortcut = float_power(x, const(y.type, exponent), target)
            result = ops.select(ops.eq(y, exponent), shortcut, result)
    return result


def _by_squaring(x: Expr, exponent: int) -> Expr:
    if exponent == 0:
        return const(x.type, 1)
    result = x
    for digit in f"{exponent:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def _integer_power(x: Expr, y: Expr) -> Expr:
    """It wraps. A negative exponent, for which NumPy raises, gives the power rounded towards 0."""
    if y.op is Op.CONST and y.value >= 0:
        return _by_squaring(x, y.value)
    result, square = const(x.type, 1), x
    for bit in range(x.type.bits):
        result = ops.select(ops.ne(y & 1 << bit, 0), result * square, result)
        square = square * square
    if not x.type.is_signed:
        return result
    return ops.select((y < 0) & ops.ne(abs(x), 1), 0, result)
