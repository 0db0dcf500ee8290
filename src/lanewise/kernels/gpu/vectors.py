"""When a GPU kernel may use vectors, which must be aligned, and 32-bit counters."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.ir.gpu.statements import CHUNK
from lanewise.ir.types import I64, U32, Type
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import Argument, View

# What a 32-bit counter may reach, with room for the steps that overshoot it.
MOST_POSITIONS = 2**31 - 2**16


class UnalignedSettings(Settings):
    """For a call in which some device array does not start on a multiple of CHUNK bytes."""


def counter_type(*counts: int) -> Type:
    return U32 if max(counts) <= MOST_POSITIONS else I64


def rows_are_aligned(view: View, alignment: int, settings: Settings) -> bool:
    if isinstance(settings, UnalignedSettings) and isinstance(view.buffer, Argument):
        return False
    outer = (s for n, s in zip(view.shape[:-1], view.strides[:-1], strict=True) if n > 1)
    return all(distance % alignment == 0 for distance in (view.offset, *outer))


def vector_lanes(views: Iterable[View], settings: Settings, most: int = CHUNK) -> int:
    """The most lanes in which the rows of all the dense views can be moved."""
    dense = [view for view in views if Operand.of(view).access is Access.DENSE]
    widest = max((view.dtype.itemsize for view in dense), default=CHUNK)
    lanes = min(max(settings.target.vector_bytes // widest, 1), most)
    while lanes > 1 and not all(
        rows_are_aligned(view, lanes * view.dtype.itemsize, settings) for view in dense
    ):
        lanes //= 2
    return lanes


def dividing(lanes: int, size: int) -> int:
    """`lanes`, a power of two, lowered until it divides `size`."""
    return min(lanes, size & -size) if size else 1
