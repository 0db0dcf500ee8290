"""Plans a sort. Threads share the lines, or the segments into which a few long ones are split."""

from __future__ import annotations

import math

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import estimate, least
from lanewise.graph.selection import Partition, Sort
from lanewise.ir.types import stored_type
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.map.tasks import split_work
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings, with_tasks
from lanewise.kernels.sort.kernel import SortSpec, TiesSpec
from lanewise.kernels.sort.quicksort import SEGMENT_BYTES
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import KernelSpec, Step

_SHORTEST_SHARED = 2048  # of a segment that is a task of its own
_WORK_PER_ELEMENT = 8


def _plan(problem: Problem[Sort]) -> Plan:
    (x, *others), (y,), settings = problem.inputs, problem.post.outputs, problem.settings
    length, lines, steps = x.shape[-1], math.prod(x.shape[:-1]), list[Step]()
    selects, result = isinstance(problem.operation, Partition), y
    if as_lines(y) is None:
        result = View.temporary(y.shape, y.dtype)
    source, home = dense_lines(x, steps, settings, result), dense_lines(result, steps, settings)
    second = dense_lines(others[0], steps, settings) if others else home

    work = x.size * (_WORK_PER_ELEMENT // (4 if selects else 1))
    threads, tasks = split_work(work, 2 * x.size * x.dtype.itemsize, settings)
    # One segment holds the wanted place, so splitting gives the other threads nothing to do.
    parts = 1 if selects else least(2 * tasks // lines, length // _SHORTEST_SHARED)
    levels = max(estimate(parts).bit_length() - 1, 0) if tasks > lines else 0
    away = View.temporary((lines, length), x.dtype) if levels else home
    arguments = {"length": length, "is_shared": int(levels > 0)} | view_arguments("away", away)
    arguments |= view_arguments("source", source) | view_arguments("home", home)
    arguments |= view_arguments("ranks", second) | view_arguments("keys", second)
    arguments["rank_count"] = second.shape[1] if selects else 0
    arguments["index_bits"] = problem.operation.index_bits

    def step(spec: KernelSpec, items: int, **own: int | View) -> Step:
        share = 1 if levels else ceil_div(items, tasks)
        count, scratch = ceil_div(items, share), 0 if levels else length * x.dtype.itemsize
        own |= {"items": items, "share": share}
        return Step(spec, arguments | own, count, least(threads, count), scratch)

    spec, segments = SortSpec(stored_type(x.dtype)), home
    for level in range(levels + 1):
        items, splits = lines << level, int(level < levels)
        halves = View.temporary((2 * items * SEGMENT_BYTES,), np.dtype("u1")) if splits else home
        steps.append(
            step(spec, items, level=level, splits=splits, segments=segments, halves=halves)
        )
        segments = halves
    notes = [with_tasks(f"{lines} lines of {length}, in {1 << levels} parts", steps[-1])]
    if problem.operation.index_bits:
        steps.append(step(TiesSpec(), lines))
    if result is not y:
        steps += plan_copy(result, y, settings).steps
    return Plan(steps, notes)


def as_lines(view: View) -> View | None:
    """A matrix whose rows are the lines along the last axis, if strides give dense ones."""
    if view.shape[-1] > 1 and view.strides[-1] != view.dtype.itemsize:
        return None
    return view.reshaped((math.prod(view.shape[:-1]), view.shape[-1]))


def dense_lines(
    view: View, steps: list[Step], settings: Settings, room: View | None = None
) -> View:
    """Where that takes a copy, which goes to `room` if it is given, its steps are added."""
    if (lines := as_lines(view)) is not None:
        return lines
    copy = room or View.temporary(view.shape, view.dtype)
    steps += plan_copy(view, copy, settings).steps
    return dense_lines(copy, steps, settings)


IMPLEMENTATIONS = (Implementation("quicksort", _plan),)
