"""Typed patterns over expressions. They name element types, and match any number of lanes.

`u8.a` matches any expression of u8 lanes and binds it to the name `a`; `any_.a` takes every type.
A name that occurs twice matches one expression. A number matches a constant of that value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Type,
)

Bindings: TypeAlias = dict[str, Expr]
Operand: TypeAlias = "Pattern | int | float"
Elements: TypeAlias = "Type | Iterable[Type] | None"  # None stands for all

SIGNED = (I8, I16, I32, I64)
UNSIGNED = (U8, U16, U32, U64)
INTEGERS = SIGNED + UNSIGNED
NARROW_INTEGERS = (U8, I8, U16, I16, U32, I32)  # those that can be widened, the narrowest first
FLOATS = (F32, F64)

_COMMUTES = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE, Op.ABSD})
_COMMUTES_FOR_INTEGERS = frozenset({Op.MIN, Op.MAX})


def commutes(node: Expr) -> bool:
    return node.op in _COMMUTES or (node.op in _COMMUTES_FOR_INTEGERS and node.type.is_integer)


class Pattern:
    """Matches a node of one of `ops` and `elements` whose operands match `args`."""

    __slots__ = ("args", "elements", "factor", "name", "ops")

    def __init__(
        self,
        ops: tuple[Op, ...] | None = None,
        args: Iterable[Operand] = (),
        elements: Elements = None,
        name: str | None = None,
        factor: int = 1,
    ) -> None:
        """With no `args` any operands match. A reduction must sum a multiple of `factor` lanes."""
        self.ops, self.name, self.factor = ops, name, factor
        self.args = tuple([arg if isinstance(arg, Pattern) else NumberPattern(arg) for arg in args])
        self.elements = (elements,) if isinstance(elements, Type) else tuple(elements or ()) or None

    def may_match(self, op: Op, type: Type) -> bool:
        """Whether the pattern's root admits such a node."""
        return (self.ops is None or op in self.ops) and (
            self.elements is None or type.element in self.elements
        )

    def match(self, node: Expr, bindings: Bindings) -> bool:
        """Add to `bindings`, which are spoiled where the match fails."""
        if self.ops is not None and node.op not in self.ops:
            return False
        if self.elements is not None and node.type.element not in self.elements:
            return False
        if self.factor > 1 and node.args[0].type.lanes % (node.type.lanes * self.factor):
            return False
        return (not self.args or self.match_operands(node, bindings)) and self.bind(node, bindings)

    def match_operands(self, node: Expr, bindings: Bindings) -> bool:
        if len(self.args) == 2 and commutes(node):
            first, second = self.args
            for left, right in (node.args, node.args[::-1]):
                trial = bindings.copy()
                if first.match(left, trial) and second.match(right, trial):
                    bindings.update(trial)
                    return True
            return False
        if len(self.args) != len(node.args):
            return False
        for pattern, operand in zip(self.args, node.args, strict=True):
            if not pattern.match(operand, bindings):
                return False
        return True

    def bind(self, node: Expr, bindings: Bindings) -> bool:
        return self.name is None or bindings.setdefault(self.name, node) is node

    def __add__(self, other: Operand) -> Pattern:
        return node(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> Pattern:
        return node(Op.SUB, self, other)

    def __mul__(self, other: Operand) -> Pattern:
        return node(Op.MUL, self, other)

    def __and__(self, other: Operand) -> Pattern:
        return node(Op.AND, self, other)

    def __rshift__(self, other: Operand) -> Pattern:
        return node(Op.SHR, self, other)

    def __abs__(self) -> Pattern:
        return node(Op.ABS, self)


class NumberPattern(Pattern):
    __slots__ = ("number",)

    def __init__(self, number: int | float) -> None:
        super().__init__((Op.CONST,))
        self.number = number

    def match(self, node: Expr, bindings: Bindings) -> bool:
        return node.op is Op.CONST and bool(node.value == self.number)


class Wildcards:
    """Each attribute is a pattern that binds the attribute's name."""

    def __init__(self, elements: Elements, ops: tuple[Op, ...] | None = None) -> None:
        self._elements, self._ops = elements, ops

    def __getattr__(self, name: str) -> Pattern:
        if name.startswith("_"):
            raise AttributeError(name)
        return Pattern(self._ops, (), self._elements, name)


any_, integer, real = Wildcards(None), Wildcards(INTEGERS), Wildcards(FLOATS)
signed, unsigned, boolean = Wildcards(SIGNED), Wildcards(UNSIGNED), Wildcards(BOOL)
i8, i16, i32, i64 = map(Wildcards, SIGNED)
u8, u16, u32, u64 = map(Wildcards, UNSIGNED)
f16, bf16, f32, f64 = map(Wildcards, (F16, BF16, F32, F64))
constant = Wildcards(None, (Op.CONST,))


def node(
    op: Op | Iterable[Op], *args: Operand, of: Elements = None, name: str | None = None
) -> Pattern:
    """A node of this operation, or one of these, whose own element type is among `of`."""
    return Pattern((op,) if isinstance(op, Op) else tuple(op), args, of, name)


def cast(operand: Pattern, to: Elements = None) -> Pattern:
    return node(Op.CAST, operand, of=to)


def saturating_cast(operand: Pattern, to: Elements = None) -> Pattern:
    return node(Op.SATURATING_CAST, operand, of=to)


def reduce_add(
    operand: Pattern, factor: int, of: Elements = None, name: str | None = None
) -> Pattern:
    """A sum over `factor` neighbours or a multiple of that: see `passes.reductions.finish_sum`."""
    return Pattern((Op.REDUCE_ADD,), (operand,), of, name, factor)


Build: TypeAlias = Callable[..., "Expr | None"]
