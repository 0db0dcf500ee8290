"""Plans `Sums`. The pieces of a sum follow from the sizes alone."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least, most
from lanewise.graph.formula import Formula
from lanewise.graph.records import Reduce
from lanewise.graph.sums import Sums
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import MOST_PIECES, Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.layout import is_packed
from lanewise.kernels.map.tasks import box_step, power_of_two_below
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.operands import Operand, numbered_arguments, view_arguments
from lanewise.kernels.partition import even_block, times, useful_threads
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import LEAF
from lanewise.kernels.reduce.plan import plan_reduce, plan_total
from lanewise.kernels.reduce.sums import SumsSpec
from lanewise.runtime.memory.views import CACHE_LINE, View, collapse
from lanewise.runtime.steps import Step

_LEAST_ROW, _MOST_CHANNELS = 8, 2048  # along the vectors
_LEAST_PIECE, _MOST_PIECE = 1 << 15, 1 << 19  # elements
_LEAST_PIXELS = 8 * LEAF  # of a piece, whose totals are written out
_AHEAD_BYTES = 1024


def _plan_together(problem: Problem[Sums]) -> Plan | Declined:
    operation, pre, target = problem.operation, _formula(problem), problem.target
    views = [view.broadcast_to(operation.full_shape) for view in problem.inputs]
    if 0 in operation.full_shape:
        return Declined("there is nothing to sum")
    lead = max(range(len(views)), key=lambda position: footprint(views[position]))
    leader = views[lead]
    order = sorted(range(leader.ndim), key=lambda axis: -abs(leader.strides[axis]))
    dense = [i for i in order if leader.strides[i] == leader.dtype.itemsize and leader.shape[i] > 1]
    channels = [axis for axis in dense[:1] if axis not in operation.axes]
    kept = [axis for axis in order if axis not in (*operation.axes, *channels)]
    order = [*kept, *[axis for axis in order if axis in operation.axes], *channels]
    views = collapse([v.transposed(order) for v in views], len(kept), len(order) - len(channels))
    shape, summed = views[0].shape, slice(len(kept), views[0].ndim - len(channels))
    if not dense or not shape[summed] or shape[-1] < _LEAST_ROW:
        return Declined("too few elements lie together")

    element, sums = stored_type(operation.dtype), [*dict.fromkeys(pre.outputs)]
    lanes = target.lanes(element.bits)
    registers = 2 if len(sums) <= target.registers // 4 and shape[-1] >= 4 * lanes else 1
    spec = SumsSpec(
        pre=replace(pre, outputs=tuple(sums)),
        inputs=tuple(map(Operand.of, views)),
        streamed=tuple([view.strides[summed.stop - 1] != 0 for view in views]),
        type=element.with_lanes(lanes * (registers if channels else 1)),
        kept=len(kept),
        is_packed=bool(channels) and shape[-1] <= _MOST_CHANNELS and is_packed(views[lead]),
        summed=len(shape[summed]),
        along_kept=bool(channels),
        unroll=0 if channels or shape[-1] <= LEAF * lanes else registers,
    )
    boxes = _boxes(shape, summed)
    width = [round_up(size, 2 * CACHE_LINE // element.bytes) for size in shape[summed.stop :]]
    pieces = boxes.counts[summed]
    table = View.temporary((len(sums), *shape[: len(kept)], *pieces, *width), operation.dtype)
    work = times(leader.size, (formula_cost(pre) + len(sums) + 2 * len(views)) / lanes)
    threads = useful_threads(work, problem.settings)
    arguments: dict[str, int | View] = {"sum_stride": table.strides[0]}
    arguments["ahead"] = _AHEAD_BYTES // leader.dtype.itemsize
    arguments["leaf_rows"] = most(LEAF // ceil_div(shape[-1], lanes), 1)
    arguments |= view_arguments("table", table.transposed(range(1, table.ndim)))
    arguments |= numbered_arguments("in", views)
    strip = round_up(boxes.box[-1], spec.type.lanes) if channels else 0
    steps = [box_step(spec, arguments, boxes, threads, 2 * len(sums) * strip * element.bytes)]
    if channels:
        table = table.sliced(table.ndim - 1, 0, shape[-1])
    for number, out in zip(pre.outputs, _outputs(problem), strict=True):
        parts = table.sliced(0, sums.index(number), 1).transposed(range(1, table.ndim))
        into, axes = out.transposed([*kept, *channels]), tuple(range(summed.start, summed.stop))
        steps += plan_total(parts, Post.store(into), problem.settings, axes).steps
    note = f"{len(sums)} sums in one pass, in {math.prod(pieces)} pieces"
    return Plan(steps, [with_tasks(note, steps[0])])


def _boxes(shape: tuple[int, ...], summed: slice) -> Boxes:
    kept, terms, channels = shape[: summed.start], shape[summed], shape[summed.stop :]
    strip = [even_block(size, _MOST_CHANNELS, 2 * CACHE_LINE) for size in channels]
    results = math.prod(kept) * math.prod(map(ceil_div, channels, strip))
    size = math.prod(terms) * math.prod(map(least, channels, strip))  # of each of those
    count = least(2 * MOST_PIECES // results, size // _LEAST_PIECE)
    if channels:
        count = least(count, math.prod(terms) // _LEAST_PIXELS)
    count = power_of_two_below(most(least(count, MOST_PIECES), 2 * size // _MOST_PIECE))
    pieces = Boxes.cut(terms, count, (LEAF if channels else CACHE_LINE,))
    outer = Boxes.cut(kept, most(math.prod(kept) * size // _LEAST_PIECE, 1))
    return Boxes(shape, (*outer.box, *pieces.box, *strip))


def _plan_apart(problem: Problem[Sums]) -> Plan:
    """A reduction for each sum."""
    operation, pre = problem.operation, _formula(problem)
    steps: list[Step] = []
    for number, out in zip(pre.outputs, _outputs(problem), strict=True):
        one = replace(pre, outputs=(number,))
        total = Reduce(out.shape, out.dtype, "sum", operation.full_shape, operation.axes, one)
        steps += plan_reduce(
            Problem(total, problem.inputs, Post.store(out), problem.settings)
        ).steps
    return Plan(steps)


def _formula(problem: Problem[Sums]) -> Formula:
    pre = problem.operation.pre
    return pre.strict() if problem.settings.strict_floats else pre


def _outputs(problem: Problem[Sums]) -> list[View]:
    """All with the summed axes kept."""
    outputs = list(problem.post.outputs)
    for position in problem.operation.dropping:
        for axis in problem.operation.axes:
            outputs[position] = outputs[position].with_axis(axis)
    return outputs


IMPLEMENTATIONS = (Implementation("together", _plan_together), Implementation("apart", _plan_apart))
