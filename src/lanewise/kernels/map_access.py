"""Operands whose elements lie a small, fixed number apart, read with whole loads and a shuffle."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, index
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.runtime.views import View

_STEPS = (-1, 2, 3, 4)


@dataclass(frozen=True)
class SteppedOperand(Operand):
    step: int  # in elements

    def declare(self, b: Builder, name: str, rank: int) -> Cursor:
        plain = super().declare(b, name, rank)
        strides = (*plain.strides[:-1], index(self.step * self.type.bytes))
        return _SteppedCursor(b, self, plain.pointer, strides)


def operand_of(view: View) -> Operand:
    """As `Operand.of`, but it knows small steps."""
    plain = Operand.of(view)
    step, remainder = divmod(view.strides[-1], view.dtype.itemsize)
    if plain.access is Access.STRIDED and not remainder and step in _STEPS:
        return SteppedOperand(plain.type, plain.access, step)
    return plain


class _SteppedCursor(Cursor):
    operand: SteppedOperand

    def load(self, lanes: int, count: Value | None = None) -> Expr:
        if count is not None or lanes == 1:
            return super().load(lanes, count)
        step, type = self.operand.step, self.operand.type.with_lanes(lanes)
        if step == -1:
            whole = self.b.load(type, self.moved(-1, lanes - 1).pointer)
            return ops.lanes_of(whole, lanes - 1, lanes, -1)
        # The last load ends at the last element wanted, beyond which the array may end.
        last = (lanes - 1) * step + 1 - lanes
        starts = [min(part * lanes, last) for part in range(step)]
        parts = [self.b.load(type, self.pointer + start * type.element_bytes) for start in starts]
        places = range(0, lanes * step, step)
        return ops.shuffle(parts, (p + p // lanes * lanes - starts[p // lanes] for p in places))

    def store(self, value: Expr, count: Value | None = None) -> None:
        lanes = value.type.lanes
        if count is None and self.operand.step == -1:
            reversed_lanes = ops.lanes_of(value, lanes - 1, lanes, -1)
            self.b.store(self.moved(-1, lanes - 1).pointer, reversed_lanes)
        else:
            super().store(value, count)
