"""Element-wise work on its own, and copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formula import Formula, Term
from lanewise.kernels.map import MapSpec, Staging
from lanewise.kernels.map_access import operand_of
from lanewise.kernels.map_rows import RowSchedule
from lanewise.kernels.operands import Access, Operand
from lanewise.primitives.map_layout import Layout, choose_lanes, choose_layout, element_bytes
from lanewise.primitives.operation import Implementation, Operation, Plan, Problem, Settings
from lanewise.primitives.partition import MOST_WORK_PER_TASK, round_up, useful_threads
from lanewise.primitives.post import Post
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, View
from lanewise.targets.target import Target

_TASKS_PER_THREAD = 4
_MOST_BYTES_PER_TASK = 16 << 20
_LONG_ROW_BYTES = 4096  # from here on, it pays to start a row with a ragged vector that aligns it


@dataclass(frozen=True)
class Map(Operation):
    """Nothing but its Post: there is no raw result, so the formula's inputs are the operands.

    An output may be the very same memory, with the same strides, as an operand.
    """

    name: ClassVar[str] = "map"

    def implementations(self) -> Sequence[Implementation[Any]]:
        return [Implementation("map", _plan)]


def _plan(problem: Problem[Map]) -> Plan:
    return plan_map(problem.post, problem.settings)


def plan_copy(source: View, destination: View, settings: Settings) -> Plan:
    """Copy, broadcasting the source and converting it as `astype` does."""
    if destination.size == 0:
        return Plan(())
    source = source.broadcast_to(destination.shape)
    if source.dtype == destination.dtype:
        bits = np.dtype(f"u{source.dtype.itemsize}")  # so that all types of a size share kernels
        source, destination = replace(source, dtype=bits), replace(destination, dtype=bits)
        formula = Formula.identity(bits)
    else:
        formula = Formula((source.dtype,), (Term("astype", (0,), destination.dtype),), (1,))
    return plan_map(Post(formula, (source,), (destination,)), settings)


def split_work(work: float, traffic: int, settings: Settings) -> tuple[int, int]:
    """The threads, and the least number of tasks, for `work` instructions on `traffic` bytes."""
    threads = useful_threads(work, settings.threads)
    prompt = max(int(work / MOST_WORK_PER_TASK), traffic // _MOST_BYTES_PER_TASK, 1)
    return threads, round_up(prompt, threads * _TASKS_PER_THREAD if threads > 1 else 1)


def access_cost(operands: Sequence[Operand], lanes: int) -> int:
    """Roughly the instructions that move one vector of each operand."""
    return sum(lanes if operand.access is Access.STRIDED else 1 for operand in operands)


def plan_map(post: Post, settings: Settings) -> Plan:
    """`post.formula` takes exactly `post.operands`. The outputs are not empty."""
    target, formula = settings.target, post.formula
    lanes = choose_lanes(formula, target)
    layout = choose_layout(post, lanes, target)
    post, first = layout.post, layout.post.outputs[0]
    schedule = _schedule(layout, lanes, target)
    operands, outputs = tuple(map(operand_of, post.operands)), tuple(map(operand_of, post.outputs))
    spec = MapSpec(formula, operands, outputs, first.ndim, schedule, layout.staging, layout.period)

    width = target.vector_bytes // element_bytes(formula)[1]
    work = first.size / width * (formula.cost + access_cost(operands + outputs, width))
    threads, tasks = split_work(work, sum(map(_bytes_touched, post.views)), settings)
    grains = layout.tile if layout.staging else (max(lanes * schedule.unroll, CACHE_LINE),)
    boxes = Boxes.cut(first.shape, tasks, grains)
    threads = min(threads, boxes.tasks)

    arguments = post.arguments() | boxes.arguments()
    arguments["tile_rows"], arguments["tile_columns"] = layout.tile
    scratch_bytes = 0
    for position, staging in enumerate(layout.staging):
        if staging is not Staging.NONE:
            pitch = layout.tile[1] * post.operands[position].dtype.itemsize
            if staging is Staging.TRANSPOSED:
                pitch |= CACHE_LINE  # an odd number of lines spreads the rows over the cache's sets
            arguments[f"staged{position}_offset"] = scratch_bytes
            arguments[f"staged{position}_pitch"] = pitch
            scratch_bytes += round_up(layout.tile[0] * pitch, CACHE_LINE)
    step = Step(spec, arguments, boxes.tasks, threads, scratch_bytes)
    return Plan([step], _notes(layout, schedule, step))


def _bytes_touched(view: View) -> int:
    total = view.dtype.itemsize
    for size, stride in zip(view.shape, view.strides, strict=True):
        total *= size if stride else 1
    return total


def _schedule(layout: Layout, lanes: int, target: Target) -> RowSchedule:
    post, (narrowest, widest) = layout.post, element_bytes(layout.post.formula)
    first, cost = post.outputs[0], post.formula.cost + len(post.views)
    row = first.shape[-1]
    if layout.staging:
        row = layout.tile[1] * (layout.tile[0] if layout.period else 1)
    while lanes > row >= 4 and lanes * narrowest > 16:
        lanes //= 2
    registers = 4 if cost <= 12 else 2 if cost <= 60 else 1
    unroll = max(registers * target.vector_bytes // (lanes * widest), 1) if cost <= 200 else 0
    stagings = layout.staging or [Staging.NONE] * len(post.operands)
    direct = [v for v, s in zip(post.operands, stagings, strict=True) if s is Staging.NONE]
    if any(Operand.of(view).access is Access.STRIDED for view in (*direct, *post.outputs)):
        unroll = min(unroll, 1)
    while unroll * lanes > row or (
        unroll > 1 and row < 8 * unroll * lanes and row % (unroll * lanes)
    ):
        unroll //= 2
    is_dense = Operand.of(first).access is Access.DENSE
    aligns = bool(unroll) and is_dense and row * first.dtype.itemsize >= _LONG_ROW_BYTES
    in_place = any(view.buffer == first.buffer for view in post.operands)
    streams = aligns and not in_place and _bytes_touched(first) >= target.l3_bytes
    return RowSchedule(lanes, unroll, aligns, streams)


def _notes(layout: Layout, schedule: RowSchedule, step: Step) -> list[str]:
    loops = " x ".join(map(str, layout.post.outputs[0].shape))
    notes = [f"loops {loops}, {schedule.lanes} lanes; {step.tasks} tasks on {step.threads} threads"]
    notes += [
        f"operand {position} is {staging.value} in tiles of {layout.tile[0]} x {layout.tile[1]}"
        for position, staging in enumerate(layout.staging)
        if staging is not Staging.NONE
    ]
    return notes + ["stores bypass the caches"] * schedule.streams
