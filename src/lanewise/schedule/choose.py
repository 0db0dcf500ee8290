"""Picks the first implementation that accepts a problem."""

from __future__ import annotations

import warnings
from typing import Any

from lanewise.base.counters import counters
from lanewise.base.errors import CompileError, Error, FallbackWarning, UnsupportedError
from lanewise.base.frozen import dataclass
from lanewise.kernels.problem import Declined, Plan, Problem, Settings
from lanewise.kernels.table import implementations_of

_warned: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Choice:
    impl: str  # such as "brgemm:avx512"
    plan: Plan
    passed_over: tuple[tuple[str, str], ...]  # the implementations before it, each with the reason
    is_filtered: bool  # whether the `impl` and `skip_impl` options applied


def choose(problem: Problem[Any], *, filtered: bool, recovers: bool = True) -> Choice:
    """Plans a problem. If `filtered`, the `impl` and `skip_impl` options apply. If it `recovers`,
    a planner's fault passes the problem on to the next one."""
    counters.planned += 1
    return _next_choice(problem, filtered, [], None, recovers)


def choose_again(problem: Problem[Any], failed: Choice, error: Exception) -> Choice:
    """The choice after one whose kernels could not be built."""
    passed_over = [*failed.passed_over, _failure(problem, failed.impl, error)]
    return _next_choice(problem, failed.is_filtered, passed_over, error)


def _next_choice(
    problem: Problem[Any],
    filtered: bool,
    passed_over: list[tuple[str, str]],
    failure: Exception | None,
    recovers: bool = True,
) -> Choice:
    operation, target = problem.operation, problem.target
    implementations = implementations_of(operation, target)
    if not implementations and target.is_gpu:
        raise UnsupportedError(
            f"{operation.name} does not run on a GPU target; expected a CPU target"
        )
    for implementation in implementations[len(passed_over) :]:
        name = f"{implementation.name}:{target.name}"
        if filtered and is_filtered_out(name, problem.settings):
            passed_over.append((name, "excluded by the impl or skip_impl option"))
            continue
        try:
            plan = implementation.plan(problem)
        except Exception as error:
            if not recovers:
                raise
            failure = error
            passed_over.append(_failure(problem, name, error))
            continue
        if not isinstance(plan, Declined):
            return Choice(name, plan, tuple(passed_over), filtered)
        passed_over.append((name, plan.reason))
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in passed_over)
    message = f"no implementation of {operation.name} on {target.name} takes this problem{reasons}"
    raise (UnsupportedError if failure is None else CompileError)(message) from failure


def is_filtered_out(name: str, settings: Settings) -> bool:
    unwanted = settings.impl and not any(part in name for part in settings.impl)
    return bool(unwanted) or any(part in name for part in settings.skip_impl)


def _failure(problem: Problem[Any], name: str, error: Exception) -> tuple[str, str]:
    """Warns of a fault in one implementation. An error that any would meet is raised again."""
    about_the_request = isinstance(error, Error) and not isinstance(error, CompileError)
    if about_the_request or isinstance(error, MemoryError):
        raise error
    operation = problem.operation.name
    reason = f"failed while it was built: {type(error).__name__}: {error}"
    if (operation, name) not in _warned:
        _warned.add((operation, name))
        warnings.warn(f"{operation} by {name} {reason}", FallbackWarning, stacklevel=2)
    return name, reason
