"""Indices that a GPU kernel reads from memory, each of which moves an array along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.gpu.builder import GpuBuilder
from lanewise.ir.types import BOOL, U64
from lanewise.kernels.gpu.items import order_and_lanes
from lanewise.kernels.map.fetching import axis_size, axis_stride
from lanewise.kernels.map.gathers import OUT_OF_RANGE, from_start
from lanewise.kernels.operands import Access, Cursor, Operand, view_arguments
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import View


class Picked(NamedTuple):
    """An index that is out of range counts as 0."""

    offset: Expr  # in bytes
    number: Expr  # of the element among those of the picked axes, in C order
    is_inside: Expr


@dataclass(frozen=True)
class Picker:
    indices: tuple[Operand, ...]
    reports: bool  # which makes the call wait for the device

    def declare(self, b: GpuBuilder, rank: int) -> list[Cursor]:
        return [each.declare(b, f"indices{n}", rank) for n, each in enumerate(self.indices)]

    def picked(self, b: GpuBuilder, cursors: Sequence[Cursor]) -> Picked:
        offset, number, are_inside = index(0), index(0), const(BOOL, 1)
        for axis, cursor in enumerate(cursors):
            given, size = cursor.load(1), axis_size(b, axis)
            position = b.let(from_start(given, size))
            is_inside = b.let(ops.cast(position, U64) < ops.cast(size, U64))
            if self.reports:
                field = "culprit" if given.type.is_signed else "culprit_unsigned"
                message = OUT_OF_RANGE.replace("culprit#", field).replace("#", str(axis))
                with b.when(~is_inside):
                    b.report(message, culprit=given)
            position = b.let(ops.select(is_inside, position, 0))
            offset, number = offset + position * axis_stride(b, axis), number * size + position
            are_inside &= is_inside
        return Picked(offset, number, are_inside)


class IndexedAxes(NamedTuple):
    """The axes of an array that indices pick from."""

    sizes: Sequence[int]
    strides: Sequence[int]

    def may_be_missed(self, indices: Sequence[View]) -> bool:
        return not all(map(_is_surely_inside, indices, self.sizes))

    def arguments(self, indices: Sequence[View]) -> dict[str, int | View]:
        arguments: dict[str, int | View] = {}
        for n, (view, size, stride) in enumerate(zip(indices, *self, strict=True)):
            arguments |= view_arguments(f"indices{n}", view)
            arguments |= {f"axis_size{n}": size, f"axis_stride{n}": stride}
        return arguments

    def lanes(
        self, array: View, indices: Sequence[View], others: Sequence[View], settings: Settings
    ) -> int:
        """The first of the `others` leads. A vector needs one index for all its lanes."""
        if any(Operand.of(view).access is not Access.BROADCAST for view in indices):
            return 1
        shape, strides = (*self.sizes, *array.shape), (*self.strides, *array.strides)
        whole = replace(array, shape=shape, strides=strides)
        return order_and_lanes(others[0], [whole, *others], settings)[1]


def _is_surely_inside(indices: View, size: int) -> bool:
    if indices.dtype.kind == "u" and size >= 256**indices.dtype.itemsize:
        return True
    if not indices.is_constant:
        return False
    once = indices.array()[tuple(slice(None if stride else 1) for stride in indices.strides)]
    return -size <= int(once.min()) and int(once.max()) < size
