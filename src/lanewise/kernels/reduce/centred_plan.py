"""Plans `CentredSums`. The pieces of a sum follow from the sizes alone."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least, most
from lanewise.graph.backward import CentredSums
from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Reduce
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import MOST_PIECES, Boxes
from lanewise.kernels.map.tasks import box_step
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import useful_threads
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.centred import CentredSumsSpec
from lanewise.kernels.reduce.plan import plan_reduce
from lanewise.runtime.memory.views import CACHE_LINE, View, collapse
from lanewise.runtime.steps import Step

_LEAST_CHANNELS = 8
_LEAST_PIECE, _MOST_PIECE = 64, 2048  # pixels


def _plan_together(problem: Problem[CentredSums]) -> Plan | Declined:
    axes, (x, centre, *weights), dtype = (
        problem.operation.axes,
        problem.inputs,
        problem.operation.dtype,
    )
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    dense = [i for i in kept if x.strides[i] == x.dtype.itemsize and x.shape[i] >= _LEAST_CHANNELS]
    if not dense or x.size == 0:
        return Declined("the channels do not lie together")
    batch = [axis for axis in kept if axis != dense[0]]
    order = [*batch, *sorted(axes, key=lambda axis: -abs(x.strides[axis])), dense[0]]
    views = [view.broadcast_to(x.shape).transposed(order) for view in (centre, x, *weights)]
    views = collapse(views, len(batch), x.ndim - 1)
    if views[0].ndim == len(batch) + 1:
        views = [view.with_axis(len(batch)) for view in views]
    shape, element = views[0].shape, stored_type(dtype)
    items, pixels = math.prod(shape[: len(batch)]), math.prod(shape[len(batch) : -1])
    wanted = most(
        least(pixels // _LEAST_PIECE, MOST_PIECES // items), ceil_div(pixels, _MOST_PIECE)
    )
    pieces = Boxes.cut(shape[len(batch) : -1], wanted)
    boxes = Boxes(shape, (*[1] * len(batch), *pieces.box, shape[-1]))
    type = element.with_lanes(problem.target.lanes(element.bits))
    padded = (*shape[: len(batch)], pieces.tasks, round_up(shape[-1], CACHE_LINE // element.bytes))
    tables = [View.temporary(padded, dtype) for _ in range(2)]
    arguments: dict[str, int | View] = {"sums_stride": padded[-1] * element.bytes}
    arguments |= {f"sums{i}": table for i, table in enumerate(tables)}
    for position, view in enumerate(views):
        arguments |= view_arguments(f"in{position}", view)
    spec = CentredSumsSpec(tuple(map(Operand.of, views)), type, len(shape))
    threads = useful_threads(6 * x.size // type.lanes, problem.settings)
    steps = [box_step(spec, arguments, boxes, threads, 0)]
    for table, out in zip(tables, problem.post.outputs, strict=True):
        parts, into = table.sliced(len(batch) + 1, 0, shape[-1]), out.transposed([*batch, dense[0]])
        total = Reduce(
            into.shape, dtype, "sum", parts.shape, (len(batch),), Formula.identity(dtype)
        )
        steps += plan_reduce(Problem(total, (parts,), Post.store(into), problem.settings)).steps
    return Plan(steps, [with_tasks(f"{pixels} pixels in {pieces.tasks} pieces", steps[0])])


def _plan_apart(problem: Problem[CentredSums]) -> Plan:
    """A reduction for each sum."""
    inputs, dtype, count = problem.inputs, problem.operation.dtype, len(problem.inputs)
    x, centre, *weights = range(count, 2 * count)
    deviation = 2 * count
    weight = weights[0] if weights else deviation
    terms = [Term("promote", (i,), dtype) for i in range(count)]
    terms += [Term("subtract", (x, centre), dtype), Term("multiply", (weight, deviation), dtype)]
    products = Formula(tuple(view.dtype for view in inputs), tuple(terms), (deviation + 1,))
    plain = (replace(products, terms=products.terms[:-1], outputs=(deviation,)), inputs)
    if weights:
        plain = Formula.identity(inputs[2].dtype), inputs[2:]
    steps: list[Step] = []
    for (pre, read), out in zip((plain, (products, inputs)), problem.post.outputs, strict=True):
        total = Reduce(out.shape, dtype, "sum", inputs[0].shape, problem.operation.axes, pre)
        steps += plan_reduce(Problem(total, read, Post.store(out), problem.settings)).steps
    return Plan(steps)


IMPLEMENTATIONS = (Implementation("together", _plan_together), Implementation("apart", _plan_apart))
