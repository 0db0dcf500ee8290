"""Plans reading at arrays of indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.graph.records import Gather, Take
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


def index_arguments(x: View, axes: Sequence[int], indices: Sequence[View]) -> dict[str, int | View]:
    """A kernel leaves an index that is out of range in its `culprit`, for the error's message."""
    arguments: dict[str, int | View] = {}
    for n, (axis, each) in enumerate(zip(axes, indices, strict=True)):
        arguments |= {f"axis_size{n}": x.shape[axis], f"axis_stride{n}": x.strides[axis]}
        arguments[f"culprit{n}"] = View.stored(np.zeros((), f"{each.dtype.kind}8"))
        arguments |= view_arguments(f"indices{n}", each)
    return arguments


def _in_result_shape(problem: Problem[Take | Gather]) -> tuple[Sequence[int], list[View]]:
    """The axes that are picked from, and the inputs with stride 0 where they do not move."""
    (x, *indices), shape = problem.inputs, problem.operation.shape
    if isinstance(problem.operation, Gather):
        count = len(indices)
        rest = replace(x, shape=x.shape[count:], strides=x.strides[count:])
        return range(count), [view.broadcast_to(shape) for view in (rest, *indices)]
    axis, (only,) = problem.operation.axis, indices
    before, after = x.strides[:axis], x.strides[axis + 1 :]
    return [axis], [
        replace(x, shape=shape, strides=before + (0,) * only.ndim + after),
        replace(only, shape=shape, strides=(0,) * axis + only.strides + (0,) * len(after)),
    ]


def _plan(problem: Problem[Take | Gather]) -> Plan:
    axes, inputs = _in_result_shape(problem)
    views = in_memory_order(
        [*inputs, *problem.post.views], len(inputs) + len(problem.post.operands)
    )
    shape = views[0].shape
    if len(shape) > 1 and shape[-1] < _SHORTEST_ROW and shape[-2] >= 4 * _SHORTEST_ROW:
        last = len(shape) - 1
        views = [view.transposed([*range(last - 1), last, last - 1]) for view in views]
    (x, *indices), post = views[: len(inputs)], problem.post.with_views(views[len(inputs) :])

    operands = tuple(map(Operand.of, indices))
    picks_rows = all(each.access is Access.BROADCAST for each in operands)
    row = x.shape[-1] if picks_rows else min(x.shape[-1], GATHERED)
    schedule = row_schedule(post, row, problem.target)
    spec = TakeSpec(Operand.of(x), operands, post.epilogue(), x.ndim, schedule)
    work = times(x.size, (2 + formula_cost(post.formula)) / schedule.lanes)
    work += 20 * (x.size // row) if picks_rows else 4 * x.size
    threads, tasks = split_work(work, 2 * footprint(post.outputs[0]), problem.settings)
    boxes = even_boxes(x.shape, tasks, threads, (CACHE_LINE,))
    arguments = post.arguments() | view_arguments("x", x)
    arguments |= index_arguments(problem.inputs[0], axes, indices)
    step = box_step(spec, arguments, boxes, threads, GATHERED * x.dtype.itemsize)
    moved = f"rows of {row}" if picks_rows else "single elements"
    return Plan([step], [with_tasks(f"gathers {moved}", step)])


IMPLEMENTATIONS = (Implementation("gather", _plan),)
