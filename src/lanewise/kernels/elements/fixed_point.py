"""Integer arithmetic that cannot wrap."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary
from lanewise.ir.opcodes import Op
from lanewise.kernels.elements.arithmetic import divide
from lanewise.kernels.functions import Typing, function
from lanewise.targets.target import Target


@function(cost=2, typing=Typing.OWN)
def absd(a: Expr, b: Expr, target: Target) -> Expr:
    return ops.absd(a, b)


@function(cost=1, typing=Typing.INTEGER)
def saturating_add(a: Expr, b: Expr, target: Target) -> Expr:
    return binary(Op.SATURATING_ADD, a, b)


@function(cost=1, typing=Typing.INTEGER)
def saturating_sub(a: Expr, b: Expr, target: Target) -> Expr:
    return binary(Op.SATURATING_SUB, a, b)


@function(cost=1, typing=Typing.INTEGER)
def rounding_average(a: Expr, b: Expr, target: Target) -> Expr:
    return binary(Op.ROUNDING_AVERAGE, a, b)


@function(cost=1, typing=Typing.FLOAT)
def multiply_add(a: Expr, b: Expr, c: Expr, target: Target) -> Expr:
    """Fused where the target can, even before a rounding to integers, where `a * b + c` is not."""
    return ops.muladd(a, b, c)


@function(cost=10, typing=Typing.OWN)
def quantize(x: Expr, scale: Expr, zero_point: Expr, target: Target) -> Expr:
    """The float that `evaluate` then rounds and saturates to the term's type."""
    steps = divide(x, scale, target)
    return steps if zero_point.value == 0 else ops.unary(Op.ROUND, steps) + zero_point
