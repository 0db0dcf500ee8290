"""The size of a stencil's tiles, and the places of its buffers in a thread's scratch."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, is_size, least, most, present
from lanewise.graph.stencils import Reach, Stencil, Sweep
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.vectors import element_bytes
from lanewise.kernels.partition import MOST_WORK_PER_TASK, useful_threads
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import CACHE_LINE

_PATCH, _ROW = 60, 12  # instructions that it takes to start one
_BROKEN_STREAM = 120  # until the prefetcher follows a row that does not continue the last


class BufferLayout(NamedTuple):
    """For a tile that starts at 0: where the element with index 0 is, or would be."""

    offset: int
    strides: tuple[int, ...]


class Tiling(NamedTuple):
    boxes: Boxes
    threads: int
    longest: tuple[int, ...]  # the extents that buffers have room for


def choose_tiles(stencil: Stencil, inputs: int, settings: Settings) -> Tiling:
    """Halves one axis after the other, and takes the tile that a model of the time likes best."""
    sizes = tuple([stop - start for start, stop in stencil.space])
    usual = [estimate(size) * 3 // 2 if is_size(size) else size for size in sizes]
    model = _TileModel(stencil, inputs, usual, settings)
    counts = [1] * len(sizes)
    best, lowest = counts, model.time(counts)
    while tried := [
        [count * (1 + (axis == halved)) for axis, count in enumerate(counts)]
        for halved in range(len(sizes))
        if counts[halved] < usual[halved]
    ]:
        time, counts = min((model.time(each), each) for each in tried)
        if time < lowest:
            best, lowest = counts, time
        elif time > 1.5 * lowest:
            break
    longest = [
        2 * estimate(size) if is_size(size) and count == 1 else ceil_div(n, count)
        for size, n, count in zip(sizes, usual, best, strict=True)
    ]
    even = [ceil_div(size, ceil_div(size, n)) for size, n in zip(sizes, longest, strict=True)]
    boxes = Boxes(sizes, tuple(even))
    return Tiling(boxes, least(model.threads, boxes.tasks), tuple(longest))


class _TileModel:
    def __init__(
        self, stencil: Stencil, inputs: int, sizes: Sequence[int], settings: Settings
    ) -> None:
        self._sizes, self._target = sizes, settings.target
        self._patches = sum(len(sweep.patches) for sweep in stencil.sweeps)
        self._streams = len(stencil.results) + sum(
            any(array == number for sweep in stencil.sweeps for array, _ in sweep.patches[0].reads)
            for number in range(inputs)
        )
        self._works: dict[tuple[Reach, ...], list[float]] = {}  # for an element, and for a row
        for sweep in stencil.sweeps:
            formula = sweep.patches[0].formula
            accesses = len(formula.inputs) + 2 * len(formula.outputs)
            vector = formula_cost(formula) + accesses
            work = self._works.setdefault(_plain_reach(sweep), [0, 0])
            work[0] += vector * element_bytes(formula)[1] / self._target.vector_bytes
            work[1] += _ROW + accesses + 2 * vector
        self._slots = [
            (_plain_reach(sweep), max(size for _, size in shares))
            for shares in slots_of(stencil, inputs)
            for sweep in [shares[-1][0]]
        ]
        self.threads = useful_threads(self._tile_time(sizes), settings)

    def time(self, counts: Sequence[int]) -> float:
        tile = [ceil_div(size, count) for size, count in zip(self._sizes, counts, strict=True)]
        time, tiles, target = self._tile_time(tile), math.prod(counts), self._target
        if counts[-1] > 1:
            time += self._streams * math.prod(tile[:-1]) * _BROKEN_STREAM
        scratch = sum(math.prod(_window(reach, tile)) * size for reach, size in self._slots)
        excess = max(2 * scratch / target.l2_bytes, time / MOST_WORK_PER_TASK, 1)
        # With few tiles, a thread that starts late keeps the others waiting.
        rounds = ceil_div(tiles, self.threads) + 0.25 * (self.threads > 1)
        return (time + target.costs.task + _PATCH * self._patches) * rounds * excess

    def _tile_time(self, tile: Sequence[int]) -> float:
        total = 0.0
        for reach, (element, row) in self._works.items():
            window = _window(reach, tile)
            columns = window[-1] * (window[-2] if len(window) > 1 and window[-1] < 16 else 1)
            total += math.prod(window) * (element + row / columns)
        return total


def _plain_reach(sweep: Sweep) -> tuple[Reach, ...]:
    """From the outermost axis in, and starting at 0."""
    reaches = [sweep.reach[axis] for axis in sweep.order]
    return tuple([Reach(axis, scale, 0, present(high - low)) for axis, scale, low, high in reaches])


def _window(reach: Sequence[Reach], tile: Sequence[int]) -> list[int]:
    return [tile[axis or 0] * scale + high - low for axis, scale, low, high in reach]


def slots_of(stencil: Stencil, inputs: int) -> list[list[tuple[Sweep, int]]]:
    """The buffers that take turns in each slot: the sweep of each, and the size of an element."""
    return [
        [(sweep, stencil.buffers[number].dtype.itemsize) for sweep, number in slot]
        for slot in _slots(stencil, inputs)
    ]


def _slots(stencil: Stencil, inputs: int) -> list[list[tuple[Sweep, int]]]:
    first = inputs + len(stencil.results)
    last_read = {
        array: time
        for time, sweep in enumerate(stencil.sweeps)
        for patch in sweep.patches
        for array, _ in patch.reads
    }
    slots: list[list[tuple[Sweep, int]]] = []
    for time, sweep in enumerate(stencil.sweeps):
        for array in sweep.writes:
            if array >= first:
                free = [s for s in slots if last_read.get(first + s[-1][1], time) < time]
                if not free:
                    slots.append([])
                (free or slots)[-1].append((sweep, array - first))
    return slots


def place_buffers(
    stencil: Stencil, inputs: int, tile: Sequence[int], start: int
) -> tuple[dict[int, tuple[Sweep, BufferLayout]], int]:
    """By its number, each buffer's sweep and layout from `start` on; and where they end."""
    placed = {}
    for slot in _slots(stencil, inputs):
        stop = start
        for sweep, number in slot:
            layout, size = _layout(sweep, stencil.buffers[number].dtype.itemsize, tile, start)
            placed[number], stop = (sweep, layout), most(stop, start + size)
        start = round_up(stop, CACHE_LINE)
    return placed, start


def _layout(sweep: Sweep, size: int, tile: Sequence[int], start: int) -> tuple[BufferLayout, int]:
    """Index 0 of a long row starts a cache line, so that vectors without an offset are aligned."""
    window, strides = _window(sweep.reach, tile), [0] * len(sweep.reach)
    is_padded = False
    for axis in reversed(sweep.order):
        strides[axis], size = size, size * window[axis]
        if not is_padded and present(size) >= 4 * CACHE_LINE:
            # An odd number of lines spreads the rows over the cache's sets.
            size, is_padded = (ceil_div(size, CACHE_LINE) // 2 * 2 + 1) * CACHE_LINE, True
    lowest = sum([each.low * stride for each, stride in zip(sweep.reach, strides, strict=True)])
    lead = lowest % CACHE_LINE
    return BufferLayout(start + lead - lowest, tuple(strides)), size + CACHE_LINE
