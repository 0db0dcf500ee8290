"""Operations whose formula reads its inputs at other positions than its own.

schedule/indexing.py makes them of gathers and stacked channels, with the work around those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.graph.operation import ArrayType, Fusible, Operation
from lanewise.graph.records import Reduce
from lanewise.runtime.memory.views import Shape, View

# For each axis of an input: the axis of the loops that runs along it, `(position,)` if it stays
# there, or None if the next of its gather's indices picks from it.
Coordinates: TypeAlias = tuple[int | tuple[int] | None, ...]


@dataclass(frozen=True)
class Indexing(Operation):
    """`pre(*inputs)`. If that has several outputs, they are the result's last axis."""

    name: ClassVar[str] = "indexing"
    why_stored: ClassVar[str] = "gathers from it, or shares it with another step"

    type: ArrayType
    pre: Formula
    coordinates: tuple[Coordinates, ...]

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return (self.type,)


@dataclass(frozen=True)
class IndexedReduce(Reduce):
    name: ClassVar[str] = "indexed_reduce"
    why_stored: ClassVar[str] = Indexing.why_stored

    coordinates: tuple[Coordinates, ...]

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return None


@dataclass(frozen=True)
class Bincount(Fusible):
    """For each bin, how often `pre(*inputs)` names it over `full_shape`, as int64; or, if that has
    a second output, the sum of those f64 weights. An index past the bins counts for the last."""

    name: ClassVar[str] = "tally"

    full_shape: Shape
    pre: Formula
    coordinates: tuple[Coordinates, ...]
