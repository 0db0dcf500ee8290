"""Element-wise work, joins and assignments that read each other at nearby positions, as one
operation that runs tile by tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.graph.formula import Formula
from lanewise.graph.operation import ArrayType, Operation


class AffineIndex(NamedTuple):
    """An index into an array: `start`, plus `step` times the reader's index along `axis`."""

    start: int
    axis: int | None = None
    step: int = 0


Position: TypeAlias = tuple[AffineIndex, ...]  # one for each axis of the array that is read
Box: TypeAlias = tuple[tuple[int, int], ...]  # a start and a stop for each axis


def identity(rank: int) -> Position:
    """The position at the reader's own indices."""
    return tuple([AffineIndex(0, axis, 1) for axis in range(rank)])


class Reach(NamedTuple):
    """The indices that a tile needs along one axis of an array.

    A tile from `a` to `b` along its `axis` needs those from `a * scale + low` up to
    `b * scale + high`. Without an axis, `scale` is 0.
    """

    axis: int | None
    scale: int
    low: int
    high: int


class Patch(NamedTuple):
    """A box in which one formula gives a sweep's values: an interior, an edge or a corner."""

    box: Box
    formula: Formula
    reads: tuple[tuple[int, Position], ...]  # for each of the formula's inputs, an array and where


class StencilSweep(NamedTuple):
    """Computes what a tile needs of some arrays of one shape."""

    writes: tuple[int, ...]
    reach: tuple[Reach, ...]
    order: tuple[int, ...]  # the axes, from the outermost in
    patches: tuple[Patch, ...]


@dataclass(frozen=True)
class Stencil(Operation):
    """Each tile runs all sweeps in turn. Neighbouring tiles both compute what both need.

    Arrays are numbered: the inputs, the results, and then the buffers in a thread's scratch.
    A buffer's indices may lie outside its array, which then continues periodically.
    """

    name: ClassVar[str] = "stencil"
    may_fold: ClassVar[bool] = False
    why_stored: ClassVar[str] = "cannot compute it tile by tile, or not without repeating too much"

    results: tuple[ArrayType, ...]
    buffers: tuple[ArrayType, ...]
    space: Box  # which the tiles divide; its axes run from the outermost in
    sweeps: tuple[StencilSweep, ...]

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return self.results
