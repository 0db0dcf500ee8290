"""A call as a list of stages, each of which is one operation with all that was fused into it."""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from itertools import accumulate

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import present
from lanewise.graph.nodes import Node
from lanewise.graph.operation import Operation
from lanewise.kernels.problem import Problem
from lanewise.runtime.cache.kernel_cache import CompiledKernel
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Stored, View
from lanewise.runtime.steps import Jump, Step
from lanewise.schedule.choose import Choice


class Provenance(NamedTuple):
    """For `explain`: the part of the graph that a stage computes."""

    nodes: Sequence[Node] = ()
    # For each value that it leaves to later stages: that value, the view of it that the first of
    # those takes, the node that reads it there, and the number of those stages.
    stored: Sequence[tuple[Node, Node, Node, int]] = ()


class Request(NamedTuple):
    """A stage that has its memory, and no plan yet."""

    problem: Problem[Operation]
    copy_reason: str  # if it only moves data
    provenance: Provenance


class Stage(NamedTuple):
    problem: Problem[Operation]
    copy_reason: str
    provenance: Provenance
    choice: Choice
    seconds: float  # that planning and compiling took
    kernels: tuple[CompiledKernel, ...] = ()  # once it is compiled, one for each step of its plan
    newly_compiled: int = 0  # those of them that no cache held


class LoweredCall(NamedTuple):
    requests: list[Request | Jump]
    outputs: list[Layout]
    in_place: Container[tuple[int, int]]  # (result, argument) pairs that may be one array
    folded: list[Stored]  # what is computed from constants, each after what it needs


class Program(NamedTuple):
    """A call that has been planned and compiled."""

    items: list[Stage | Jump]
    outputs: list[Layout]
    in_place: Container[tuple[int, int]]
    folded: list[Stored]

    @property
    def stages(self) -> list[Stage]:
        return [item for item in self.items if isinstance(item, Stage)]


def steps_of(items: Sequence[Stage | Jump]) -> list[Step | Jump]:
    """The steps of all stages, in one list. Its jumps count steps, where `items` count stages."""
    parts = [[item] if isinstance(item, Jump) else item.choice.plan.steps for item in items]
    starts = [0, *accumulate(map(len, parts))]
    return [
        replace(step, to=starts[step.to]) if isinstance(step, Jump) else step
        for part in parts
        for step in part
    ]


def views_used(item: Request | Jump) -> Collection[View]:
    if isinstance(item, Jump):
        return item.arguments.values()
    return item.problem.inputs + item.problem.post.views


def is_map(operation: Operation) -> bool:
    return operation.name == "map"


def weight(operation: Operation) -> int:
    """Ranks products above other operations, and those above element-wise work."""
    return 2 if present(operation.flops) else int(not is_map(operation))


def main_weight(items: Sequence[Request | Jump]) -> int:
    """That of the operations to which the `impl` and `skip_impl` options apply."""
    requests = [item for item in items if isinstance(item, Request)]
    return max([weight(request.problem.operation) for request in requests], default=0)


def heaviest(stages: Sequence[Stage]) -> Stage | None:
    def load(stage: Stage) -> tuple[int, int, bool, int]:
        operation, views = stage.problem.operation, stage.problem.inputs + stage.problem.post.views
        size = max(view.size for view in views)
        return weight(operation), operation.flops, not stage.copy_reason, size

    return max(stages, key=load, default=None)
