"""What differs from one round of a rolled loop to the next: offsets, lengths and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lanewise.graph.nodes import DType
from lanewise.runtime.memory.moving import moving
from lanewise.runtime.memory.views import Array, Stored, View

_known: WeakValueDictionary[object, PerRound] = WeakValueDictionary()


class PerRound:
    """A value for each round of the loops around it. Equal ones are one object.

    The last axis of `values` is the outermost loop's. An axis of size 1 serves all rounds.
    """

    def __init__(self, values: Array) -> None:
        self.values = values

    @staticmethod
    def of(values: Array) -> PerRound:
        for axis in range(values.ndim):
            first = values[(slice(None),) * axis + (slice(1),)]
            if values.shape[axis] > 1 and (values == first).all():
                values = first
        while values.shape[:1] == (1,):
            values = values.reshape(values.shape[1:])
        key = values.shape, values.dtype, values.tobytes()
        return _known.setdefault(key, PerRound(np.ndarray(values.shape, values.dtype, key[2])))

    @staticmethod
    def stacked(entries: Sequence[Any], dtype: DType, depth: int) -> PerRound:
        """From a scalar or a PerRound for each round of a loop that lies inside `depth` others."""
        shapes = {each.values.shape for each in entries if type(each) is PerRound}
        outer = np.broadcast_shapes((1,) * depth, *shapes)
        if not shapes:
            return PerRound.of(np.array(entries, dtype).reshape(-1, *outer))
        values = np.empty((len(entries), *outer), dtype)
        for at, each in enumerate(entries):
            values[at] = each.values if type(each) is PerRound else each
        return PerRound.of(values)

    def table(self, dtype: DType) -> View:
        """The memory of the present round's value."""
        axes = zip(self.values.shape[::-1], self.values.strides[::-1], strict=True)
        return moving(View(self._stored, 0, (), (), dtype), [s * (n > 1) for n, s in axes])

    def shift(self, view: View, stride: int) -> View:
        """The view, moved by `stride` bytes for each unit of this integer."""
        if self._affine is None:
            return moving(view, (), [(self.table(self.values.dtype), stride)])
        first, steps = self._affine
        view = View(view.buffer, view.offset + first * stride, view.shape, view.strides, view.dtype)
        return moving(view, [step * stride for step in steps])

    @cached_property
    def _stored(self) -> Stored:
        return Stored(self.values)

    @cached_property
    def _affine(self) -> tuple[int, list[int]] | None:
        """The first value and each loop's step, from the outermost in, if those give all."""
        steps = []
        for axis in reversed(range(self.values.ndim)):
            changes = np.diff(self.values, axis=axis)
            steps.append(int(changes.flat[0]) if changes.size else 0)
            if (changes != steps[-1]).any():
                return None
        return int(self.values.flat[0]), steps


class Extent(int):
    """The length of an axis that differs by round, and is never 0.

    Its value is the greatest of them, so that memory suffices. It equals no plain int.
    """

    lengths: PerRound

    @staticmethod
    def of(lengths: PerRound) -> Extent:
        extent = Extent(lengths.values.max())
        extent.lengths = lengths
        return extent

    def __eq__(self, other: object) -> bool:
        return type(other) is Extent and other.lengths is self.lengths

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.lengths)


def is_ragged(shape: Sequence[int]) -> bool:
    return Extent in map(type, shape)


def values_of(number: Any) -> Any:
    """An offset or a length as it is in all rounds: an integer, or an array of them."""
    number = number.lengths if type(number) is Extent else number
    return number.values if type(number) is PerRound else number
