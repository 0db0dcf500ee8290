"""Plans `NormGradients`. The pieces of its sums follow from the sizes alone."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least, most
from lanewise.graph.backward import NormGradients
from lanewise.graph.formula import Formula
from lanewise.graph.records import Reduce
from lanewise.kernels.boxes import MOST_PIECES, Boxes
from lanewise.kernels.map.tasks import box_step, power_of_two_below
from lanewise.kernels.normalize.plan import Lines
from lanewise.kernels.partition import useful_threads
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.plan import plan_reduce
from lanewise.runtime.memory.views import CACHE_LINE, View

_LEAST_LINES, _MOST_LINES = 32, 256  # of a piece, whose groups of lines are added up plainly


def _plan(problem: Problem[NormGradients]) -> Plan:
    operation, settings = problem.operation, problem.settings
    backward, count = operation.backward, len(problem.inputs) + 1 - len(operation.post.inputs)
    (*outer, size), dtype, (dx, *outs) = backward.shape, backward.dtype, problem.post.outputs
    formula = operation.post.strict() if settings.strict_floats else operation.post
    operands = tuple([view.broadcast_to(backward.shape) for view in problem.inputs[count:]])
    post = Post(formula, operands, (dx,))
    lines = Lines(Problem(backward, problem.inputs[:count], post, settings), only_along=True)
    form = replace(lines.spec.form, totals=len(outs), keeps_zeros=operation.keeps_zeros)
    height = math.prod(outer)
    wanted = most(least(height // _LEAST_LINES, MOST_PIECES), ceil_div(2 * height, _MOST_LINES))
    boxes = Boxes.cut(lines.shape, power_of_two_below(wanted), (form.together, size))
    tables = [View.temporary((boxes.tasks, round_up(size, CACHE_LINE)), dtype) for _ in outs]
    arguments = lines.arguments | {"totals_stride": tables[0].strides[0]}
    arguments |= {f"totals{i}": table for i, table in enumerate(tables)}
    spec, threads = replace(lines.spec, form=form), useful_threads(lines.work, settings)
    step = box_step(spec, arguments, boxes, threads, lines.scratch_bytes)
    steps = [*lines.copies, step]
    for table, out in zip(tables, outs, strict=True):
        parts = table.sliced(1, 0, size)
        total = Reduce(out.shape, dtype, "sum", parts.shape, (0,), Formula.identity(dtype))
        steps += plan_reduce(Problem(total, (parts,), Post.store(out), settings)).steps
    return Plan(steps, [with_tasks(f"{height} lines of {size}, {form.together} at a time", step)])


IMPLEMENTATIONS = (Implementation("lines", _plan),)
