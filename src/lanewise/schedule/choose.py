"""Picks the first implementation that accepts a problem and whose kernels can be built."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from lanewise.base.errors import CompileError, Error, FallbackWarning, UnsupportedError
from lanewise.base.frozen import dataclass
from lanewise.kernels.problem import (
    Declined,
    Implementation,
    Operation,
    Plan,
    Problem,
    Settings,
)
from lanewise.runtime.cache.kernel_cache import CompiledKernel, compiled_kernel

_warned: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Choice:
    impl: str  # such as "brgemm:avx512"
    plan: Plan
    kernels: tuple[CompiledKernel, ...]  # one for each step
    passed_over: tuple[tuple[str, str], ...]  # the implementations before it, each with the reason


def _candidates(problem: Problem[Any]) -> Sequence[Implementation[Any]]:
    operation: Operation = problem.operation
    if not problem.target.is_gpu:
        return operation.implementations()
    from lanewise.kernels.gpu.table import gpu_implementations

    return gpu_implementations(operation)


def _is_filtered_out(name: str, settings: Settings) -> bool:
    unwanted = settings.impl and not any(part in name for part in settings.impl)
    return bool(unwanted) or any(part in name for part in settings.skip_impl)


def choose(problem: Problem[Any], *, filtered: bool = True) -> Choice:
    """`filtered` applies the `impl` and `skip_impl` options, which are not for auxiliary work."""
    operation, target = problem.operation.name, problem.target
    passed_over: list[tuple[str, str]] = []
    failure = None
    for implementation in _candidates(problem):
        name = f"{implementation.name}:{target.name}"
        if filtered and _is_filtered_out(name, problem.settings):
            passed_over.append((name, "excluded by the impl or skip_impl option"))
            continue
        try:
            plan = implementation.plan(problem)
            if isinstance(plan, Declined):
                passed_over.append((name, plan.reason))
                continue
            kernels = tuple(compiled_kernel(step.spec, target) for step in plan.steps)
        except Exception as error:
            about_the_request = isinstance(error, Error) and not isinstance(error, CompileError)
            if about_the_request or isinstance(error, MemoryError):
                raise
            failure = error
            reason = f"failed while it was built: {type(error).__name__}: {error}"
            passed_over.append((name, reason))
            if (operation, name) not in _warned:
                _warned.add((operation, name))
                warnings.warn(f"{operation} by {name} {reason}", FallbackWarning, stacklevel=2)
            continue
        return Choice(name, plan, kernels, tuple(passed_over))
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in passed_over)
    message = f"no implementation of {operation} on {target.name} takes this problem{reasons}"
    raise (UnsupportedError if failure is None else CompileError)(message) from failure
