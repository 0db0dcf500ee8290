"""Plans `argmax` and `argmin` of long rows of integers."""

from __future__ import annotations

from lanewise.graph.records import Position
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.map.tasks import box_step, split_work
from lanewise.kernels.map.vectors import access_cost, footprint
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.position.kernel import ChooserSpec, PositionSpec, Ranking
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.runtime.memory.views import View, collapse

_SHORTEST_PIECE = 16_384


def _plan(problem: Problem[Position]) -> Plan:
    (x,), (out,) = problem.inputs, problem.post.outputs
    x, out = collapse([x, out.with_axis(out.ndim)], 0, out.ndim)
    ranking = Ranking(Operand.stepped(x), problem.operation.kind == "max", x.dtype.kind == "b")
    lanes = problem.target.lanes(8 * x.dtype.itemsize)
    work = times(x.size, (1 + access_cost([ranking.x], lanes)) / lanes) + 40 * out.size
    threads, tasks = split_work(work, footprint(x), problem.settings)
    boxes = Boxes.cut(x.shape, tasks, (_SHORTEST_PIECE,))
    pieces = boxes.counts[-1]
    found = out if pieces == 1 else View.temporary((*out.shape[:-1], pieces), out.dtype)
    arguments = view_arguments("x", x) | view_arguments("out", found)
    steps = [box_step(PositionSpec(ranking, x.ndim), arguments, boxes, threads, 0)]
    if found is not out:
        arguments = arguments | view_arguments("found", found) | view_arguments("out", out)
        whole = Boxes(found.shape, found.shape)
        steps.append(box_step(ChooserSpec(ranking, x.ndim), arguments, whole, 1, 0))
    return Plan(steps, [with_tasks(f"rows of {x.shape[-1]} in {pieces} pieces", steps[0])])


IMPLEMENTATIONS = (Implementation("position", _plan),)
