"""Plans non-maximum suppression. Threads share the groups."""

from __future__ import annotations

from lanewise.base.sizes import least
from lanewise.graph.selection import Suppress
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.partition import useful_threads
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.suppress.kernel import PLANES, SuppressSpec
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

_WORK_PER_BOX = 32


def _plan(problem: Problem[Suppress]) -> Plan:
    (y,), settings, steps = problem.post.outputs, problem.settings, list[Step]()
    boxes, starts, result = (View.temporary(v.shape, v.dtype) for v in (*problem.inputs[:2], y))
    for given, dense in zip(problem.inputs, (boxes, starts), strict=False):
        steps += plan_copy(given, dense, settings).steps
    arguments: dict[str, int | View] = {"boxes": boxes, "starts": starts, "result": result}
    arguments |= {"most": problem.inputs[2], "overlap": problem.inputs[3], "plane": y.size}
    arguments["kept"] = View.temporary((PLANES, y.size), boxes.dtype)
    groups, threads = starts.size - 1, useful_threads(_WORK_PER_BOX * y.size, settings)
    step = Step(SuppressSpec(), arguments, groups, least(threads, groups))
    steps += [step, *plan_copy(result, y, settings).steps]
    return Plan(steps, [with_tasks(f"{y.size} boxes", step)])


IMPLEMENTATIONS = (Implementation("greedy", _plan),)
