"""Plans the gradients of attention.

A task takes one head. Few heads are each shared by several tasks, whose gradients of the keys and
values a last step adds up. Where a task would take long, rounds of steps each take some queries.
Both follow from the sizes alone, so the result does not depend on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, least, most
from lanewise.graph.records import AttentionBackward
from lanewise.ir.types import stored_type
from lanewise.kernels.attention.backward import SHARED_QUERIES, AttentionBackwardSpec, RowShape
from lanewise.kernels.attention.kernel import SLOWDOWN_BY_VECTORS
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import MatrixLayout
from lanewise.kernels.map.tasks import box_step, split_work
from lanewise.kernels.operands import numbered_arguments
from lanewise.kernels.partition import MOST_WORK_PER_TASK
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.plan import plan_total
from lanewise.runtime.memory.views import CACHE_LINE, View, collapse

_ENOUGH_TASKS = 16
_MOST_GROUP = 64  # queries


def _for_queries(widest: Gemm, queries: int, causal: bool) -> Gemm:
    """With the panel width that wastes least on empty lanes."""
    filled = estimate(ceil_div(queries, widest.lanes), 2 * widest.vectors + 1)

    def time(vectors: int) -> float:
        return round_up(filled, vectors) * SLOWDOWN_BY_VECTORS.get(vectors, 1)

    widths = [n for n in range(widest.vectors, 0, -1) if not causal or n.bit_count() == 1]
    return replace(widest, vectors=min(widths, key=time))


def _plan(problem: Problem[AttentionBackward]) -> Plan:
    forward, settings = problem.operation.forward, problem.settings
    (q, k, v, scale, *masks, dy), (dq, *totals) = problem.inputs, problem.post.outputs
    (*batch, queries, value_depth), keys = forward.shape, forward.keys
    heads, turns = math.prod(batch), ceil_div(queries, SHARED_QUERIES)
    shares = least(most(_ENOUGH_TASKS // heads, 1), turns)
    parts = [view.with_axis(len(batch)) for view in totals]
    if shares > 1:
        parts = [View.temporary((*batch, shares, *x.shape[-2:]), x.dtype) for x in totals]
    masks = [mask.broadcast_to((*batch, queries, keys)) for mask in masks]

    def for_each_share(view: View) -> View:
        return view.with_axis(view.ndim - 2).broadcast_to((*batch, shares, *view.shape[-2:]))

    views = [*map(for_each_share, (q, k, v, dy, dq)), *parts, *map(for_each_share, masks)]
    views = collapse(views, 0, len(batch))
    element = stored_type(forward.dtype)
    widest = gemm_for(element, element, problem.target)
    gemm = _for_queries(widest, queries, forward.causal)
    spec = AttentionBackwardSpec(
        gemm=gemm,
        panels=(_MOST_GROUP if gemm.vectors != 3 else 48) // gemm.panel_columns,
        keys=RowShape.of(widest, int(forward.depth)),
        values=RowShape.of(widest, int(value_depth)),
        layouts=tuple(map(MatrixLayout.of, views)),
        mask_is_bool=any(mask.dtype.kind == "b" for mask in masks),
        mask_per_query=any(mask.strides[-2] != 0 for mask in masks),
        causal=forward.causal,
        batch_rank=views[0].ndim - 2,
    )
    arguments: dict[str, int | View] = {"scale": scale, "keys": keys, "shares": shares}
    arguments |= numbered_arguments("in", views)
    scratch_bytes = 0
    for name, size in spec.scratch(keys).items():
        arguments[f"{name}_offset"] = scratch_bytes
        scratch_bytes += round_up(size, CACHE_LINE)

    query_work = keys * ceil_div(3 * forward.depth + 2 * value_depth + 30, gemm.lanes)
    at_once = (
        shares * SHARED_QUERIES * most(2 * MOST_WORK_PER_TASK // (SHARED_QUERIES * query_work), 1)
    )
    threads, tasks = split_work(heads * least(queries, at_once) * query_work, 0, settings)
    boxes = Boxes.cut(
        views[0].shape[:-2],
        tasks if heads * queries * query_work < MOST_WORK_PER_TASK else heads * shares,
    )
    steps = []
    for number in range(ceil_div(queries, at_once)):
        bounds = {
            "first_query": number * at_once,
            "end_query": least((number + 1) * at_once, queries),
        }
        steps.append(box_step(spec, arguments | bounds, boxes, threads, scratch_bytes))
    note = f"{spec.panels * gemm.panel_columns} queries at a time, {shares} tasks for each head"
    for part, total in zip(parts, totals, strict=True) if shares > 1 else ():
        steps += plan_total(part, Post.store(total), settings, (len(batch),)).steps
    return Plan(steps, [with_tasks(note, steps[0])])


IMPLEMENTATIONS = (Implementation("brgemm", _plan),)
