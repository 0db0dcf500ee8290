"""Plans writing at an array of indices along one axis."""

from __future__ import annotations

from dataclasses import replace

from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Scatter
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint, row_schedule
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.take.plan import index_arguments
from lanewise.kernels.take.scatter import ScatterSpec
from lanewise.runtime.memory.views import CACHE_LINE, View


def _written(source: View, destination: View, function: str) -> Post:
    if not function:
        return Post.copy(source, destination)
    formula = Formula((source.dtype,) * 2, (Term(function, (1, 0), source.dtype),), (2,))
    return Post(formula, (source, destination), (destination,))


def _plan(problem: Problem[Scatter]) -> Plan:
    (values, indices), (x,), axis = problem.inputs, problem.post.outputs, problem.operation.axis
    source, destination = in_memory_order([view.sliced(axis, 0, 1) for view in (values, x)], 1)
    copy, row = _written(source, destination, problem.operation.function), source.shape[-1]
    schedule = replace(row_schedule(copy, row, problem.target), streams=False)
    spec = ScatterSpec(Operand.of(indices), copy.epilogue(), source.ndim, schedule)
    arguments = copy.arguments() | view_arguments("indices", indices)
    arguments |= index_arguments(x, axis, indices)
    arguments |= {"count": indices.size, "values_stride": values.strides[axis]}
    work = 2 * values.size // schedule.lanes + 20 * (values.size // row)
    threads, tasks = split_work(work, 2 * footprint(values), problem.settings)
    boxes = even_boxes(source.shape, tasks, threads, (CACHE_LINE,))
    step = box_step(spec, arguments, boxes, threads, 0)
    return Plan([step], [with_tasks(f"writes rows of {row}", step)])


IMPLEMENTATIONS = (Implementation("scatter", _plan),)
