"""Plans searches in a sorted vector. Threads share the values."""

from __future__ import annotations

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least
from lanewise.graph.selection import Interpolate, Search
from lanewise.ir.types import F64, stored_type
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.map.tasks import split_work
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.search.kernel import SCRATCH_BYTES, SearchSpec
from lanewise.kernels.sort.plan import as_lines, dense_lines
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

_WORK_PER_VALUE = 32


def _plan(problem: Problem[Search | Interpolate]) -> Plan:
    (y,), settings, steps = problem.post.outputs, problem.settings, list[Step]()
    table, values, *others = (dense_lines(view, steps, settings) for view in problem.inputs)
    results = y if as_lines(y) is not None else View.temporary(y.shape, y.dtype)
    threads, tasks = split_work(_WORK_PER_VALUE * y.size, 16 * y.size, settings)
    arguments: dict[str, int | View] = {"table": table, "values": values, "results": results}
    arguments |= {"length": table.size, "count": y.size, "piece": ceil_div(y.size, tasks)}
    if isinstance(problem.operation, Search):
        spec = SearchSpec(stored_type(table.dtype), problem.operation.counts_equal)
    else:  # the interval of a value is its place among the inner knots
        spec = SearchSpec(F64, counts_equal=True, interpolates=True)
        arguments |= {"table": table.sliced(1, 1, table.size - 2), "length": table.size - 2}
        arguments |= {"knots": table, "heights": others[0], "ends": others[1]}
    step = Step(spec, arguments, tasks, least(threads, tasks), SCRATCH_BYTES)
    after = plan_copy(results, y, settings).steps if results is not y else ()
    return Plan([*steps, step, *after], [with_tasks(f"{y.size} values among {table.size}", step)])


IMPLEMENTATIONS = (Implementation("batched", _plan),)
