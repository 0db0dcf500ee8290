"""Reductions on a GPU: one step, or two where there are too few results to fill the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Reduce
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gpu.reduce import GpuReduceSpec, Reducer
from lanewise.kernels.gpu.teams import power_of_two
from lanewise.kernels.gpu.vectors import counter_type, dividing, vector_lanes
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Problem, Settings
from lanewise.runtime.memory.views import View, collapse
from lanewise.runtime.steps import Step
from lanewise.targets.gpu import GROUP_LIMIT

THREADS = GROUP_LIMIT
ENOUGH_GROUPS = 2048
_UNROLL = 4
_LEAST_TURNS = 16  # positions for each thread, below which dividing the work does not pay
_MOST_TURNS = 1024  # above which a running sum loses too many bits
_ROW_THREADS = 32  # that read one run of memory
_MOST_LANES = 8


@dataclass(frozen=True)
class _Work:
    """The inputs are [*kept, *reduced], and the Post's views [*kept]."""

    reducer: Reducer
    pre: Formula | None
    inputs: Sequence[View]
    post: Post
    reduced_shape: tuple[int, ...]


def plan_reduce(problem: Problem[Reduce]) -> Plan:
    steps = _steps(_arranged(problem), problem.settings)
    groups = " and then ".join(str(step.tasks) for step in steps)
    return Plan(steps, [f"{groups} work-groups of {THREADS} threads"])


def _arranged(problem: Problem[Reduce]) -> _Work:
    """With the axes of each kind in the order of the largest input's memory, and merged."""
    operation, post = problem.operation, problem.post
    pre, kind, shape = operation.pre, operation.kind, operation.full_shape
    if kind == "sum" and pre.dtypes[pre.outputs[0]] != operation.dtype:
        converted = Term("astype", pre.outputs, operation.dtype)
        pre = Formula(pre.inputs, (*pre.terms, converted), (len(pre.dtypes),))
    if kind == "sum" and operation.dtype.kind == "b":
        kind = "max"
    if len(operation.shape) < len(shape):
        for axis in operation.axes:
            post = post.with_views([view.with_axis(axis) for view in post.views])
    inputs = [view.broadcast_to(shape) for view in problem.inputs]
    strides = max(inputs, key=_distinct_elements).strides if inputs else (0,) * len(shape)
    order = sorted(range(len(shape)), key=lambda a: (a in operation.axes, -abs(strides[a])))
    kept = len(shape) - len(operation.axes)
    views = [view.broadcast_to(shape).transposed(order) for view in (*inputs, *post.views)]
    views = collapse(views, kept)
    if views[0].ndim == kept:
        views = [view.with_axis(kept) for view in views]
    reduced_shape = views[0].shape[kept:]
    views = collapse(views, 0, kept)
    if views[0].ndim == len(reduced_shape):
        views = [view.with_axis(0) for view in views]
    kept = views[0].ndim - len(reduced_shape)
    outer = [replace(v, shape=v.shape[:kept], strides=v.strides[:kept]) for v in views]
    reducer = Reducer(kind, stored_type(pre.dtypes[pre.outputs[0]]))
    count = len(inputs)
    return _Work(reducer, pre, views[:count], post.with_views(outer[count:]), reduced_shape)


def _distinct_elements(view: View) -> int:
    return math.prod(n for n, stride in zip(view.shape, view.strides, strict=True) if stride)


def _runs_along(work: _Work) -> bool:
    """Whether memory runs along the reduced axes."""
    kept = work.post.outputs[0].ndim
    if work.post.outputs[0].size == 1 or not work.inputs:
        return True
    strides = max(work.inputs, key=_distinct_elements).strides
    return (abs(strides[-1]) or math.inf) <= (abs(strides[kept - 1]) or math.inf)


def _steps(work: _Work, settings: Settings) -> list[Step]:
    kept, reduced = list(work.post.outputs[0].shape), list(work.reduced_shape)
    along, inputs = _runs_along(work), work.inputs
    if not along:
        order = [*range(len(kept), len(kept) + len(reduced)), *range(len(kept))]
        inputs = [view.transposed(order) for view in inputs]
    vectorised = reduced if along else kept
    lanes = vector_lanes([*inputs, *(() if along else work.post.views)], settings, _MOST_LANES)
    lanes = dividing(lanes, vectorised[-1])
    vectorised[-1] //= lanes
    results, length = math.prod(kept), math.prod(reduced)

    team = min(power_of_two(ceil_div(length, _UNROLL if along else _LEAST_TURNS)), THREADS)
    if not along:
        team = min(team, THREADS // min(power_of_two(results), _ROW_THREADS))
    blocks = ceil_div(results, THREADS // team)
    parts = min(ENOUGH_GROUPS // blocks, length // (team * _LEAST_TURNS))
    parts = max(parts if work.pre is not None else 1, ceil_div(length, team * _MOST_TURNS), 1)
    share = ceil_div(length, parts * team) * team
    parts = ceil_div(length, share) if length else 1

    cost = 0 if work.pre is None else formula_cost(work.pre)
    spec = GpuReduceSpec(
        work.reducer,
        work.pre,
        tuple(map(Operand.of, inputs)),
        work.post.epilogue() if parts == 1 else None,
        len(kept),
        len(reduced),
        along,
        lanes,
        _UNROLL if cost * lanes <= 100 else 1,
        THREADS,
        counter_type(results, length + share),
    )
    arguments: dict[str, int | View] = {"results": results, "length": length, "share": share}
    arguments |= {"blocks": blocks, "team_bits": team.bit_length() - 1}
    arguments |= {f"kept{axis}": size for axis, size in enumerate(kept)}
    arguments |= {f"reduced{axis}": size for axis, size in enumerate(reduced)}
    for position, view in enumerate(inputs):
        arguments |= view_arguments(f"in{position}", view)
    if parts == 1:
        return [Step(spec, arguments | work.post.arguments(), blocks, THREADS)]
    shape = (parts, *work.post.outputs[0].shape)
    partials = [View.temporary(shape, type.dtype) for type in work.reducer.state_types]
    arguments |= {f"partial{i}": view for i, view in enumerate(partials)}
    states = [view.transposed([*range(1, len(shape)), 0]) for view in partials]
    rest = _Work(work.reducer, None, states, work.post, (parts,))
    return [Step(spec, arguments, blocks * parts, THREADS), *_steps(rest, settings)]
