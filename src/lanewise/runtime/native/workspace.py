"""Places a call's temporaries and its threads' scratch in one block of memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from lanewise.base.integers import round_up
from lanewise.base.sizes import least, most, present
from lanewise.runtime.memory.views import Temporary, View
from lanewise.runtime.native.records import APART
from lanewise.runtime.steps import Jump, Step, temporary_lifetimes
from lanewise.runtime.system.cpu_count import MOST_THREADS

_PAGE = 4096
# Many CPUs stall when a load and a recent store agree in their address within a page. So large
# temporaries, whose sizes are often whole pages, are moved apart by this much.
_STAGGER = 5 * APART
_STRETCH = 128  # steps


def padded(size: int) -> int:
    return round_up(size, APART)


def step_threads(step: Step) -> int:
    return most(1, least(least(step.threads, MOST_THREADS), step.tasks))


def scratch_stride(step: Step) -> int:
    """Whole pages for each thread, so that no prefetcher takes lines from a neighbour."""
    if step_threads(step) == 1 or not step.scratch_bytes:
        return padded(step.scratch_bytes)
    return round_up(step.scratch_bytes, _PAGE) + _PAGE


class Workspace:
    """Temporaries that are never alive in the same step may share memory."""

    def __init__(self, steps: Sequence[Step | Jump], used: Sequence[Iterable[int | View]]) -> None:
        """`used` holds the arguments that each step really takes."""
        self.offsets: dict[Temporary, int] = {}
        self.scratch_offset = 0
        # For each stretch of steps, what is alive in it: start, stop, first step, last step.
        placed: list[list[tuple[int, int, int, int]]] = [[] for _ in steps[::_STRETCH]]
        lifetimes = temporary_lifetimes(steps, used)
        for temporary in sorted(lifetimes, key=lambda temporary: -temporary.size):
            first, last = lifetimes[temporary]
            size = padded(temporary.size) + (_STAGGER if temporary.size >= _PAGE else 0)
            stretches = placed[first // _STRETCH : last // _STRETCH + 1]
            near = set().union(*stretches)
            taken = sorted([other[:2] for other in near if other[2] <= last and first <= other[3]])
            self.offsets[temporary] = start = _first_gap(taken, size)
            for stretch in stretches:
                stretch.append((start, start + size, first, last))
            self.scratch_offset = max(self.scratch_offset, start + size)
        scratch = [step_threads(s) * scratch_stride(s) for s in steps if isinstance(s, Step)]
        self.size = self.scratch_offset + max(scratch, default=0)


def _first_gap(taken: Sequence[tuple[int, int]], size: int) -> int:
    start = 0
    for other_start, other_stop in taken:
        if start + size <= other_start:
            break
        start = max(start, other_stop)
    return start


def slot_offsets(
    lifetimes: Mapping[Temporary, tuple[int, int]],
) -> tuple[dict[Temporary, int], int]:
    """The offsets and the total size, for temporaries whose sizes are run-time values.

    Those that are never alive together share a slot as large as the largest, which is right at
    any sizes. They are matched by the present ones.
    """
    slots: list[list[Temporary]] = []
    busy: list[int] = []  # for each slot, a bit for each stage
    for temporary in sorted(lifetimes, key=lambda temporary: -present(temporary.size)):
        first, last = lifetimes[temporary]
        stages = (2 << last) - (1 << first)
        free = [i for i, taken in enumerate(busy) if not taken & stages] or [len(slots)]
        if free[0] == len(slots):
            slots.append([])
            busy.append(0)
        alike = (i for i in free[:-1] if slots[i][-1].size is temporary.size)
        slot = next(alike, free[-1])
        slots[slot].append(temporary)
        busy[slot] |= stages
    offsets: dict[Temporary, int] = {}
    end = 0
    for members in slots:
        offsets |= dict.fromkeys(members, end)
        size = reduce(most, {id(each.size): each.size for each in members}.values())
        end += padded(size) + (_STAGGER if present(size) >= _PAGE else 0)
    return offsets, end
