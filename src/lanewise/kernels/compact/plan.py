"""Plans moving the rows that a mask selects."""

from __future__ import annotations

from dataclasses import replace

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least
from lanewise.graph.dtypes import INT64
from lanewise.graph.selection import Compact, Expand
from lanewise.kernels.compact.kernel import SCRATCH_BYTES, CompactSpec, CountSpec
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.tasks import split_work
from lanewise.kernels.map.vectors import footprint, row_schedule
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step


def _plan(problem: Problem[Compact | Expand]) -> Plan:
    expands, (output,) = isinstance(problem.operation, Expand), problem.post.outputs
    mask, *others = problem.inputs[::-1] if expands else problem.inputs
    (length,), source = mask.shape, others[0] if others else None
    arguments = view_arguments("mask", mask) | {"destination_step": output.strides[0]}
    if source is None:
        spec, row_size = CompactSpec(Operand.of(mask), None, 0, None, False), 1
        arguments |= {"positions": output, "rows": output.shape[0]}
    else:
        rows = in_memory_order([view.sliced(0, 0, 1) for view in (source, output)], 1)
        copy, shape, row_size = Post.copy(*rows), rows[0].shape, rows[0].size
        schedule = None
        if row_size != 1:
            schedule = replace(row_schedule(copy, shape[-1], problem.target), streams=False)
        spec = CompactSpec(Operand.of(mask), copy.epilogue(), len(shape), schedule, expands)
        arguments |= copy.arguments() | {f"extent{axis}": n for axis, n in enumerate(shape)}
        arguments["source_step"] = source.strides[0]
        arguments["rows"] = (source if expands else output).shape[0]
    work = length // 2 + length * row_size // 8
    threads, tasks = split_work(work, footprint(mask) + 2 * footprint(output), problem.settings)
    piece = ceil_div(length, tasks)
    arguments |= {"piece": piece, "length": length, "counts": View.temporary((tasks,), INT64)}
    step = Step(spec, arguments, tasks, least(threads, tasks), SCRATCH_BYTES)
    counting = Step(CountSpec(Operand.of(mask)), arguments, tasks - 1, least(threads, tasks - 1))
    steps = [counting, step] if tasks > 1 else [step]
    return Plan(steps, [with_tasks(f"moves rows of {row_size}", step)])


IMPLEMENTATIONS = (Implementation("by_positions", _plan),)
