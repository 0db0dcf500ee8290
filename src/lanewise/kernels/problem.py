"""An operation, the problem of running it on given memory, and the plan that solves it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.kernels.post import Post
from lanewise.runtime.memory.views import Shape, View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target


@dataclass(frozen=True)
class Operation(ABC):
    """A validated node of the graph: its mathematics, with no word of memory or machine."""

    name: ClassVar[str]

    shape: Shape  # of the result
    dtype: np.dtype[Any]  # of the raw result, which the fused formula receives

    @abstractmethod
    def implementations(self) -> Sequence[Implementation[Any]]:
        """For CPUs, the best first. The last takes any problem."""

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        """The result's axes in memory, from the outermost in. None is C order."""
        return None

    @property
    def flops(self) -> int:
        """The arithmetic that the definition asks for, where that is what takes the time."""
        return 0


Op = TypeVar("Op", bound=Operation)


@dataclass(frozen=True)
class Settings:
    """The options that a plan depends on."""

    target: Target
    threads: int
    impl: tuple[str, ...] = ()  # if given, an implementation's name must contain one of these
    skip_impl: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem(Generic[Op]):
    """The result is not empty. The inputs may be, and have any strides."""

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
    return f"{note}; {step.tasks} tasks on {step.threads} threads"


@dataclass(frozen=True)
class Declined:
    reason: str


@dataclass(frozen=True)
class Implementation(Generic[Op]):
    name: str
    plan: Callable[[Problem[Op]], Plan | Declined]
