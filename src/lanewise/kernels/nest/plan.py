"""Plans a nest. What is added to what depends on shapes and strides, never on threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least, most
from lanewise.graph.nests import Nest
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.map.tasks import split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.nest.arrangement import NestArrangement
from lanewise.kernels.nest.kernel import NestSpec, SweepLoops, stretch_of
from lanewise.kernels.nest.merging import with_merged_axes
from lanewise.kernels.nest.sweeps import value_cost
from lanewise.kernels.nest.vectors import register_lanes
from lanewise.kernels.partition import MOST_WORK_PER_TASK
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import LEAF
from lanewise.kernels.reduce.plan import plan_total
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

_MOST_BLOCK_ROWS = 1024
_ENOUGH_PIECES = 64  # for any number of threads
_LEAST_PIECE_ROWS = 64  # which keeps the partial results far smaller than what they sum up


def _plan(problem: Problem[Nest]) -> Plan:
    problem = with_merged_axes(problem)
    nest, settings, target = NestArrangement(problem), problem.settings, problem.target
    rows, views = nest.rows, nest.memory.views
    grain = max({e.group_axis: e.group, e.vector_axis: e.lanes}.get(rows, 1) for e in nest.loops)
    size, work = nest.sizes[rows], _work(nest, target)
    block_rows = (
        most(least(_block_rows(nest, target), MOST_WORK_PER_TASK // work) // grain, 1) * grain
    )
    items, blocks = math.prod([nest.sizes[axis] for axis in nest.batch]), ceil_div(size, block_rows)
    traffic = sum(map(footprint, problem.inputs + problem.post.outputs))
    threads, tasks = split_work(items * size * work, traffic, settings)
    together = most(blocks * items // (4 * tasks), 1)
    if nest.totals:  # a piece's blocks are added up plainly
        prompt = MOST_WORK_PER_TASK // (block_rows * work)
        together = least(least(blocks // _ENOUGH_PIECES, prompt), LEAF)
        together = most(together, ceil_div(_LEAST_PIECE_ROWS, block_rows))
    pieces = ceil_div(blocks, together)

    arguments, scratch_bytes = nest.memory.arguments(block_rows)
    arguments |= {f"size{axis}": each for axis, each in enumerate(nest.sizes)}
    arguments |= {"block_rows": block_rows, "piece_rows": together * block_rows, "pieces": pieces}
    copies = [plan_copy(views[a], views[b], settings) for (a, _), b in nest.whole_copies.items()]
    totals = []
    for result, kind in nest.totals.items():
        out, array = problem.post.outputs[result], nest.results[result]
        partials = View.temporary((pieces, *out.shape), out.dtype)
        arguments[f"array{array}"] = replace(views[array], buffer=partials.buffer)
        arguments[f"array{array}_piece"] = partials.strides[0]
        totals.append(plan_total(partials, Post.store(out), settings, kind=kind))
    spec = NestSpec(
        values=tuple(nest.values),
        arrays=tuple(nest.memory.arrays),
        sweeps=_with_prefetches(nest, len(problem.inputs), target),
        rows=rows,
        batch=nest.batch,
        grain=grain,
        compensated=_long_sums(nest, block_rows),
    )
    step = Step(spec, arguments, items * pieces, least(threads, items * pieces), scratch_bytes)
    notes = [with_tasks(f"{size} rows, in blocks of {block_rows}", step)]
    notes += [_described(nest, each) for each in nest.loops]
    return Plan([s for plan in (*copies, Plan([step]), *totals) for s in plan.steps], notes)


def _work(nest: NestArrangement, target: Target) -> int:
    """The vector instructions for a row."""
    total = 1
    for sweep in nest.sweeps:
        elements = sum(
            nest.memory.row_elements([*nest.axes(number), *nest.values[number].reduced])
            * (value_cost(nest.values, number) + 1)
            for number in sweep.roots + sweep.inner + sweep.reads
        )
        total += elements // register_lanes(nest.values, sweep, target)
    return total


def _block_rows(nest: NestArrangement, target: Target) -> int:
    """As many as the first cache holds, and few enough to share them out."""
    memory, size = nest.memory, nest.sizes[nest.rows]
    slots = [slot for each in nest.loops for slot in each.reads + each.writes]
    outside = [slot for slot in slots if not memory.arrays[slot.array].is_scratch]
    row_bytes = memory.scratch_row_bytes() + sum(map(nest.row_bytes, {s.value for s in outside}))
    room = target.l1_bytes
    # A block is then a stretch of each column, or it reads and writes many partial results.
    if any(
        memory.closest_axis(s) == nest.rows and len(nest.axes(s.value)) > 1 for s in outside
    ) or any(len(each.kept) > 1 and nest.rows in each.reduced for each in nest.loops):
        room = target.l2_bytes // 4
    count = least(least(room // most(row_bytes, 1), size // _ENOUGH_PIECES), _MOST_BLOCK_ROWS)
    if nest.totals:
        fitting = target.l2_bytes // most(memory.scratch_row_bytes(), 1)
        count = most(count, least(least(LEAF, size), fitting))
    return count


def _long_sums(nest: NestArrangement, block_rows: int) -> tuple[int, ...]:
    """Those that have more terms in a lane than they add plainly."""

    def is_long(axes: Sequence[int], stretch: int, loops: SweepLoops) -> bool:
        count = block_rows if axes[0] == nest.rows else nest.sizes[axes[0]]
        return len(axes) > 1 or count > stretch * (loops.lanes if loops.vector_axis in axes else 1)

    return tuple(
        number
        for sweep, loops in nest.sweeps.items()
        for number in sweep.roots + sweep.inner
        if (stretch := stretch_of(nest.values[number]))
        and is_long(nest.values[number].reduced, stretch, loops)
    )


def _with_prefetches(nest: NestArrangement, inputs: int, target: Target) -> tuple[SweepLoops, ...]:
    """The last sweep that reads an input again asks for the next block of it."""
    readers: dict[int, list[int]] = {}
    for position, sweep in enumerate(nest.loops):
        for slot in sweep.reads:
            is_dense = nest.memory.closest_axis(slot) == sweep.vector_axis != nest.rows
            if is_dense and nest.rows in slot.subscript and slot.array < inputs:
                readers.setdefault(slot.value, []).append(position)
    loops = nest.loops.copy()
    for value, (*earlier, last) in readers.items():
        if earlier and nest.row_bytes(value) <= target.l1_bytes // 2:
            loops[last] = loops[last]._replace(prefetches=(*loops[last].prefetches, value))
    return tuple(loops)


def _described(nest: NestArrangement, sweep: SweepLoops) -> str:
    def sizes(axes: Sequence[int]) -> str:
        return " x ".join("rows" if axis == nest.rows else f"{nest.sizes[axis]}" for axis in axes)

    names = ", ".join(nest.values[slot.value].function for slot in sweep.writes)
    what = names.replace("muladd", "add") if sweep in nest.sweeps.values() else "a copy"
    over = f" over {sizes(sweep.reduced)}" if sweep.reduced else ""
    each = f" for {sizes(sweep.kept)}" if sweep.kept else ""
    group = f", {sweep.group} at a time" if sweep.group > 1 else ""
    is_held = any(nest.memory.arrays[slot.array].is_scratch for slot in sweep.writes)
    held = "; kept in scratch for a later loop" if is_held else ""
    return (
        f"{what}{over}{each}: {sweep.lanes} lanes along {sizes([sweep.vector_axis])}{group}{held}"
    )


IMPLEMENTATIONS = (Implementation("sweeps", _plan),)
