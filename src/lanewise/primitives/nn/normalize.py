"""Softmax and the norms, along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from lanewise.base.frozen import dataclass
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.map_access import operand_of
from lanewise.kernels.nn.normalize import NormalizeSpec
from lanewise.kernels.nn.weights import WEIGHT_COST
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.reduce.folds import LEAF
from lanewise.primitives.map_layout import memory_order
from lanewise.primitives.map_schedule import access_cost, footprint, row_schedule, split_work
from lanewise.primitives.operation import Implementation, Operation, Plan, Problem
from lanewise.primitives.partition import round_up
from lanewise.runtime.steps import Step
from lanewise.runtime.views import View, collapse

LONGEST_LINE = 1 << 18  # a line is one thread's work, and lies in its scratch
_LONGEST_SIDE_BY_SIDE = 1 << 14
_SHORT_LINE = 12  # gathering lines this short costs less than folding the lanes of each


@dataclass(frozen=True)
class Normalize(Operation):
    """Its inputs are x and, for the norms, a scalar epsilon of type `dtype`."""

    axis: int

    def implementations(self) -> Sequence[Implementation[Any]]:
        return [Implementation("lines", _plan)]

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


class Softmax(Normalize):
    name: ClassVar[str] = "softmax"


class LogSoftmax(Normalize):
    name: ClassVar[str] = "log_softmax"


class LayerNorm(Normalize):
    name: ClassVar[str] = "layer_norm"


class RmsNorm(Normalize):
    name: ClassVar[str] = "rms_norm"


def _arrange(views: Sequence[View], axis: int) -> tuple[list[View], bool]:
    """The views with their axes in the kernel's order, and whether lines go side by side."""
    others = [other for other in memory_order(views[0]) or range(views[0].ndim) if other != axis]
    views = collapse([view.transposed([*others, axis]) for view in views], 0, len(others))
    x, last = views[0], views[0].ndim - 1
    if last == 0:
        return [view.with_axis(0) for view in views], False
    is_crossed = abs(x.strides[-2]) == x.dtype.itemsize != x.strides[-1] and x.shape[-2] >= 4
    if (is_crossed and x.shape[-1] <= _LONGEST_SIDE_BY_SIDE) or x.shape[-1] <= _SHORT_LINE:
        return [view.transposed([*range(last - 1), last, last - 1]) for view in views], True
    return views, False


def _plan(problem: Problem[Normalize]) -> Plan:
    operation, target = problem.operation, problem.target
    (x, *views), side_by_side = _arrange([problem.inputs[0], *problem.post.views], operation.axis)
    post, element = problem.post.with_views(views), stored_type(operation.dtype)
    size, lanes = operation.shape[operation.axis], target.lanes(element.bits)
    source, epilogue = operand_of(x), post.epilogue()
    cost = 8 + WEIGHT_COST * ("softmax" in operation.name) + post.formula.cost
    cost += access_cost([source, *epilogue.operands, *epilogue.outputs], lanes)
    work = x.size / lanes * cost + (0 if side_by_side else x.size // size * 40)
    threads, tasks = split_work(work, 2 * footprint(x), problem.settings)
    if side_by_side:
        lanes *= 2 if x.shape[-1] > lanes else 1
        step, unroll, schedule, scratch = 1, 1, None, size * lanes * element.bytes
        boxes = Boxes.cut(x.shape, tasks, (size, lanes))
    else:
        step, unroll = lanes, 4 if size >= 4 * lanes else 1
        schedule, scratch = row_schedule(post, size, target), round_up(size, lanes) * element.bytes
        boxes = Boxes.cut(x.shape, tasks, (size,))
    spec = NormalizeSpec(
        *(operation.name, source, element.with_lanes(lanes), epilogue, x.ndim, side_by_side),
        *(size > 2 * LEAF * step * unroll, unroll, schedule),
    )
    arguments = post.arguments() | view_arguments("x", x) | boxes.arguments()
    if len(problem.inputs) > 1:
        arguments["epsilon"] = problem.inputs[1]
    threads = min(threads, boxes.tasks)
    note = (
        f"{math.prod(x.shape) // size} lines of {size}, {lanes if side_by_side else 1} at a time; "
        f"{boxes.tasks} tasks on {threads} threads"
    )
    return Plan([Step(spec, arguments, boxes.tasks, threads, scratch)], [note])
