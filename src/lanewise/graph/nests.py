"""Reductions inside one another, with the element-wise work around them, as one operation."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.graph.operation import ArrayType, Operation
from lanewise.runtime.memory.views import Shape

# For each dimension of an array: the axis of a nest that runs along it, or `~n` for position `n`.
Subscript: TypeAlias = tuple[int, ...]
# `dot` sums the products of its two operands, and the others take one.
FOLDS = frozenset({"sum", "dot", "min", "max", "argmin", "argmax"})
SHORT_AXIS = 4  # an axis up to this size is unrolled


class NestValue(NamedTuple):
    """An array that is never stored: one element for each position along its `axes`.

    `function` is as in a Term, or one of: `load` (attr: an input's number and its subscript), a
    fold (attr: the axes that it reduces) and `choose` (attr: the axis whose position picks one of
    the operands).
    """

    function: str
    operands: tuple[int, ...]  # earlier values
    dtype: np.dtype[Any]
    attr: Hashable
    axes: tuple[int, ...]  # ascending

    @property
    def reduced(self) -> tuple[int, ...]:
        return self.attr if self.function in FOLDS else ()  # type: ignore[return-value]


class NestOutput(NamedTuple):
    value: int
    result: int
    subscript: Subscript


class ValueTable:
    """Numbers the values of a nest as they are made. Equal ones get one number."""

    def __init__(self) -> None:
        self.values: list[NestValue] = []
        self._numbers: dict[NestValue, int] = {}

    def add(self, value: NestValue) -> int:
        if self._numbers.setdefault(value, len(self.values)) == len(self.values):
            self.values.append(value)
        return self._numbers[value]


@dataclass(frozen=True)
class Nest(Operation):
    """Computes each *row*, a position along axis 0, by itself.

    Every fold either keeps that axis, or reduces it and is read by no other value.
    """

    name: ClassVar[str] = "nest"
    why_stored: ClassVar[str] = "cannot compute it row by row"

    sizes: Shape  # of the axes
    values: tuple[NestValue, ...]
    outputs: tuple[NestOutput, ...]
    types: tuple[ArrayType, ...]
    signs: tuple[int, ...]  # of the products in each result, for schedule/cancellation.py

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return self.types
