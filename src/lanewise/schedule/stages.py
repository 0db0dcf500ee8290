"""The plans of a program, in order, and work on constants, which is done at once."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from lanewise.base.counters import counters
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import DType
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Operation, Problem, Settings
from lanewise.runtime.memory.views import Argument, Shape, Stored, Temporary, View, aligned_empty
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Step
from lanewise.schedule.choose import Choice
from lanewise.schedule.sharing import SharedPlans
from lanewise.schedule.strides import is_same_memory
from lanewise.targets.host import host_target

# What was computed from constants, for as long as some program reads it.
_folded: WeakValueDictionary[Hashable, Stored] = WeakValueDictionary()


class Stage(NamedTuple):
    """One operation, with all that was fused into it."""

    problem: Problem[Operation]
    choice: Choice
    copy_reason: str  # if it only moves data
    seconds: float  # that planning and compiling took
    compiled: int  # kernels


def map_of(shape: Shape, dtype: DType) -> Operation:
    from lanewise.kernels.map.plan import Map  # a first matmul need not wait for this import

    return Map(shape, dtype)


def is_map(operation: Operation) -> bool:
    return operation.name == "map"


def weight(operation: Operation) -> int:
    """Tells a call's main operations from those that serve them."""
    return 2 if operation.flops else int(not is_map(operation))


def heaviest(stages: Sequence[Stage]) -> Stage | None:
    def load(stage: Stage) -> tuple[int, int, bool, int]:
        operation, views = stage.problem.operation, stage.problem.inputs + stage.problem.post.views
        size = max(view.size for view in views)
        return weight(operation), operation.flops, not stage.copy_reason, size

    return max(stages, key=load, default=None)


class Stages:
    def __init__(self, settings: Settings, main_weight: int) -> None:
        """The `impl` and `skip_impl` options apply to operations of `main_weight`."""
        self.settings, self._main_weight = settings, main_weight
        self.stages: list[Stage] = []
        self.folded: list[Stored] = []
        self._plans = SharedPlans()

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.choice.plan.steps]

    def add(
        self, operation: Operation, inputs: Sequence[View], post: Post, copy_reason: str = ""
    ) -> None:
        started, compiled = time.perf_counter(), counters.compiled
        problem = Problem(operation, tuple(inputs), post, self.settings)
        choice = self._plans.choose(problem, filtered=weight(operation) == self._main_weight)
        cost = time.perf_counter() - started, counters.compiled - compiled
        self.stages.append(Stage(problem, choice, copy_reason, *cost))

    def copy(self, source: View, destination: View, reason: str) -> None:
        if destination.size == 0 or is_same_memory(source, destination):
            return
        bits = np.dtype(f"u{source.dtype.itemsize}")  # so that all types of a size share kernels
        views = (replace(source, dtype=bits),), (replace(destination, dtype=bits),)
        self.add(map_of(destination.shape, bits), (), Post(Formula.identity(bits), *views), reason)

    def fold(
        self, key: Hashable, layouts: Sequence[View], plan: Callable[[Stages, list[View]], object]
    ) -> list[View]:
        """Constants laid out like these temporaries, which `plan` fills unless `key` is known."""
        keys = [(key, i, view.strides, view.dtype) for i, view in enumerate(layouts)]
        buffers = [found for each in keys if (found := _folded.get(each)) is not None]
        if len(buffers) < len(keys):
            sizes = [view.buffer.size for view in layouts if isinstance(view.buffer, Temporary)]
            arrays = [aligned_empty((size,), np.dtype(np.uint8)) for size in sizes]
            now = Stages(Settings(host_target(), self.settings.threads), main_weight=-1)
            plan(now, [replace(view, buffer=Argument(i)) for i, view in enumerate(layouts)])
            run_steps(now.steps, host_target(), arrays)
            buffers = list(map(Stored, arrays))
            _folded.update(zip(keys, buffers, strict=True))
        self.folded += buffers
        return [replace(view, buffer=each) for view, each in zip(layouts, buffers, strict=True)]
