"""Arranges work along lines, so that neighbouring threads touch neighbouring memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from lanewise.base.frozen import NamedTuple
from lanewise.ir.gpu.statements import CHUNK
from lanewise.kernels.gpu.vectors import dividing, rows_are_aligned
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import View, collapse


class LineLayout(NamedTuple):
    """The views are [*kept, *line], with at least one axis of each kind."""

    views: list[View]
    kept_rank: int

    @property
    def kept(self) -> tuple[int, ...]:
        return self.views[0].shape[: self.kept_rank]

    @property
    def line(self) -> tuple[int, ...]:
        return self.views[0].shape[self.kept_rank :]

    @property
    def runs_along(self) -> bool:
        """Whether the first view's memory runs along the lines, and not across them."""
        strides = self.views[0].strides
        return (abs(strides[-1]) or math.inf) <= (abs(strides[self.kept_rank - 1]) or math.inf)


def line_layout(views: Sequence[View], axes: Collection[int]) -> LineLayout:
    """With the axes of each kind in the order of the first view's memory, and merged."""
    first = views[0]
    order = sorted(
        range(first.ndim), key=lambda a: (a in axes, -(abs(first.strides[a]) or math.inf))
    )
    kept = first.ndim - len(axes)
    merged = collapse([view.transposed(order) for view in views], kept)
    if merged[0].ndim == kept:
        merged = [view.with_axis(kept) for view in merged]
    line_rank = merged[0].ndim - kept
    merged = collapse(merged, 0, kept)
    if merged[0].ndim == line_rank:
        merged = [view.with_axis(0) for view in merged]
    return LineLayout(merged, merged[0].ndim - line_rank)


def without_axis(view: View, axis: int) -> View:
    """Its first element along that axis."""
    kept = [each for each in range(view.ndim) if each != axis % view.ndim]
    shape, strides = (tuple([each[a] for a in kept]) for each in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def leading_lanes(views: Sequence[View], settings: Settings, most: int = 8) -> int:
    """As many lanes as fill a chunk of the first view, if all rows are aligned for that. A vector
    of a wider type is then moved as several chunks."""
    dense = [view for view in views if Operand.of(view).access is Access.DENSE]
    if not dense or dense[0] is not views[0]:
        return 1
    lanes = min(max(settings.target.vector_bytes // views[0].dtype.itemsize, 1), most)
    lanes = dividing(lanes, views[0].shape[-1])
    while lanes > 1 and not all(
        rows_are_aligned(view, min(lanes * view.dtype.itemsize, CHUNK), settings) for view in dense
    ):
        lanes //= 2
    return lanes
