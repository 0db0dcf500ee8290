"""Linear filters along whole axes, whose taps depend only on sizes and so come from NumPy.

The gradient of one is another, in which each pixel lists the outputs that read it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import is_plain
from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32
from lanewise.graph.nodes import DType
from lanewise.graph.records import SeparableResample
from lanewise.ops.constant import constant
from lanewise.ops.host_tables import host_table
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.sampling import resample
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array


class AxisFilter(ABC):
    """Subclasses are frozen dataclasses, and may hold run-time sizes."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """The pixels before, and after."""

    @abstractmethod
    def taps(self) -> tuple[Array, Array]:
        """Positions and weights, `[tap, output]`. Absent taps come last, at the position -1."""

    def transposed(self) -> AxisFilter:
        return _TransposedFilter(self, not is_plain(self))


@dataclass(frozen=True)
class _TransposedFilter(AxisFilter):
    forward: AxisFilter
    pads: bool  # to a power of two of taps, so that one trace serves many run-time sizes

    @property
    def sizes(self) -> tuple[int, int]:
        return self.forward.sizes[::-1]

    def taps(self) -> tuple[Array, Array]:
        pixels, shares = (table.T for table in self.forward.taps())
        outputs, pixels, shares = (
            np.nonzero(pixels >= 0)[0],
            pixels[pixels >= 0],
            shares[pixels >= 0],
        )
        order = np.argsort(pixels, kind="stable")
        pixels, counts = pixels[order], np.bincount(pixels, minlength=self.sizes[1])
        most = int(counts.max(initial=1))
        shape = 1 << (most - 1).bit_length() if self.pads else most, len(counts)
        positions, weights = np.full(shape, -1), np.zeros(shape)
        place = np.arange(len(pixels)) - (counts.cumsum() - counts)[pixels], pixels
        positions[place], weights[place] = outputs[order], shares[order]
        return positions, weights

    def transposed(self) -> AxisFilter:
        return self.forward


def real_type(x: Tensor) -> DType:
    """f32, unless that has too few digits for x."""
    return FLOAT32 if x.dtype == FLOAT32 or x.dtype.itemsize <= 2 else FLOAT64


def filtered(x: Tensor, filters: Sequence[tuple[int, AxisFilter]], fold: str = "sum") -> Tensor:
    """By each filter in turn along its axis, in f32 or f64. One without taps changes nothing."""
    shape, real = list(x.shape), real_type(x)
    tables: list[Tensor] = []
    kept: list[tuple[int, AxisFilter]] = []
    for axis, each in filters:
        outputs = each.sizes[1]
        table = table_of(_table, each, length=outputs)
        weights = table_of(_weights, each, real, length=outputs)
        if len(weights):
            shape[axis], tables, kept = outputs, [*tables, table, weights], [*kept, (axis, each)]
    if not kept:
        return x
    axes, applied = zip(*kept, strict=True)
    return apply(SeparableResample(tuple(shape), real, axes, applied, fold), x, *tables)


def table_of(make: Any, *arguments: Any, length: int) -> Tensor:
    table = host_table(make, *arguments, length=length)
    return table if type(table) is Tensor else as_tensor(constant(table), "a table")


def shaped_taps(table: Any, axis: int, x: Tensor) -> Any:
    """`[tap, output]`, shaped to broadcast along this axis of `x`."""
    return table.reshape(len(table), *(table.shape[1] if i == axis else 1 for i in range(x.ndim)))


def _table(each: AxisFilter) -> Array:
    positions = each.taps()[0]
    is_tap = positions >= 0
    least = positions.min(0, where=is_tap, initial=each.sizes[0])
    low = np.minimum.accumulate(least[::-1])[::-1]
    high = np.maximum.accumulate(positions.max(0, initial=-1)) + 1
    return np.vstack([is_tap.sum(0), low, high, positions], dtype=INT32)


def _weights(each: AxisFilter, dtype: DType) -> Array:
    return each.taps()[1].astype(dtype)


@decomposition(SeparableResample)
def _passes(node: SeparableResample, x: Tensor, *tables: Any) -> Tensor:
    for axis, table, weights in zip(node.axes, tables[::2], tables[1::2], strict=True):
        taps = shaped_taps(table[-len(weights) :], axis, x), shaped_taps(weights, axis, x)
        x = resample(x, *taps, axis, node.fold)
    return x


@gradient(SeparableResample)
def _gradient(node: SeparableResample, g: Tensor, y: Any, x: Any, *tables: Any) -> Any:
    filters = cast("Sequence[AxisFilter]", node.filters)
    back = [(axis, each.transposed()) for axis, each in zip(node.axes, filters, strict=True)]
    return [filtered(g, back[::-1]), *[None] * len(tables)]
