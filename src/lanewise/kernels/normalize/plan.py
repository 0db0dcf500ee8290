"""Plans softmax and the norms, along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.records import Normalize
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.plan import plan_copy, plan_map
from lanewise.kernels.map.tasks import box_step, even_boxes, piece_length, split_work
from lanewise.kernels.map.vectors import access_cost, footprint, row_schedule
from lanewise.kernels.normalize.kernel import PARTIALS, PASSES, NormalizeSpec
from lanewise.kernels.normalize.weights import WEIGHT_COST
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import LEAF
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View, collapse, memory_order

_LONGEST_SIDE_BY_SIDE = 1 << 14
_LEAST_IN_PIECES, _LEAST_PIECE = 1 << 14, 1 << 11
_SLOWDOWN_OF_SHARING = 1.5  # for the waits between the passes


def _is_crossed(x: View) -> bool:
    """Whether neighbouring lines, along the last axis, lie closer than the elements of one."""
    return 0 < abs(x.strides[-2]) < abs(x.strides[-1]) and x.shape[-2] >= 4


def _is_short(lines: int, size: int, lanes: int) -> bool:
    """Whether gathering the lines side by side costs less than folding the lanes of each."""
    return size <= 12 or (size < 4 * min(lanes, 8) and lines >= 4 * lanes)


def _arrange(views: Sequence[View], axis: int, lanes: int) -> tuple[list[View], bool]:
    """The views with their axes in the kernel's order, and whether lines go side by side."""
    others = [other for other in memory_order(views[0]) or range(views[0].ndim) if other != axis]
    views = collapse([view.transposed([*others, axis]) for view in views], 0, len(others))
    x, last = views[0], views[0].ndim - 1
    if last == 0:
        return [view.with_axis(0) for view in views], False
    if (_is_crossed(x) and x.shape[-1] <= _LONGEST_SIDE_BY_SIDE) or _is_short(
        x.shape[-2], x.shape[-1], lanes
    ):
        return [view.transposed([*range(last - 1), last, last - 1]) for view in views], True
    return views, False


def _plan(problem: Problem[Normalize]) -> Plan:
    operation, target = problem.operation, problem.target
    element = stored_type(operation.dtype)
    size, lanes = operation.shape[operation.axis], target.lanes(element.bits)
    (x, *views), side_by_side = _arrange(
        [problem.inputs[0], *problem.post.views], operation.axis, lanes
    )
    post = problem.post.with_views(views)
    if not side_by_side and _is_crossed(x) and not Operand.stepped(x).step:
        return _plan_transposed(problem, x, post)
    source, epilogue = Operand.stepped(x), post.epilogue()
    cost = 8 + WEIGHT_COST * ("softmax" in operation.name) + formula_cost(post.formula)
    cost += access_cost([source, *epilogue.operands, *epilogue.outputs], lanes)
    work = times(x.size, cost / lanes) + (0 if side_by_side else x.size // size * 40)
    if side_by_side:
        lanes *= 2 if x.shape[-1] > lanes else 1
        unroll, schedule, round_size = 1, None, 1
        grains: tuple[int, ...] = (size, lanes)
        scratch_bytes = size * lanes * element.bytes
    else:
        unroll, schedule = 4 if size >= 4 * lanes else 1, row_schedule(post, size, target)
        round_size, grains = lanes * unroll, (size,)
        scratch_bytes = (PARTIALS + round_up(size, lanes)) * element.bytes
    spec = NormalizeSpec(
        kind=operation.name,
        source=source,
        type=element.with_lanes(lanes),
        epilogue=epilogue,
        rank=x.ndim,
        side_by_side=side_by_side,
        compensated=size > 2 * LEAF * round_size,
        unroll=unroll,
        schedule=schedule,
        in_pieces=not side_by_side and size >= _LEAST_IN_PIECES,
    )
    arguments = post.arguments() | view_arguments("x", x)
    if len(problem.inputs) > 1:
        arguments["epsilon"] = problem.inputs[1]
    threads, tasks = split_work(work, 2 * footprint(x), problem.settings)
    lines = x.size // size
    if spec.in_pieces:
        length = piece_length(size, _LEAST_PIECE)
        arguments |= {"piece_length": length, "pieces": ceil_div(size, length)}
        sharers, _ = split_work(work // PASSES[spec.kind], 0, problem.settings)
        if lines < sharers / _SLOWDOWN_OF_SHARING:
            return _plan_shared(problem, spec, arguments, x.shape, work)
    boxes = even_boxes(x.shape, tasks, threads, grains)
    step = box_step(spec, arguments, boxes, threads, scratch_bytes)
    note = f"{lines} lines of {size}, {lanes if side_by_side else 1} at a time"
    return Plan([step], [with_tasks(note, step)])


def _plan_transposed(problem: Problem[Normalize], x: View, post: Post) -> Plan:
    """For long lines whose elements lie far apart: works on a transposed copy."""
    lines, settings = View.temporary(x.shape, problem.operation.dtype), problem.settings
    operation = replace(problem.operation, shape=x.shape, axis=x.ndim - 1)
    in_place = _plan(Problem(operation, (lines, *problem.inputs[1:]), Post.store(lines), settings))
    before = plan_copy(x, lines, settings)
    after = plan_map(replace(post, operands=(lines, *post.operands)), settings)
    notes = ["the lines are transposed into a copy, and back", *in_place.notes]
    return Plan([*before.steps, *in_place.steps, *after.steps], notes)


def _plan_shared(
    problem: Problem[Normalize],
    spec: NormalizeSpec,
    arguments: dict[str, int | View],
    shape: Shape,
    work: int,
) -> Plan:
    """For fewer lines than threads: a step for each pass, whose tasks take pieces of a line."""
    passes, (*lines, size) = PASSES[spec.kind], shape
    threads, tasks = split_work(work // passes, 0, problem.settings)
    boxes = even_boxes(shape, tasks, threads, (piece_length(size, _LEAST_PIECE),))
    shared = View.temporary(
        (*lines, PARTIALS + round_up(size, CACHE_LINE)), problem.operation.dtype
    )
    spec, arguments = replace(spec, is_shared=True), arguments | view_arguments("shared", shared)
    steps = [box_step(spec, arguments | {"pass": i}, boxes, threads, 0) for i in range(passes)]
    note = f"{math.prod(lines)} lines of {size}, in pieces and {passes} passes"
    return Plan(steps, [with_tasks(note, steps[0])])


IMPLEMENTATIONS = (Implementation("lines", _plan),)
