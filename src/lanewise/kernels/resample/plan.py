"""Plans weighted sums of elements at listed positions."""

from __future__ import annotations

from dataclasses import replace

from lanewise.base.sizes import estimate, least
from lanewise.graph.records import Resample
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.rows import RowSchedule
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import choose_vectors, fitted_lanes, footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.resample.kernel import STRIP, ResampleSpec
from lanewise.runtime.memory.views import CACHE_LINE, View

_SHORTEST_ROW = 8  # below this, scalars are faster than vectors
_MOST_ROWS, _MOST_VECTORS, _MOST_UNROLLED_TAPS = 8, 4, 4


def in_result_shape(problem: Problem[Resample]) -> list[View]:
    """The inputs at the first tap and the first position, with stride 0 where they do not move."""
    (x, *tables), axis = problem.inputs, problem.operation.axis
    line = replace(x, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    first = [replace(each, shape=each.shape[1:], strides=each.strides[1:]) for each in tables]
    return [view.broadcast_to(problem.operation.shape) for view in (line, *first)]


def _arranged(views: list[View]) -> tuple[list[View], bool]:
    """With an axis along which the taps are shared last, and True; or else last but one."""
    x, positions, weights = views[:3]
    shared = [i for i in range(x.ndim) if not positions.strides[i] and not weights.strides[i]]
    last = x.ndim - 1
    if last in shared and x.shape[-1] >= _SHORTEST_ROW and Operand.of(x).access is Access.DENSE:
        return views, True
    own = [i for i in range(x.ndim) if i not in shared]
    columns = own[-1] if own else last
    choices = [i for i in shared if i != columns]
    if not choices:
        lifted = [replace(v, shape=(*v.shape, 1), strides=(*v.strides, 0)) for v in views]
        views, choices = lifted, [x.ndim]
    rows = max(choices, key=lambda i: (estimate(least(views[0].shape[i], _MOST_ROWS), 5), i))
    others = [i for i in range(views[0].ndim) if i not in (rows, columns)]
    return [view.transposed([*others, rows, columns]) for view in views], False


def plan_resample(problem: Problem[Resample]) -> Plan:
    operation, (source, *tables) = problem.operation, problem.inputs
    views = [*in_result_shape(problem), *problem.post.views]
    views, by_rows = _arranged(in_memory_order(views, 3 + len(problem.post.operands)))
    (x, positions, weights), post = views[:3], problem.post.with_views(views[3:])
    taps, size, row = tables[0].shape[0], operation.dtype.itemsize, least(x.shape[-1], STRIP)
    if by_rows:
        lanes, unroll = fitted_lanes(problem.target.vector_bytes // size, row, size), _MOST_VECTORS
    else:
        lanes, unroll = 0, estimate(least(x.shape[-2], _MOST_ROWS), 5)
    spec = ResampleSpec(
        source=Operand.of(x),
        positions=Operand.of(positions),
        weights=Operand.of(weights),
        fold=operation.fold,
        taps=int(taps) if taps <= _MOST_UNROLLED_TAPS else 0,
        rank=x.ndim,
        lanes=lanes,
        unroll=unroll,
        epilogue=post.epilogue(),
        schedule=RowSchedule(choose_vectors(post.formula, row, problem.target)[0], 1),
    )
    work = x.size * (2 * taps + 2) // (lanes or 1)
    work += times(x.size, (2 + formula_cost(post.formula)) / spec.schedule.lanes)
    threads, tasks = split_work(work, 2 * footprint(post.outputs[0]), problem.settings)
    boxes = even_boxes(x.shape, tasks, threads, (CACHE_LINE,) if by_rows else (unroll, CACHE_LINE))
    arguments = post.arguments() | view_arguments("x", x) | {"taps": taps}
    arguments |= view_arguments("positions", positions) | view_arguments("weights", weights)
    arguments |= {"positions_tap": tables[0].strides[0], "weights_tap": tables[1].strides[0]}
    arguments["axis_size"] = source.shape[operation.axis]
    arguments["axis_stride"] = source.strides[operation.axis]
    step = box_step(spec, arguments, boxes, threads, _MOST_ROWS * STRIP * size)
    note = f"{lanes} lanes" if by_rows else f"scalars of {unroll} rows"
    return Plan([step], [with_tasks(f"{taps} taps, {note}", step)])


IMPLEMENTATIONS = (Implementation("taps", plan_resample),)
