"""Pure, immutable, interned expressions."""

from __future__ import annotations

import struct
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any, TypeAlias
from weakref import _remove_dead_weakref, ref  # type: ignore[attr-defined]

import numpy as np

from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, I64, Kind, Type

Value: TypeAlias = "Expr | int | float"  # a number takes the type of the expression beside it


class _Entry(ref["Expr"]):
    __slots__ = ("key",)
    key: Hashable


# A WeakValueDictionary is three times slower, and lets two threads each make the same node.
_interned: dict[Hashable, _Entry] = {}


def _forget(entry: _Entry, table: Any = _interned, remove: Any = _remove_dead_weakref) -> None:
    remove(table, entry.key)  # the defaults outlive the module's globals at exit


class Expr:
    """A node. Equal nodes are one object, so `==` is identity: `eq` and `ne` compare values."""

    __slots__ = ("__weakref__", "args", "attr", "bounds", "op", "type")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to our operators

    op: Op
    type: Type
    args: tuple[Expr, ...]
    attr: Any
    bounds: tuple[int, int] | None  # where passes/bounds.py remembers its answer

    def __new__(cls, op: Op, type: Type, args: tuple[Expr, ...] = (), attr: Any = None) -> Expr:
        key = (op, type, args, attr)
        entry = _interned.get(key)
        if entry is not None and (known := entry()) is not None:
            return known
        self = object.__new__(cls)
        self.op, self.type, self.args, self.attr = key
        self.bounds = None
        entry = _Entry(self, _forget)
        entry.key = key
        while (known := _interned.setdefault(key, entry)()) is None:  # another thread may be first
            _remove_dead_weakref(_interned, key)
        return known

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return self if args == self.args else Expr(self.op, self.type, args, self.attr)

    @property
    def value(self) -> Any:
        """The number that a CONST holds, and None for any other node."""
        return from_bits(self.type, self.attr) if self.op is Op.CONST else None

    def __repr__(self) -> str:
        printer = ExprPrinter()
        name = printer.expr(self, "")
        return "; ".join(printer.lines) or name

    def __bool__(self) -> bool:
        raise TypeError("an IR expression has no truth value while the kernel is being built")

    def __add__(self, other: Value) -> Expr:
        return _offset(self, other) if self.type.is_pointer else binary(Op.ADD, self, other)

    def __radd__(self, other: Value) -> Expr:
        return binary(Op.ADD, other, self)

    def __sub__(self, other: Value) -> Expr:
        return _offset(self, -other) if self.type.is_pointer else binary(Op.SUB, self, other)

    def __rsub__(self, other: Value) -> Expr:
        return binary(Op.SUB, other, self)

    def __mul__(self, other: Value) -> Expr:
        return binary(Op.MUL, self, other)

    def __rmul__(self, other: Value) -> Expr:
        return binary(Op.MUL, self, other)

    def __truediv__(self, other: Value) -> Expr:
        return binary(Op.DIV, self, other)

    def __rtruediv__(self, other: Value) -> Expr:
        return binary(Op.DIV, other, self)

    def __floordiv__(self, other: Value) -> Expr:
        """Division of indices, which are not negative: it truncates."""
        return binary(Op.DIV, self, other)

    def __mod__(self, other: Value) -> Expr:
        return binary(Op.REM, self, other)

    def __neg__(self) -> Expr:
        return Expr(Op.NEG, self.type, (self,))

    def __abs__(self) -> Expr:
        return Expr(Op.ABS, self.type, (self,))

    def __and__(self, other: Value) -> Expr:
        return binary(Op.AND, self, other)

    def __or__(self, other: Value) -> Expr:
        return binary(Op.OR, self, other)

    def __xor__(self, other: Value) -> Expr:
        return binary(Op.XOR, self, other)

    def __invert__(self) -> Expr:
        return binary(Op.XOR, self, -1)

    def __lshift__(self, other: Value) -> Expr:
        return binary(Op.SHL, self, other)

    def __rshift__(self, other: Value) -> Expr:
        return binary(Op.SHR, self, other)

    def __lt__(self, other: Value) -> Expr:
        return compare(Op.LT, self, other)

    def __le__(self, other: Value) -> Expr:
        return compare(Op.LE, self, other)

    def __gt__(self, other: Value) -> Expr:
        return compare(Op.LT, other, self)

    def __ge__(self, other: Value) -> Expr:
        return compare(Op.LE, other, self)


def to_bits(type: Type, number: int | float) -> int:
    if not type.is_float:
        return int(number) & (1 << type.bits) - 1
    if type.bits > 16 and abs(number) < 3e38:
        return int.from_bytes(struct.pack("<f" if type.bits == 32 else "<d", number), "little")
    with np.errstate(over="ignore"):
        return int(np.array(float(number), type.dtype).view(f"u{type.element_bytes}"))


def from_bits(type: Type, bits: int) -> int | float:
    if not type.is_float:
        return bits - (1 << type.bits) if bits > type.highest else bits
    if type.kind is Kind.BFLOAT:
        return from_bits(Type(Kind.FLOAT, 32), bits << 16)
    code = {16: "<e", 32: "<f", 64: "<d"}[type.bits]
    return float(struct.unpack(code, bits.to_bytes(type.element_bytes, "little"))[0])


def var(name: str, type: Type) -> Expr:
    return Expr(Op.VAR, type, (), name)


def placeholders(types: Iterable[Type]) -> list[Expr]:
    """Variables that stand for the operands of an instruction or a routine."""
    return [var(f"operand{position}", type) for position, type in enumerate(types)]


def const(type: Type, number: int | float) -> Expr:
    return Expr(Op.CONST, type, (), to_bits(type, number))


def index(value: Value) -> Expr:
    """An expression as it is, or a number as an i64."""
    return value if isinstance(value, Expr) else const(I64, value)


def broadcast(x: Expr, lanes: int) -> Expr:
    if x.type.lanes == lanes:
        return x
    if x.op is Op.CONST and x.type.lanes == 1:
        return Expr(Op.CONST, x.type.with_lanes(lanes), (), x.attr)
    return Expr(Op.BROADCAST, x.type.with_lanes(lanes), (x,))


def unify(*values: Value) -> tuple[Expr, ...]:
    """Give numbers the expressions' type and scalars the vectors' lanes. Nothing is promoted."""
    type = None
    for value in values:
        if isinstance(value, Expr) and (type is None or value.type.lanes > type.lanes):
            type = value.type
    type = type or I64
    unified = tuple(
        broadcast(value, type.lanes) if isinstance(value, Expr) else const(type, value)
        for value in values
    )
    for operand in unified:
        if operand.type is not type:
            raise TypeError(f"operands of types {operand.type} and {type} are mixed")
    return unified


_FOLDS = {Op.ADD: int.__add__, Op.SUB: int.__sub__, Op.MUL: int.__mul__}
_RIGHT_IDENTITY = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.DIV: 1, Op.SHL: 0, Op.SHR: 0}


def binary(op: Op, left: Value, right: Value) -> Expr:
    """A node of two operands. Trivial index arithmetic is folded, which keeps kernels small."""
    a, b = unify(left, right)
    if a.type.is_integer:
        if a.op is Op.CONST and op in (Op.ADD, Op.MUL):
            a, b = b, a
        if b.op is Op.CONST:
            if a.op is Op.CONST and op in _FOLDS:
                return const(a.type, _FOLDS[op](a.attr, b.attr))
            if b.attr == _RIGHT_IDENTITY.get(op):
                return a
            if op is Op.MUL and b.attr == 0:
                return b
    return Expr(op, a.type, (a, b))


def compare(op: Op, left: Value, right: Value) -> Expr:
    operands = unify(left, right)
    return Expr(op, BOOL.with_lanes(operands[0].type.lanes), operands)


def _offset(pointer: Expr, distance: Value) -> Expr:
    distance = index(distance)
    return pointer if distance.value == 0 else Expr(Op.OFFSET, pointer.type, (pointer, distance))


def post_order(roots: Iterable[Expr], known: Container[Expr] = ()) -> Iterator[Expr]:
    """Each node once, after its operands, without recursion. `known` nodes are not entered."""
    seen: set[Expr] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in known and node not in seen:
                seen.add(node)
                stack.append((node, iter(node.args)))
                break
        else:
            if (finished := stack.pop()[0]) is not None:
                yield finished


class ExprPrinter:
    """Writes a line for each operation, once however often it is used."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Expr, str] = {}

    def expr(self, root: Expr, indent: str) -> str:
        for node in post_order([root], self._names):
            if node.op is Op.VAR:
                self._names[node] = f"{node.attr}:{node.type}"
            elif node.op is Op.CONST:
                value = node.value
                self._names[node] = f"{node.type}({value if value == value else hex(node.attr)})"
            else:
                operands = [self._names[arg] for arg in node.args]
                if node.attr is not None:
                    operands.append(repr(node.attr))
                name = self._names[node] = f"%{len(self._names)}"
                call = f"{node.op.name.lower()}({', '.join(operands)})"
                self.lines.append(f"{indent}{name}:{node.type} = {call}")
        return self._names[root]
