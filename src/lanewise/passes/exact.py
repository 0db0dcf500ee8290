"""Patterns over the integers of mathematics, whatever types the program computes them in.

`exact(u8.a + u8.b)` matches a sum that cannot wrap, of two values that are at hand as u8, through
any casts that keep values. So one rule serves `a.astype(int16) + b` and `a.astype(int64) + b`.
"""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import Type
from lanewise.passes.bounds import fits, never_wraps
from lanewise.rewrite.pattern import Bindings, NumberPattern, Pattern


def peeled(x: Expr) -> Expr:
    """The integer `x` without the casts around it that keep its value and do not narrow it."""
    while x.op is Op.CAST:
        source = x.args[0]
        if not source.type.is_integer or source.type.bits > x.type.bits or not fits(source, x.type):
            break
        x = source
    return x


def narrowed(x: Expr, element: Type) -> Expr | None:
    """The value of `x` as `element`, if it fits and no vector must be narrowed to get it."""
    if not fits(x, element):
        return None
    type = element.with_lanes(x.type.lanes)
    if x.type is type:
        return x
    if x.op is Op.CONST:
        return const(type, x.value)
    if x.op is Op.BROADCAST:
        return broadcast(ops.cast(peeled(x.args[0]), element), type.lanes)
    source = peeled(x)
    return ops.cast(source, element) if source.type.bits <= element.bits else None


class Exact(Pattern):
    """A leaf binds its value in the first of its element types that can have it."""

    __slots__ = ()

    def may_match(self, op: Op, type: Type) -> bool:
        return type.is_integer and (self.ops is None or op in self.ops)

    def match(self, node: Expr, bindings: Bindings) -> bool:
        if not node.type.is_integer:
            return False
        if self.ops is None and self.elements is not None:
            for element in self.elements:
                if (value := narrowed(node, element)) is not None:
                    return self.bind(value, bindings)
            return False
        node = peeled(node)
        if self.ops is not None and (node.op not in self.ops or not never_wraps(node)):
            return False
        if self.factor > 1 and node.args[0].type.lanes % (node.type.lanes * self.factor):
            return False
        return (not self.args or self.match_operands(node, bindings)) and self.bind(node, bindings)


def exact(pattern: Pattern) -> Pattern:
    if isinstance(pattern, NumberPattern):
        return pattern
    operands = map(exact, pattern.args)
    return Exact(pattern.ops, operands, pattern.elements, pattern.name, pattern.factor)
