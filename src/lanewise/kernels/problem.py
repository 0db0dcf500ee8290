"""The problem of running an operation on given memory, and the plan that solves it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from lanewise.base.frozen import dataclass
from lanewise.base.integers import counted
from lanewise.graph.operation import Operation
from lanewise.kernels.post import Post
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

Op = TypeVar("Op", bound=Operation)
NOT_ROUNDED = 'precision "highest": no lower one is faster here'  # a note for `explain`


@dataclass(frozen=True)
class Settings:
    """The options that a plan depends on."""

    target: Target
    threads: int
    impl: tuple[str, ...] = ()  # if given, an implementation's name must contain one of these
    skip_impl: tuple[str, ...] = ()
    strict_floats: bool = False
    precision: str = "highest"


@dataclass(frozen=True)
class Problem(Generic[Op]):
    """An operation with the memory of its inputs and results. It is all that a planner gets.

    Inputs may be empty and have any strides. `post.outputs` receive the results, which are not all
    empty. Only a `Fusible` operation gets a formula with terms.
    """

    operation: Op
    inputs: tuple[View, ...]
    post: Post
    settings: Settings

    @property
    def target(self) -> Target:
        return self.settings.target


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    notes: Sequence[str] = ()  # for `explain`: blocking, threads, copies


def with_tasks(note: str, step: Step) -> str:
    return f"{note}; {tasks_note(step.tasks, step.threads)}"


def tasks_note(tasks: object, threads: object) -> str:
    return f"{counted(tasks, 'task')} on {counted(threads, 'thread')}"


@dataclass(frozen=True)
class Declined:
    """A planner's answer to a problem that it does not take. `explain` shows the reason."""

    reason: str


@dataclass(frozen=True)
class Implementation(Generic[Op]):
    name: str
    plan: Callable[[Problem[Op]], Plan | Declined]
