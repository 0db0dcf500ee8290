"""Strided arrays as kernels see them. Vectors run along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, index
from lanewise.ir.types import I64, Kind, Type, stored_type
from lanewise.passes.strided_loads import small_step
from lanewise.runtime.memory.views import CACHE_LINE, View


class Access(Enum):
    DENSE = "dense"
    BROADCAST = "broadcast"
    STRIDED = "strided"


@dataclass(frozen=True)
class Operand:
    """What code must know of an array: its type, and how its last axis lies."""

    type: Type
    access: Access
    step: int = 0  # the stride of a STRIDED operand in elements, where the code fixes it

    @staticmethod
    def of(view: View) -> Operand:
        if view.shape[-1] == 1 or view.strides[-1] == view.dtype.itemsize:
            access = Access.DENSE
        else:
            access = Access.STRIDED if view.strides[-1] else Access.BROADCAST
        return Operand(stored_type(view.dtype), access)

    @staticmethod
    def stepped(view: View) -> Operand:
        """As `of`, but a small stride is fixed in the code, which then loads faster."""
        plain = Operand.of(view)
        if plain.access is not Access.STRIDED:
            return plain
        return replace(plain, step=small_step(view.strides[-1], view.dtype.itemsize))

    def with_zero_fill(self) -> Operand:
        """One whose partial loads end in zeros. A broadcast would fill all lanes."""
        return Operand(self.type, Access.STRIDED) if self.access is Access.BROADCAST else self

    def declare(self, b: Builder, name: str, rank: int) -> Cursor:
        """Add the parameters that `view_arguments` binds."""
        strides = [b.integer(f"{name}_stride{axis}") for axis in range(rank - 1)]
        if self.step:
            strides.append(index(self.step * self.type.bytes))
        elif self.access is Access.STRIDED:
            strides.append(b.integer(f"{name}_stride{rank - 1}"))
        else:
            strides.append(index(self.type.bytes if self.access is Access.DENSE else 0))
        return Cursor(b, self, b.pointer(name), tuple(strides))


def view_arguments(name: str, view: View) -> dict[str, int | View]:
    return {name: view, **{f"{name}_stride{axis}": s for axis, s in enumerate(view.strides)}}


def numbered_arguments(stem: str, views: Sequence[View]) -> dict[str, int | View]:
    """The `view_arguments` of each, under the stem and its position: `in0`, `in1`..."""
    arguments: dict[str, int | View] = {}
    for position, view in enumerate(views):
        arguments |= view_arguments(f"{stem}{position}", view)
    return arguments


@dataclass(frozen=True)
class Cursor:
    """A position in an operand."""

    b: Builder
    operand: Operand
    pointer: Expr
    strides: tuple[Expr, ...]

    def moved(self, axis: int, distance: Value) -> Cursor:
        return self.shifted(self.strides[axis] * distance)

    def shifted(self, offset: Expr) -> Cursor:
        return replace(self, pointer=self.pointer + offset)

    def at(self, indices: Sequence[Value]) -> Cursor:
        """Moved along the leading axes, with the address computed here."""
        pointer = self.pointer
        for stride, distance in zip(self.strides, indices, strict=False):
            pointer += stride * distance
        return replace(self, pointer=self.b.let(pointer))

    def load(self, lanes: int, count: Value | None = None) -> Expr:
        """A broadcast operand is read whatever `count` is, so its row must exist."""
        type = self.operand.type
        if self.operand.access is Access.BROADCAST:
            return broadcast(self.b.load(type, self.pointer), lanes)
        return self.b.load(type.with_lanes(lanes), self.pointer, count, self.strides[-1])

    def store(self, value: Expr, count: Value | None = None) -> None:
        self.b.store(self.pointer, value, count, self.strides[-1])

    def prefetch(self, lanes: int, level: int) -> None:
        for line in range(0, lanes * self.operand.type.bytes, CACHE_LINE):
            self.b.prefetch(self.pointer + line, level)

    def stream(self, value: Expr) -> None:
        """As `store`, but it bypasses the caches if it fills whole lines."""
        if self.operand.access is not Access.DENSE or value.type.bytes % CACHE_LINE:
            self.store(value)
            return
        b, value, pointer = self.b, self.b.let(value), self.b.let(self.pointer)
        b.branch(
            ops.eq(ops.cast(pointer, I64) & CACHE_LINE - 1, 0),
            lambda: b.store(pointer, value, streaming=True),
            lambda: b.store(pointer, value),
        )


def quotient(position: Expr, size: Value) -> Expr:
    """`position // size`, neither of them negative, without the cost of a signed division."""
    unsigned = position.type.with_kind(Kind.UINT)
    divisor = ops.bitcast(size, unsigned) if isinstance(size, Expr) else size
    return ops.bitcast(ops.bitcast(position, unsigned) // divisor, position.type)


def unravel(b: Builder, flat: Expr, inner_sizes: Sequence[Value]) -> list[Expr]:
    """A C-order position as indices, given the sizes of all axes but the outermost."""
    indices = []
    for size in reversed(inner_sizes):
        outer = b.let(quotient(flat, size))
        indices.append(b.let(flat - outer * size))
        flat = outer
    return [flat, *reversed(indices)]
