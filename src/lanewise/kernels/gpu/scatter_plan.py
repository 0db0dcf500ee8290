"""Plans writing at arrays of indices on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import INT32, INT64
from lanewise.graph.records import Scatter
from lanewise.ir.types import stored_type
from lanewise.kernels.gpu.indices import IndexedAxes, Picker
from lanewise.kernels.gpu.items import Items
from lanewise.kernels.gpu.scatter import GpuScatterSpec, ScatterKeysSpec, SortedScatterSpec
from lanewise.kernels.gpu.sort_plan import sort_steps
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem
from lanewise.kernels.take.scatter_plan import in_values_shape
from lanewise.runtime.memory.views import View, collapse

MOST_TURNS = 32  # that a thread takes one after another while the device is not full
_ENOUGH_THREADS = 1 << 15


@dataclass(frozen=True)
class _Scattering:
    """The views are `[*walked, *own]`, as in scatter.py."""

    copy: Post
    indices: Sequence[View]
    axes: IndexedAxes
    walked: tuple[int, ...]
    own: tuple[int, ...]
    lanes: int
    picker: Picker

    @property
    def turns(self) -> int:
        return math.prod(self.walked)

    def arguments(self) -> dict[str, int | View]:
        arguments = self.copy.arguments() | self.axes.arguments(self.indices)
        arguments |= {f"walked{axis}": size for axis, size in enumerate(self.walked)}
        return arguments | {"turns": self.turns}


def _arranged(problem: Problem[Scatter]) -> _Scattering:
    scatter, (x, views) = problem.operation, in_values_shape(problem)
    strides = views[0].strides
    order = sorted(range(len(strides)), key=lambda axis: (bool(strides[axis]), -abs(strides[axis])))
    views, rank = [view.transposed(order) for view in views], strides.count(0)
    views = collapse(views, rank)
    if views[0].ndim == rank:
        views = [view.with_axis(rank) for view in views]
    own = views[0].shape[rank:]
    views = collapse(views, 0, rank)
    if views[0].ndim == len(own):
        views = [view.with_axis(0) for view in views]
    array, values, *indices = views
    copy = Post.copy(values, array)
    if scatter.combine is not None:
        copy = Post(scatter.combine, (values, array), (array,))
    axes = IndexedAxes([x.shape[a] for a in scatter.axes], [x.strides[a] for a in scatter.axes])
    lanes = axes.lanes(array, indices, [array, values], problem.settings)
    reports = axes.may_be_missed(indices)
    picker = Picker(tuple(map(Operand.of, indices)), reports)
    return _Scattering(copy, indices, axes, array.shape[: -len(own)], own, lanes, picker)


def _plan_in_turn(problem: Problem[Scatter]) -> Plan | Declined:
    work = _arranged(problem)
    if work.turns > MOST_TURNS and math.prod(work.own) < _ENOUGH_THREADS * work.lanes:
        return Declined(f"few threads would each write {work.turns} values in turn")
    items = Items.of((1, *work.own), work.lanes, reach=work.turns)
    spec = GpuScatterSpec(items.grid, work.picker, len(work.walked), work.copy.epilogue())
    return items.plan(spec, work.arguments(), f"{work.turns} values for each thread")


def _plan_sorted(problem: Problem[Scatter]) -> Plan | Declined:
    """Each line of indices is sorted once, for all the own axes along which it stays the same."""
    work = _arranged(problem)
    turns, rank, bits = work.turns, len(work.walked), (work.turns - 1).bit_length()
    if (key_count := math.prod(work.axes.sizes) << bits) > 1 << 63:
        return Declined("the indices and the elements that they pick are too many for 64-bit keys")
    varies = [
        any(view.strides[rank + axis] for view in work.indices) for axis in range(len(work.own))
    ]
    lines = [size if own else 1 for size, own in zip(work.own, varies, strict=True)]
    dtype = INT32 if key_count <= 1 << 31 else INT64
    order = sorted(
        range(1 + len(lines)), key=lambda axis: 1 if not axis else 2 * (not varies[axis - 1])
    )
    keys = View.temporary((turns, *lines), dtype, order)
    matrix = replace(View.temporary((math.prod(lines), turns), dtype), buffer=keys.buffer)
    arguments = work.arguments() | view_arguments("keys", keys.broadcast_to((turns, *work.own)))
    arguments |= {"turn_bits": bits, "halvings": turns.bit_length()}

    listing = Items.of(keys.shape, 1, order)
    lister = ScatterKeysSpec(listing.grid, work.picker, rank, stored_type(dtype))
    items, picker = (
        Items.of((turns, *work.own), work.lanes, order),
        replace(work.picker, reports=False),
    )
    writer = SortedScatterSpec(items.grid, picker, rank, stored_type(dtype), work.copy.epilogue())
    steps = [
        listing.step(lister, arguments),
        *sort_steps(matrix, matrix),
        items.step(writer, arguments),
    ]
    return Plan(steps, [f"sorts {matrix.shape[0]} lines of {turns} indices, {work.lanes} lanes"])


IMPLEMENTATIONS = (Implementation("in_turn", _plan_in_turn), Implementation("sorted", _plan_sorted))
