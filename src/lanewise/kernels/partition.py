"""How work is divided among threads and tasks."""

from __future__ import annotations

from lanewise.base.integers import ceil_div, round_up

# In vector instructions. Below this a thread costs more to call than it saves.
WORK_PER_THREAD = 6_000
# A task of this size takes about 20 ms, which keeps Ctrl-C prompt.
MOST_WORK_PER_TASK = 40_000_000


def even_block(size: int, most: int, multiple: int = 1) -> int:
    """The block size, about `most` at the most, that cuts `size` into nearly equal parts."""
    blocks = max(1, ceil_div(size, max(most // multiple, 1) * multiple))
    return max(round_up(ceil_div(size, blocks), multiple), multiple)


def useful_threads(work: float, available: int) -> int:
    """How many threads pay for `work` vector instructions. Tests lower WORK_PER_THREAD."""
    return max(1, min(available, int(work / WORK_PER_THREAD)))
