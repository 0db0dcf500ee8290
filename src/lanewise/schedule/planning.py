"""The plan stage, which compiles nothing, and the compile stage."""

from __future__ import annotations

import time
from collections.abc import Sequence

from lanewise.base.counters import counters
from lanewise.base.errors import REPORT, UnsupportedError
from lanewise.graph.nodes import NodeKind
from lanewise.graph.origins import places_of
from lanewise.runtime.cache.batch import KERNELS_PER_PROCESS, Obtained, compile_all
from lanewise.runtime.cache.kernel_cache import CompiledKernel, compiled_kernel
from lanewise.runtime.memory.views import Stored, View
from lanewise.runtime.steps import Jump, Step
from lanewise.schedule.choose import choose_again
from lanewise.schedule.sharing import SharedPlans
from lanewise.schedule.stages import Request, Stage, main_weight, weight
from lanewise.targets.target import Target


class NodeRefusedError(UnsupportedError):
    """No implementation takes what these nodes of a model became."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def plan(requests: Sequence[Request | Jump], *, filtered: bool = True) -> list[Stage | Jump]:
    """If `filtered`, the `impl` and `skip_impl` options apply to the heaviest kind of operation."""
    main, plans = main_weight(requests), SharedPlans()

    def planned(request: Request) -> Stage:
        started, is_main = time.perf_counter(), weight(request.problem.operation) == main
        try:
            choice = plans.choose(request.problem, filtered=filtered and is_main)
        except UnsupportedError as error:
            if names := _model_nodes(request):
                raise NodeRefusedError(f"in {' and '.join(names)}: {error}", names) from None
            raise
        return Stage(*request, choice, time.perf_counter() - started)

    return [planned(each) if isinstance(each, Request) else each for each in requests]


def _model_nodes(request: Request) -> list[str]:
    """The names of those that its operation comes from."""
    roots = [node for node in request.provenance.nodes if node.kind is NodeKind.OPERATION]
    return [place.name for node in roots for place in places_of(node.origin) if not place.line]


def compile_stages(items: Sequence[Stage | Jump]) -> list[Stage | Jump]:
    """A stage whose kernels cannot be built is planned again, by its next implementation."""
    compiler = _StageCompiler()
    compiler.compile_ahead([item for item in items if isinstance(item, Stage)])
    return [compiler.compiled(item) if isinstance(item, Stage) else item for item in items]


class _StageCompiler:
    def __init__(self) -> None:
        # By the id of their spec: a model's layers share spec objects, which are slow to hash.
        self._kernels: dict[int, tuple[object, CompiledKernel]] = {}
        self._ahead: dict[int, Obtained] = {}

    def compile_ahead(self, stages: Sequence[Stage]) -> None:
        """Obtains all kernels together, if they may be enough for several cores."""
        specs = {id(step.spec): step.spec for stage in stages for step in stage.choice.plan.steps}
        if len(specs) < 2 * KERNELS_PER_PROCESS:
            return
        settings = stages[0].problem.settings
        obtained = compile_all(specs.values(), settings.target, settings.threads)
        self._ahead = {id(each.spec): each for each in obtained}

    def compiled(self, stage: Stage) -> Stage:
        started, before = time.perf_counter(), counters.compiled
        # A kernel counts for the first stage that needs it.
        keys = {id(step.spec) for step in stage.choice.plan.steps}
        ahead = [self._ahead[k] for k in keys if k in self._ahead and k not in self._kernels]
        started -= sum(each.seconds for each in ahead)
        before -= sum(each.is_new for each in ahead)
        problem, choice = stage.problem, stage.choice
        while True:
            try:
                kernels = tuple([self._kernel(step, problem.target) for step in choice.plan.steps])
                break
            except Exception as error:
                choice = choose_again(problem, choice, error)
        seconds = stage.seconds + time.perf_counter() - started
        return Stage(*stage[:3], choice, seconds, kernels, counters.compiled - before)

    def _kernel(self, step: Step, target: Target) -> CompiledKernel:
        if id(step.spec) not in self._kernels:
            ahead = self._ahead.get(id(step.spec))
            found = compiled_kernel(step.spec, target) if ahead is None else ahead.kernel
            if isinstance(found, Exception):
                raise found
            self._kernels[id(step.spec)] = step.spec, found
        _, kernel = self._kernels[id(step.spec)]
        for name, _ in kernel.parameters:
            value = None if target.is_gpu and name.startswith(REPORT) else step.arguments[name]
            if type(value) is View and type(value.buffer) is Stored:
                value.buffer.fill()  # another kernel may have yet to pack it, which can fail too
        return kernel
