"""Plans element-wise work on its own, and copies."""

from __future__ import annotations

from dataclasses import replace

from lanewise.base.integers import round_up
from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Map
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.blocks import plan_blocks
from lanewise.kernels.map.channels import plan_channels
from lanewise.kernels.map.interleaving import bundles_of
from lanewise.kernels.map.kernel import MapSpec, Staging
from lanewise.kernels.map.layout import LoopNest, choose_layout
from lanewise.kernels.map.rows import RowSchedule
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import (
    access_cost,
    choose_lanes,
    element_bytes,
    footprint,
    row_schedule,
)
from lanewise.kernels.operands import Operand
from lanewise.kernels.partition import times
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings, with_tasks
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target


def _plan(problem: Problem[Map]) -> Plan:
    return plan_map(problem.post, problem.settings)


def plan_copy(source: View, destination: View, settings: Settings) -> Plan:
    """Copy, broadcasting the source and converting it as `astype` does."""
    if destination.size == 0:
        return Plan(())
    source = source.broadcast_to(destination.shape)
    if source.dtype == destination.dtype:
        return plan_map(Post.copy(source, destination), settings)
    formula = Formula((source.dtype,), (Term("astype", (0,), destination.dtype),), (1,))
    return plan_map(Post(formula, (source,), (destination,)), settings)


def plan_map(post: Post, settings: Settings) -> Plan:
    """`post.formula` takes exactly `post.operands`. The outputs are not empty."""
    lanes = choose_lanes(post.formula, settings.target)
    layout = choose_layout(post, lanes, settings.target)
    return (
        plan_blocks(layout, settings)
        or plan_channels(layout, settings)
        or plan_loops(layout, settings)
    )


def plan_loops(layout: LoopNest, settings: Settings) -> Plan:
    post, formula, first = layout.post, layout.post.formula, layout.post.outputs[0]
    target, lanes = settings.target, choose_lanes(formula, settings.target)
    schedule = _schedule(layout, target)
    operands, outputs = (
        tuple(map(Operand.stepped, post.operands)),
        tuple(map(Operand.stepped, post.outputs)),
    )
    spec = MapSpec(formula, operands, outputs, first.ndim, schedule, layout.staging, layout.period)

    width = target.vector_bytes // element_bytes(formula)[1]
    work = times(
        first.size, (formula_cost(formula) + access_cost(operands + outputs, width)) / width
    )
    threads, tasks = split_work(work, sum(map(footprint, post.views)), settings)
    grains = layout.tile if layout.staging else (max(lanes * schedule.unroll, CACHE_LINE),)
    boxes = even_boxes(first.shape, tasks, threads, grains)

    arguments = post.arguments()
    arguments["tile_rows"], arguments["tile_columns"] = layout.tile
    scratch_bytes = 0
    for position, staging in enumerate(layout.staging):
        if staging is not Staging.NONE:
            pitch = layout.tile[1] * post.operands[position].dtype.itemsize
            if staging is Staging.TRANSPOSED:
                # An odd number of lines spreads the rows over the cache's sets.
                pitch += (1 - pitch // CACHE_LINE % 2) * CACHE_LINE
            arguments[f"staged{position}_offset"] = scratch_bytes
            arguments[f"staged{position}_pitch"] = pitch
            scratch_bytes += round_up(layout.tile[0] * pitch, CACHE_LINE)
    step = box_step(spec, arguments, boxes, threads, scratch_bytes)
    return Plan([step], _notes(layout, schedule, step))


def _schedule(layout: LoopNest, target: Target) -> RowSchedule:
    post, bundles = layout.post, bundles_of(layout.post.outputs)
    if not layout.staging:
        return row_schedule(post, post.outputs[0].shape[-1], target, bundles)
    pairs = zip(post.operands, layout.staging, strict=True)
    direct = replace(post, operands=tuple(view for view, how in pairs if how is Staging.NONE))
    row = layout.tile[1] * (layout.tile[0] if layout.period else 1)
    return row_schedule(direct, row, target, bundles)


def _notes(layout: LoopNest, schedule: RowSchedule, step: Step) -> list[str]:
    loops = " x ".join(map(str, layout.post.outputs[0].shape))
    notes = [with_tasks(f"loops {loops}, {schedule.lanes} lanes", step)]
    notes += [
        f"operand {position} is {staging.value} in tiles of {layout.tile[0]} x {layout.tile[1]}"
        for position, staging in enumerate(layout.staging)
        if staging is not Staging.NONE
    ]
    notes += ["outputs are interleaved in registers"] * bool(schedule.bundles)
    return notes + ["stores bypass the caches"] * schedule.streams


IMPLEMENTATIONS = (Implementation("map", _plan),)
