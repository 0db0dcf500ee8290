"""Plans a sort on a GPU. A partition is a whole sort."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.integers import ceil_div
from lanewise.graph.selection import Sort
from lanewise.ir.types import Kind, stored_type
from lanewise.kernels.gpu.items import Items, named_arguments
from lanewise.kernels.gpu.map_plan import copy_steps
from lanewise.kernels.gpu.sort import MERGED, Entries, GpuMergeSpec, TileSortSpec
from lanewise.kernels.gpu.vectors import counter_type
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

TILE = 2048  # 64-bit keys with their positions then take 24 KiB of local memory


def sort_steps(source: View, destination: View, gives_positions: bool = False) -> list[Step]:
    """Both are matrices, and may be the same one."""
    (rows, length), entries = source.shape, Entries(stored_type(source.dtype), gives_positions)
    span_bits = (min(length, TILE) - 1).bit_length()
    pieces = ceil_div(length, 1 << span_bits)
    merges = (pieces - 1).bit_length()
    last = [View.temporary(source.shape, source.dtype)] * gives_positions + [destination]
    spare = [View.temporary(view.shape, view.dtype) for view in last]
    current, other = (spare, last) if merges % 2 else (last, spare)

    groups = ceil_div(rows * pieces << span_bits, TILE)
    spec = TileSortSpec(entries, TILE, counter_type(groups * TILE).with_kind(Kind.UINT))
    arguments = _matrices([source], current) | {"rows": rows, "length": length}
    steps = [
        Step(spec, arguments | {"pieces": pieces, "span_bits": span_bits}, groups, spec.threads)
    ]
    items = Items.of((rows, ceil_div(length, MERGED)), reach=3 * length)
    for run in (TILE << level for level in range(merges)):
        sizes = {"run": run, "length": length, "halvings": run.bit_length()}
        steps.append(
            items.step(GpuMergeSpec(items.grid, entries), _matrices(current, other) | sizes)
        )
        current, other = other, current
    return steps


def _matrices(sources: Sequence[View], destinations: Sequence[View]) -> dict[str, int | View]:
    sides = ("source", sources), ("destination", destinations)
    return named_arguments({f"{stem}{i}": v for stem, views in sides for i, v in enumerate(views)})


def _plan(problem: Problem[Sort]) -> Plan:
    gives_positions, (y,) = bool(problem.operation.index_bits), problem.post.outputs
    x, shape = problem.inputs[gives_positions], (math.prod(y.shape[:-1]), y.shape[-1])
    source, destination, before, after = x.reshaped(shape), y.reshaped(shape), [], []
    if source is None:
        source = View.temporary(shape, x.dtype)
        before = copy_steps(x, _shaped_like(source, x), problem.settings)
    if destination is None:
        destination = View.temporary(shape, y.dtype)
        after = copy_steps(_shaped_like(destination, y), y, problem.settings)
    steps = sort_steps(source, destination, gives_positions)
    note = f"{shape[0]} lines of {shape[1]}, with {len(steps) - 1} merges"
    return Plan([*before, *steps, *after], [note])


def _shaped_like(dense: View, other: View) -> View:
    view = dense.reshaped(other.shape)
    assert view is not None
    return view


IMPLEMENTATIONS = (Implementation("merge_sort", _plan),)
