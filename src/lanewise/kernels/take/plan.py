"""Plans gathering along one axis, as `np.take`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanewise.graph.records import Take
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint, row_schedule
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.take.kernel import GATHERED, TakeSpec
from lanewise.runtime.memory.views import CACHE_LINE, View

_SHORTEST_ROW = 4  # below this, elements are fetched one by one


def index_arguments(x: View, axis: int, indices: View) -> dict[str, int | View]:
    """A kernel leaves an index that is out of range in `culprit`, for the error's message."""
    culprit = View.stored(np.zeros((), f"{indices.dtype.kind}8"))
    return {"axis_size": x.shape[axis], "axis_stride": x.strides[axis], "culprit": culprit}


def _plan(problem: Problem[Take]) -> Plan:
    (x, indices), shape, axis = problem.inputs, problem.operation.shape, problem.operation.axis
    before, after = x.strides[:axis], x.strides[axis + 1 :]
    arguments = index_arguments(x, axis, indices)
    views = [
        replace(x, shape=shape, strides=before + (0,) * indices.ndim + after),
        replace(indices, shape=shape, strides=(0,) * axis + indices.strides + (0,) * len(after)),
        *problem.post.views,
    ]
    views = in_memory_order(views, 2 + len(problem.post.operands))
    shape = views[0].shape
    if len(shape) > 1 and shape[-1] < _SHORTEST_ROW and shape[-2] >= 4 * _SHORTEST_ROW:
        last = len(shape) - 1
        views = [view.transposed([*range(last - 1), last, last - 1]) for view in views]
    x, indices, post = views[0], views[1], problem.post.with_views(views[2:])

    picks_rows = Operand.of(indices).access is Access.BROADCAST
    row = x.shape[-1] if picks_rows else min(x.shape[-1], GATHERED)
    schedule = row_schedule(post, row, problem.target)
    spec = TakeSpec(Operand.of(x), Operand.of(indices), post.epilogue(), x.ndim, schedule)
    work = times(x.size, (2 + formula_cost(post.formula)) / schedule.lanes)
    work += 20 * (x.size // row) if picks_rows else 4 * x.size
    threads, tasks = split_work(work, 2 * footprint(post.outputs[0]), problem.settings)
    boxes = even_boxes(x.shape, tasks, threads, (CACHE_LINE,))
    arguments |= post.arguments()
    arguments |= view_arguments("x", x) | view_arguments("indices", indices)
    step = box_step(spec, arguments, boxes, threads, GATHERED * x.dtype.itemsize)
    moved = f"rows of {row}" if picks_rows else "single elements"
    return Plan([step], [with_tasks(f"gathers {moved}", step)])


IMPLEMENTATIONS = (Implementation("gather", _plan),)
