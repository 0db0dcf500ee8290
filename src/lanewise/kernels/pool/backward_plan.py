"""Plans the gradients of pooling, and the search for each window's winner."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least
from lanewise.graph.records import Pool
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.plan import plan_copy, plan_map
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.pool.backward import GEOMETRY, UnpoolSpec, WindowWalkSpec, WinnersSpec
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

_FEW_CHANNELS = 4  # which are read where they lie, however far apart


def _is_planar(view: View) -> bool:
    return Operand.of(view).access is Access.STRIDED and view.shape[-1] > _FEW_CHANNELS


def _plan(kind: type[WindowWalkSpec], problem: Problem[Pool]) -> Plan:
    """Vectors run along the channels, so planes are copied with their channels last."""
    pool, settings, rank = problem.operation, problem.settings, len(problem.operation.shape)
    order = (0, *range(2, rank), 1) if pool.channels_first else range(rank)
    inputs = [view.transposed(order) for view in problem.inputs]
    post = problem.post.mapped(lambda view: view.transposed(order))
    before: list[Step] = []
    after: list[Step] = []
    for position, view in enumerate(inputs):
        if _is_planar(view):
            inputs[position] = View.temporary(view.shape, view.dtype)
            before += plan_copy(view, inputs[position], settings).steps
    if any(map(_is_planar, post.views)):
        raw = View.temporary(post.outputs[0].shape, pool.dtype)
        after += plan_map(replace(post, operands=(raw, *post.operands)), settings).steps
        post = Post.store(raw)

    shape, cost = post.outputs[0].shape, formula_cost(post.formula)
    natural = problem.target.lanes(8 * max(pool.dtype.itemsize, inputs[0].dtype.itemsize))
    lanes = natural * (4 if cost <= 30 else 1)
    while lanes > shape[-1] and lanes > 4:
        lanes //= 2
    spec = kind(
        inputs=tuple(map(Operand.of, inputs)),
        raw=stored_type(pool.dtype).with_lanes(lanes),
        epilogue=post.epilogue(),
        spatial=len(pool.axes),
        dilated=any(axis.dilation > 1 for axis in pool.axes),
        is_ragged=shape[-1] < lanes,
    )
    arguments = post.arguments()
    for position, view in enumerate(inputs):
        arguments |= view_arguments(f"in{position}", view)
    for position, axis in enumerate(pool.axes):
        arguments |= {f"axis{position}_{name}": getattr(axis, name) for name in GEOMETRY}
    visits = math.prod(
        least(a.kernel, a.size) if kind is WinnersSpec else ceil_div(a.span, a.stride)
        for a in pool.axes
    )
    vectors = math.prod(shape[:-1]) * ceil_div(shape[-1], min(lanes, natural))
    work = vectors * (5 * visits + 12 + round(cost))
    threads, tasks = split_work(work, footprint(inputs[0]) + footprint(post.outputs[0]), settings)
    step = box_step(spec, arguments, even_boxes(shape, tasks, threads, shape[-1:]), threads, 0)
    notes = ["planes are copied with their channels last"] * bool(before or after)
    return Plan([*before, step, *after], [with_tasks(f"{lanes} lanes", step), *notes])


WINNERS = (Implementation("channels", partial(_plan, WinnersSpec)),)
UNPOOL = (Implementation("channels", partial(_plan, UnpoolSpec)),)
