"""What a plan consists of: kernels, bound to their arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from lanewise.base.frozen import dataclass
from lanewise.ir.statements import Kernel
from lanewise.runtime.memory.views import View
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
