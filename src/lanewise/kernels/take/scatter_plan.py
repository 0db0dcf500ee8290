"""Plans writing at arrays of indices."""

from __future__ import annotations

from dataclasses import replace

from lanewise.graph.records import Scatter
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint, row_schedule
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.take.scatter import ScatterSpec
from lanewise.kernels.take.tables import PickedAxis, TableAxes
from lanewise.runtime.memory.views import CACHE_LINE, View, collapse

_SHORTEST_ROW = 8  # below this, elements are written one by one


def in_values_shape(problem: Problem[Scatter]) -> tuple[View, list[View]]:
    """The region that is written; and that, the values and the indices in the values' shape."""
    (values, *indices), (x,), scatter = problem.inputs, problem.post.outputs, problem.operation
    for axis, span in enumerate(scatter.region):
        x = x.sliced(axis, *span)
    strides = [0] * values.ndim
    for size, stride, place in zip(x.shape, x.strides, scatter.places, strict=True):
        if place is not None and size != 1:
            strides[place] = stride
    views = [replace(x, shape=values.shape, strides=tuple(strides)), values]
    return x, views + [each.broadcast_to(values.shape) for each in indices]


def _plan(problem: Problem[Scatter]) -> Plan:
    scatter, (x, views) = problem.operation, in_values_shape(problem)
    array, values, *indices = _in_loop_order(views, [x.strides[axis] for axis in scatter.axes])

    copy = Post.copy(values, array)
    if scatter.combine is not None:
        copy = Post(scatter.combine, (values, array), (array,))
    operands, row, schedule = tuple(map(Operand.of, indices)), array.shape[-1], None
    is_row = array.strides[-1] and all(each.access is Access.BROADCAST for each in operands)
    if is_row and row >= _SHORTEST_ROW:
        schedule = replace(row_schedule(copy, row, problem.target), streams=False)
    spec = ScatterSpec(operands, copy.epilogue(), array.ndim, schedule)
    work = 4 * values.size
    if schedule is not None:
        work = 2 * values.size // schedule.lanes + 20 * (values.size // row)
    threads, tasks = split_work(work, 2 * footprint(values), problem.settings)
    arguments, tables = copy.arguments(), TableAxes()
    for n, (axis, each) in enumerate(zip(scatter.axes, indices, strict=True)):
        tables.axes.append(PickedAxis(x.shape[axis], x.strides[axis], each.dtype.kind))
        arguments |= view_arguments(f"indices{n}", each)
    arguments |= tables.arguments()
    step = box_step(spec, arguments, _boxes(array, tasks, threads), threads, 0)
    written = "single elements" if schedule is None else f"rows of {row}"
    return Plan([step], [with_tasks(f"writes {written}", step)])


def _in_loop_order(views: list[View], picked_strides: list[int]) -> list[View]:
    """The axes of the slice that lies at one index go last. The others keep their order."""
    steps, nearest = views[0].strides, min(map(abs, picked_strides), default=None)
    inner = [
        axis
        for axis, stride in enumerate(steps)
        if stride
        and not any(each.strides[axis] for each in views[2:])
        and (nearest is None or abs(stride) < nearest)
    ]
    order = [axis for axis in range(len(steps)) if axis not in inner]
    order += sorted(inner, key=lambda axis: -abs(steps[axis]))
    merged = collapse([view.transposed(order) for view in views])
    return [view if view.ndim else view.with_axis(0) for view in merged]


def _boxes(array: View, tasks: int, threads: int) -> Boxes:
    axes = list(zip(array.shape, array.strides, strict=True))
    cut = even_boxes(
        tuple([n if stride else 1 for n, stride in axes]), tasks, threads, (CACHE_LINE,)
    )
    box = [extent if stride else n for (n, stride), extent in zip(axes, cut.box, strict=True)]
    return Boxes(array.shape, tuple(box))


IMPLEMENTATIONS = (Implementation("scatter", _plan),)
