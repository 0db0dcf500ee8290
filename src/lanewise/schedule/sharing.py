"""One plan for problems that differ only in their buffers, such as a network's layers.

It rests on planners reading a constant's contents only through `View.derived`.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from lanewise.kernels.problem import Plan, Problem
from lanewise.runtime.memory.views import Stored, Temporary, View
from lanewise.runtime.steps import Step
from lanewise.schedule.choose import Choice, choose


class SharedPlans:
    """For problems with the same settings."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[list[Any], Choice]] = {}

    def choose(self, problem: Problem[Any], *, filtered: bool) -> Choice:
        key, buffers = layout_key(problem)
        known = self._known.get(key)
        choice = None if known is None else _rebound(known[1], counterparts(known[0], buffers))
        if choice is None:
            choice = choose(problem, filtered=filtered)
            self._known[key] = buffers, choice
        return choice


def layout_key(problem: Problem[Any]) -> tuple[Hashable, list[Any]]:
    """All of a problem but which buffers it has; and those, each once."""
    numbers: dict[Any, int] = {}
    layouts = [
        (
            numbers.setdefault(v.buffer, len(numbers)),
            type(v.buffer),
            v.offset,
            v.shape,
            v.strides,
            v.dtype,
        )
        for v in problem.inputs + problem.post.views
    ]
    key: Any = (problem.operation, problem.post.formula, *layouts)
    return key, list(numbers)


def counterparts(old: list[Any], new: list[Any]) -> dict[Any, Any]:
    """From buffers, and what was derived from them, to the others' or else to None."""
    buffers: dict[Any, Any] = {}
    for before, after in zip(old, new, strict=True):
        _pair(before, after, buffers)
    return buffers


def _rebound(choice: Choice, buffers: dict[Any, Any]) -> Choice | None:
    """The same plan on other buffers. None if their constants have yet to be packed for it."""
    steps = []
    for step in choice.plan.steps:
        arguments = dict(step.arguments)
        for name, view in step.arguments.items():
            if not isinstance(view, View):
                continue
            if type(view.buffer) is Temporary and view.buffer not in buffers:
                buffers[view.buffer] = Temporary(view.buffer.size)
            buffer = buffers.get(view.buffer, view.buffer)  # a plan's own table is shared
            if buffer is None:
                return None
            arguments[name] = View(buffer, view.offset, view.shape, view.strides, view.dtype)
        steps.append(Step(step.spec, arguments, step.tasks, step.threads, step.scratch_bytes))
    return Choice(
        choice.impl, Plan(steps, choice.plan.notes), choice.passed_over, choice.is_filtered
    )


def _pair(before: Any, after: Any, buffers: dict[Any, Any]) -> None:
    """Maps a buffer, and all that was derived from it, to their counterparts or to None."""
    if before in buffers:
        buffers[before] = after if buffers[before] == after else None
        return
    buffers[before] = after
    if type(before) is Stored:
        for key, view in before.derivatives.copy().items():
            twin = after and after.derivatives.get(key)
            _pair(view.buffer, twin and twin.buffer, buffers)
