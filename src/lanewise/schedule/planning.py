"""The plan stage, which compiles nothing, and the compile stage."""

from __future__ import annotations

import time
from collections.abc import Sequence

from lanewise.base.counters import counters
from lanewise.runtime.cache.kernel_cache import CompiledKernel, compiled_kernel
from lanewise.runtime.memory.views import Stored, View
from lanewise.runtime.steps import Jump, Step
from lanewise.schedule.choose import choose_again
from lanewise.schedule.sharing import SharedPlans
from lanewise.schedule.stages import Request, Stage, weight
from lanewise.targets.target import Target


def plan(requests: Sequence[Request | Jump], *, filtered: bool = True) -> list[Stage | Jump]:
    """If `filtered`, the `impl` and `skip_impl` options apply to the heaviest kind of operation."""
    weights = [weight(each.problem.operation) for each in requests if isinstance(each, Request)]
    main_weight, plans = max(weights, default=0), SharedPlans()

    def planned(request: Request) -> Stage:
        started, is_main = time.perf_counter(), weight(request.problem.operation) == main_weight
        choice = plans.choose(request.problem, filtered=filtered and is_main)
        return Stage(*request, choice, time.perf_counter() - started)

    return [planned(each) if isinstance(each, Request) else each for each in requests]


def compile_stages(items: Sequence[Stage | Jump]) -> list[Stage | Jump]:
    """A stage whose kernels cannot be built is planned again, by its next implementation."""
    compiler = _StageCompiler()
    return [compiler.compiled(item) if isinstance(item, Stage) else item for item in items]


class _StageCompiler:
    def __init__(self) -> None:
        # By the id of their spec: a model's layers share spec objects, which are slow to hash.
        self._kernels: dict[int, tuple[object, CompiledKernel]] = {}

    def compiled(self, stage: Stage) -> Stage:
        started, before = time.perf_counter(), counters.compiled
        problem, choice = stage.problem, stage.choice
        while True:
            try:
                kernels = tuple([self._kernel(step, problem.target) for step in choice.plan.steps])
                break
            except Exception as error:
                choice = choose_again(problem, choice, error)
        seconds = stage.seconds + time.perf_counter() - started
        return Stage(
            problem, stage.copy_reason, choice, seconds, kernels, counters.compiled - before
        )

    def _kernel(self, step: Step, target: Target) -> CompiledKernel:
        if id(step.spec) not in self._kernels:
            self._kernels[id(step.spec)] = step.spec, compiled_kernel(step.spec, target)
        _, kernel = self._kernels[id(step.spec)]
        for name, _ in kernel.parameters:
            if type(value := step.arguments[name]) is View and type(value.buffer) is Stored:
                value.buffer.fill()  # another kernel may have yet to pack it, which can fail too
        return kernel
