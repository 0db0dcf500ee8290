"""Cuts a space of any rank into boxes, one for each task, and walks a box."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import most
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import TASK
from lanewise.kernels.operands import unravel

MOST_PIECES = 64  # of a sum that is taken piece by piece, so that threads can share it


@dataclass(frozen=True)
class Boxes:
    """For planners: an index space, and the extents of the boxes that cover it."""

    shape: tuple[int, ...]
    box: tuple[int, ...]

    @staticmethod
    def cut(shape: Sequence[int], wanted: int, grains: Sequence[int] = ()) -> Boxes:
        """Nearly `wanted` boxes where there is room, by cutting the outermost axes first.

        Never more, for one box too many costs all threads a round. The extents along the last
        axes are multiples of `grains`.
        """
        box = []
        for size, grain in zip(shape, [1] * (len(shape) - len(grains)) + [*grains], strict=True):
            units = -(-size // grain)
            box.append(-(-units // wanted) * grain)
            wanted = most(wanted // units, 1)
        return Boxes(tuple(shape), tuple(box))

    @property
    def counts(self) -> list[int]:
        return [-(-size // extent) for size, extent in zip(self.shape, self.box, strict=True)]

    @property
    def tasks(self) -> int:
        return math.prod(self.counts)

    def arguments(self) -> dict[str, int]:
        columns = {"size": self.shape, "box": self.box, "boxes": self.counts}
        return {f"{stem}{i}": n for stem, values in columns.items() for i, n in enumerate(values)}


def task_box(b: Builder, rank: int) -> tuple[list[Expr], list[Expr]]:
    """This task's first index and extent along each axis. No extent is 0."""
    places = unravel(b, TASK, [b.integer(f"boxes{axis}") for axis in range(1, rank)])
    starts, extents = [], []
    for axis in range(rank):
        extent = b.integer(f"box{axis}")
        starts.append(b.let(places[axis] * extent))
        extents.append(b.let(ops.minimum(extent, b.integer(f"size{axis}") - starts[-1])))
    return starts, extents


@contextmanager
def walk(b: Builder, extents: Sequence[Expr]) -> Iterator[list[Expr]]:
    """Nested loops over extents, none of which is 0. Gives their counters."""
    with ExitStack() as loops:
        yield [loops.enter_context(b.range(extent, never_empty=True)) for extent in extents]


@contextmanager
def places(b: Builder, starts: Sequence[Expr], extents: Sequence[Expr]) -> Iterator[list[Expr]]:
    """As `walk`, but it gives indices in the whole space, along as many axes as have extents."""
    with walk(b, extents) as counters:
        yield [b.let(start + i) for start, i in zip(starts, counters, strict=False)]
