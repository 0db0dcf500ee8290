"""How the kernels that take a box of their space for each task are spread over threads."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import bucket, estimate, has_sizes, least, most
from lanewise.kernels.boxes import MOST_PIECES, Boxes
from lanewise.kernels.partition import MOST_WORK_PER_TASK, useful_threads
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View
from lanewise.runtime.steps import KernelSpec, Step

_TASKS_PER_THREAD = 4
_MOST_BYTES_PER_TASK = 16 << 20
_EVEN_ENOUGH = 1.1  # the busiest thread's work, over an even share


def split_work(work: int, traffic: int, settings: Settings) -> tuple[int, int]:
    """The threads, and the number of tasks, for `work` instructions on `traffic` bytes."""
    threads = useful_threads(work, settings)
    prompt = most(most(work // MOST_WORK_PER_TASK, traffic // _MOST_BYTES_PER_TASK), 1)
    together = threads * _TASKS_PER_THREAD if threads > 1 else 1
    return threads, estimate(ceil_div(prompt, together)) * together


def even_boxes(shape: Shape, tasks: int, threads: int, grains: Sequence[int] = ()) -> Boxes:
    """About `tasks` boxes, or a few times as many where that loads the threads more evenly."""

    def load(boxes: Boxes) -> float:
        largest = math.prod(map(min, boxes.box, shape))
        return ceil_div(boxes.tasks, threads) * largest * threads / math.prod(shape)

    if has_sizes((*shape, *grains)):
        return Boxes.cut(shape, tasks * (2 if threads > 1 else 1), grains)
    best = Boxes.cut(shape, tasks, grains)
    for factor in (2, 3, 4):
        if threads > 1 and load(best) > _EVEN_ENOUGH:
            best = min(best, Boxes.cut(shape, factor * tasks, grains), key=load)
    return best


def power_of_two_below(count: int) -> int:
    """The largest that is at most `count`, or 1. It divides evenly among most thread counts."""
    return bucket(most(count, 1))


def piece_length(size: int, shortest: int) -> int:
    """Cuts a sum of `size` terms into pieces of about `shortest` or more, which threads can share.

    The pieces decide the rounding, so threads have no say.
    """
    pieces = power_of_two_below(least(size // shortest, MOST_PIECES))
    return round_up(ceil_div(size, pieces), CACHE_LINE)


def box_step(
    spec: KernelSpec,
    arguments: Mapping[str, int | View],
    boxes: Boxes,
    threads: int,
    scratch_bytes: int,
) -> Step:
    """A task for each box."""
    tasks = boxes.tasks
    return Step(
        spec, {**arguments, **boxes.arguments()}, tasks, least(threads, tasks), scratch_bytes
    )
