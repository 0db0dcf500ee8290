"""What a plan consists of: kernels, bound to their arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Protocol

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.ir.statements import Kernel
from lanewise.runtime.memory.views import Moving, Temporary, View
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


class Advance(NamedTuple):
    """Sets the address of `moved` to that of `origin`, plus `stride` times the int64 `factor`."""

    moved: View
    origin: View
    factor: View
    stride: int


@dataclass(frozen=True, eq=False)
class RoundJump(Jump):
    """Starts the first or the next round of a counted loop: sets `counter` and the addresses that
    move, and goes on at `to`. After the last round it does nothing."""

    counter: View | None = None
    count: int = 0
    is_first: bool = False
    advances: Sequence[Advance] = ()
    state: Sequence[View] = ()  # lives through all rounds, even if nothing writes it before them

    @property
    def arguments(self) -> Mapping[str, View]:
        views = [self.counter, *self.state, *[view for each in self.advances for view in each[:3]]]
        return {f"view{i}": view for i, view in enumerate(views) if view is not None}


def moving_buffers(steps: Iterable[object]) -> dict[Moving, int]:
    """The index of each among a call's buffers. They lie before the others, so it is negative."""
    views = [each.moved for step in steps if type(step) is RoundJump for each in step.advances]
    buffers = dict.fromkeys([view.buffer for view in views if type(view.buffer) is Moving])
    return {buffer: -number for number, buffer in enumerate(buffers, 1)}


def temporary_lifetimes(
    steps: Sequence[object], used: Sequence[Iterable[int | View]]
) -> dict[Temporary, tuple[int, int]]:
    """The first and the last step during which each temporary must keep its contents.

    `used` holds the arguments that each step really takes.
    """
    lifetimes: dict[Temporary, tuple[int, int]] = {}
    named: list[list[Temporary]] = []
    for number, (step, values) in enumerate(zip(steps, used, strict=True)):
        buffers = [value.buffer for value in values if isinstance(value, View)]
        named.append([buffer for buffer in buffers if isinstance(buffer, Temporary)])
        for temporary in named[-1]:
            lifetimes[temporary] = lifetimes.get(temporary, (number,))[0], number
        if isinstance(step, Jump) and step.to <= number:  # a loop reads again what came before it
            for temporary in chain.from_iterable(named[step.to :]):
                if (first := lifetimes[temporary][0]) < step.to:
                    lifetimes[temporary] = first, number
    return lifetimes
