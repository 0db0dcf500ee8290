"""Lines of the verbose log for whole programs. It is imported only if the log is on."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from lanewise.base import verbose
from lanewise.dispatch.log.describe import describe, describe_graph
from lanewise.schedule.stages import Program, heaviest


def log_creation(program: Program) -> None:
    for stage in program.stages:
        columns, choice = describe(stage.problem), stage.choice
        if verbose.DISPATCH:
            for name, reason in choice.passed_over:
                verbose.log_declined(columns, name, reason)
        if verbose.PROFILE_CREATE:
            verbose.log_creation(
                columns, choice.impl, stage.seconds, cache_hit=not stage.newly_compiled
            )


def timed(call: Callable[..., Any], program: Program) -> Callable[..., Any]:
    """`call`, which logs each run if the log asks for that."""
    main = heaviest(program.stages)
    if main is None or not verbose.PROFILE_EXEC:
        return call
    problems, impl = [stage.problem for stage in program.stages], main.choice.impl
    columns = describe_graph(problems)

    def run(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = call(*arguments)
        if result is not None and result is not NotImplemented:
            verbose.log_execution(columns, impl, time.perf_counter() - started)
        return result

    return run
