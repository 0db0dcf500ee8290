"""Families of stages whose sizes are run-time values, and their plans for some of those sizes.

The members of a family differ only in their buffers, as a network's layers do.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import bucket, most, plain, replaced_sizes
from lanewise.kernels.problem import Problem
from lanewise.runtime.memory.views import (
    Ramp,
    SizedConstantError,
    SizeWords,
    Stored,
    Temporary,
    View,
)
from lanewise.runtime.native.sized_executable import SharedBuffers
from lanewise.runtime.native.workspace import slot_offsets
from lanewise.runtime.steps import Jump, Step, moving_buffers, temporary_lifetimes
from lanewise.schedule.choose import choose
from lanewise.schedule.leaves import iota_table
from lanewise.schedule.sharing import counterparts, layout_key
from lanewise.schedule.stages import Request, main_weight, views_used, weight

_SHORTEST_RAMP = 4096


class Share(NamedTuple):
    """Steps, and by their numbers the members that run them, with their buffers for the steps'."""

    steps: Sequence[Step | Jump]
    members: dict[int, Mapping[Any, Any]]


class StageFamily:
    def __init__(self, first: Problem[Any] | Jump, is_main: bool = False) -> None:
        """If it `is_main`, the `impl` and `skip_impl` options apply."""
        self._first, self._is_main = first, is_main
        self.members: list[list[Any]] = []  # the buffers of each, in one order

    def plan(self) -> list[Share]:
        """For the algebra's present point. Their constants' values may part the members."""
        if isinstance(self._first, Jump):
            return [Share([self._first], {0: {}})]
        shares: list[tuple[list[Any], set[Any], Share]] = []
        tables = {each: _table(each) for each in self.members[0] if type(each) is Ramp}
        for number, given in enumerate(self.members):
            buffers = [tables.get(each, each) for each in given] if tables else given
            for theirs, used, share in reversed(shares):
                mapping = counterparts(theirs, buffers)
                if all(mapping.get(each, each) is not None for each in used):
                    share.members[number] = mapping
                    break
            else:
                steps = self._steps(dict(zip(self.members[0], buffers, strict=True)))
                views = [v for step in steps for v in step.arguments.values() if type(v) is View]
                shares.append((buffers, {v.buffer for v in views}, Share(steps, {number: {}})))
        return [share for _, _, share in shares]

    def _steps(self, buffers: Mapping[Any, Any]) -> list[Step]:
        first = self._first
        assert isinstance(first, Problem)

        def moved(view: View) -> View:
            return View(buffers[view.buffer], view.offset, view.shape, view.strides, view.dtype)

        inputs, post = tuple(map(moved, first.inputs)), first.post.mapped(moved)
        if first.operation.packs_constants:
            inputs = tuple([_pinned(view) if view.is_constant else view for view in inputs])
        problem = Problem(first.operation, inputs, post, first.settings)
        try:
            choice = choose(problem, filtered=self._is_main, recovers=False)
        except SizedConstantError:  # the planner packs a broadcast axis too
            choice = choose(_with_plain_constants(problem), filtered=self._is_main, recovers=False)
        return [replace(step, spec=plain(step.spec)) for step in choice.plan.steps]


def families_of(items: Sequence[Request | Jump]) -> tuple[list[StageFamily], list[tuple[int, int]]]:
    """Also, for each item, the number of its family and its number among the members."""
    main = main_weight(items)
    families: list[StageFamily] = []
    numbers: dict[Hashable, int] = {}
    stages = []
    for item in items:
        key, buffers = (item, []) if isinstance(item, Jump) else layout_key(item.problem)
        key = key, *[each for each in buffers if type(each) is Ramp]
        number = numbers.setdefault(key, len(families))
        if number == len(families) and isinstance(item, Jump):
            families.append(StageFamily(item))
        elif number == len(families) and isinstance(item, Request):
            families.append(StageFamily(item.problem, weight(item.problem.operation) == main))
        stages.append((number, len(families[number].members)))
        families[number].members.append(buffers)
    return families, stages


def shared_memory(items: Sequence[Request | Jump]) -> SharedBuffers:
    used = list(map(views_used, items))
    buffers = dict.fromkeys([view.buffer for views in used for view in views])
    lifetimes: dict[Temporary, tuple[int, int]] = temporary_lifetimes(items, used)
    values = [each for each in buffers if type(each) is SizeWords]
    return SharedBuffers(*slot_offsets(lifetimes), values, moving_buffers(items))


def _table(ramp: Ramp) -> Stored:
    return iota_table(2 * bucket(most(ramp.size, _SHORTEST_RAMP // 2)), ramp.dtype)


def _with_plain_constants(problem: Problem[Any]) -> Problem[Any]:
    """All sizes of its constants are pinned, and are plain wherever else they occur."""
    plain([view.shape for view in problem.inputs if view.is_constant])

    def known(value: Any) -> Any:
        return replaced_sizes(value, lambda size: size.value if size.is_pinned else size)

    def known_view(view: View) -> View:
        offset, shape, strides = known((view.offset, view.shape, view.strides))
        return View(view.buffer, offset, shape, strides, view.dtype)

    inputs, post = tuple(map(known_view, problem.inputs)), problem.post.mapped(known_view)
    return Problem(known(problem.operation), inputs, post, problem.settings)


def _pinned(view: View) -> View:
    """What is packed of a constant has plain sizes, but for those that it is broadcast to."""
    strides = plain(view.strides)
    shape = [plain(n) if stride else n for n, stride in zip(view.shape, strides, strict=True)]
    return View(view.buffer, plain(view.offset), tuple(shape), strides, view.dtype)
