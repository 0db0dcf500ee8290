"""A step that is one launch on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lanewise.runtime.steps import Step


@dataclass(frozen=True, eq=False)
class GpuStep(Step):
    """`tasks` work-groups of `threads` threads.

    A step with vectors counts on its buffers starting at a multiple of 16 bytes. In a call where
    a device array does not, the steps that `unaligned` plans are run in its place.
    """

    unaligned: Callable[[], Sequence[GpuStep]] | None = None


def unless_unaligned(
    steps: Sequence[GpuStep], otherwise: Callable[[], Sequence[GpuStep]]
) -> list[GpuStep]:
    """`steps`, which `otherwise` replaces as a whole."""
    first, *rest = steps
    return [replace(first, unaligned=otherwise), *(replace(s, unaligned=tuple) for s in rest)]


def without_alignment(steps: Sequence[Step]) -> list[Step]:
    """The steps that do the same work at any alignment."""
    found: list[Step] = []
    for step in steps:
        if isinstance(step, GpuStep) and step.unaligned is not None:
            found += without_alignment(step.unaligned())
        else:
            found.append(step)
    return found
