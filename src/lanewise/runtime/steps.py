"""What a plan consists of: kernels, bound to their arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from lanewise.base.frozen import dataclass
from lanewise.ir.statements import Kernel
from lanewise.runtime.memory.views import Temporary, View
from lanewise.targets.target import Target


class KernelSpec(Protocol):
    """All that a kernel's code depends on, as a frozen dataclass. It is the cache's key."""

    def __hash__(self) -> int: ...

    def build(self, target: Target) -> Kernel: ...


@dataclass(frozen=True, eq=False)
class Step:
    """`tasks` independent calls of one kernel. A step starts when the one before it has ended."""

    spec: KernelSpec
    arguments: Mapping[str, int | View]  # by parameter name; those that the kernel lacks are unused
    tasks: int  # each short enough, well under 0.1 s, for Ctrl-C to be heard between them
    threads: int = 1  # at most; each starts on its own contiguous range of tasks, then steals
    scratch_bytes: int = 0  # for each thread


@dataclass(frozen=True, eq=False)
class Jump:
    """Goes on at position `to` of its list, unless the scalar bool `unless` is true."""

    to: int
    unless: View | None = None

    @property
    def arguments(self) -> Mapping[str, View]:
        return {} if self.unless is None else {"unless": self.unless}


def temporary_lifetimes(
    steps: Sequence[object], used: Sequence[Iterable[int | View]]
) -> dict[Temporary, tuple[int, int]]:
    """The first and the last step during which each temporary must keep its contents.

    `used` holds the arguments that each step really takes.
    """
    lifetimes: dict[Temporary, tuple[int, int]] = {}
    for number, (step, values) in enumerate(zip(steps, used, strict=True)):
        for value in values:
            if isinstance(value, View) and isinstance(value.buffer, Temporary):
                lifetimes[value.buffer] = lifetimes.get(value.buffer, (number,))[0], number
        if isinstance(step, Jump) and step.to <= number:  # a loop reads again what came before it
            for temporary, (first, last) in lifetimes.items():
                if first < step.to <= last:
                    lifetimes[temporary] = first, number
    return lifetimes
