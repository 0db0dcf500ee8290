"""Plans the gradients of softmax and the norms, along the last axis."""

from __future__ import annotations

from lanewise.base.integers import round_up
from lanewise.graph.records import Normalize
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import access_cost, footprint
from lanewise.kernels.normalize.backward import NormalizeBackwardSpec
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import LEAF
from lanewise.runtime.memory.views import collapse


def _plan(problem: Problem[Normalize]) -> Plan:
    operation, count = problem.operation, len(problem.inputs)
    element, shape = stored_type(operation.dtype), operation.shape
    size, lanes = shape[-1], problem.target.lanes(element.bits)
    views = [view.broadcast_to(shape) for view in (*problem.inputs, *problem.post.views)]
    views = collapse([view.with_axis(0) for view in views], 0, len(shape))
    if views[0].ndim == 1:
        views = [view.with_axis(0) for view in views]
    post, operands = problem.post.with_views(views[count:]), tuple(map(Operand.of, views[:count]))
    unroll = 4 if size >= 4 * lanes else 1
    spec = NormalizeBackwardSpec(
        kind=operation.name,
        vectors=operands[:3],
        numbers=operands[3:],
        type=element.with_lanes(lanes),
        epilogue=post.epilogue(),
        rank=views[0].ndim,
        compensated=size > 2 * LEAF * lanes * unroll,
        unroll=unroll,
    )
    arguments = post.arguments()
    for position, view in enumerate(views[:count]):
        arguments |= view_arguments(f"in{position}", view)
    accessed = [*spec.vectors, *spec.epilogue.operands, *spec.epilogue.outputs]
    cost, lines = (
        16 + formula_cost(post.formula) + access_cost(accessed, lanes),
        views[0].size // size,
    )
    work = times(lines * size, cost / lanes) + 60 * lines
    threads, tasks = split_work(work, 3 * footprint(views[1]), problem.settings)
    boxes = even_boxes(views[0].shape, tasks, threads, (size,))
    step = box_step(spec, arguments, boxes, threads, 2 * round_up(size, lanes) * element.bytes)
    return Plan([step], [with_tasks(f"{lines} lines of {size}", step)])


IMPLEMENTATIONS = (Implementation("lines", _plan),)
