"""The arrays that a nest's kernel reads and writes, and where each value lies in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.integers import round_up
from lanewise.graph.nests import SHORT_AXIS
from lanewise.kernels.nest.kernel import NestArray, ValueSlot
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View, dense_strides


class NestMemory:
    """Scratch is laid out last of all, since that needs the rows of a block."""

    def __init__(self, sizes: Shape, rows: int) -> None:
        self._sizes, self._rows = sizes, rows
        self.arrays: list[NestArray] = []
        self.views: dict[int, View] = {}
        self._scratch: dict[int, tuple[tuple[int, ...], int]] = {}  # its axes and its item size

    def add_view(self, view: View, *, is_partial: bool = False) -> int:
        """Small strides are fixed in the code, which then loads faster."""
        most = SHORT_AXIS * view.dtype.itemsize
        strides = [
            0 if size == 1 else int(stride) if 0 <= stride <= most else None
            for size, stride in zip(view.shape, view.strides, strict=True)
        ]
        self.views[len(self.arrays)] = view
        self.arrays.append(NestArray(tuple(strides), False, is_partial))
        return len(self.arrays) - 1

    def add_scratch(
        self, value: int, dtype: np.dtype[Any], axes: Sequence[int], dense: int
    ) -> ValueSlot:
        order = (*[axis for axis in axes if axis != dense], dense)
        self._scratch[len(self.arrays)] = order, dtype.itemsize
        self.arrays.append(NestArray((*[None] * (len(order) - 1), dtype.itemsize), True))
        return ValueSlot(value, len(self.arrays) - 1, order)

    def fixed_stride(self, slot: ValueSlot, axis: int) -> int | None:
        if axis not in slot.subscript:
            return 0
        return self.arrays[slot.array].strides[slot.subscript.index(axis)]

    def closest_axis(self, slot: ValueSlot) -> int | None:
        """The axis along which a value's elements are neighbours, or nearly so."""
        strides = [(self.fixed_stride(slot, axis), axis) for axis in slot.subscript if axis >= 0]
        return min([each for each in strides if each[0]], default=(0, None))[1]

    def row_elements(self, axes: Sequence[int]) -> int:
        return math.prod([self._sizes[axis] for axis in axes if axis != self._rows])

    def scratch_row_bytes(self) -> int:
        return sum([self.row_elements(axes) * size for axes, size in self._scratch.values()])

    def arguments(self, block_rows: int) -> tuple[dict[str, int | View], int]:
        """Also the bytes of scratch."""
        arguments: dict[str, int | View] = {}
        end = 0
        for number, view in self.views.items():
            arguments[f"array{number}"] = view
            arguments |= {f"array{number}_stride{i}": s for i, s in enumerate(view.strides)}
        for number, (axes, itemsize) in self._scratch.items():
            shape = [block_rows if axis == self._rows else self._sizes[axis] for axis in axes]
            # An odd number of cache lines spreads the lines over all of a cache's sets.
            line = round_up(shape[-1] * itemsize, 2 * CACHE_LINE) + CACHE_LINE
            strides = dense_strides(tuple(shape[:-1]), line)
            arguments[f"array{number}"] = end
            arguments |= {f"array{number}_stride{i}": s for i, s in enumerate(strides)}
            end += math.prod(shape[:-1]) * line
        return arguments, end
