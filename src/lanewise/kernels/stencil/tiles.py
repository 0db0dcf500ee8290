"""The size of a stencil's tiles, and the places of its buffers in a thread's scratch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, is_size, least, most, nominal, present
from lanewise.graph.dtypes import is_float
from lanewise.graph.formula import Formula
from lanewise.graph.stencils import Reach, Stencil, StencilSweep
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost, term_costs
from lanewise.kernels.partition import MOST_WORK_PER_TASK, useful_threads
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

NARROW = 8  # columns, below which a patch gets no vectors
VIA_SCRATCH = 4  # instructions that could run while a line goes to the L2 cache and back
_PATCH, _ROW = 60, 12  # instructions that it takes to start one
_BROKEN_STREAM = 120  # until the prefetcher follows a row that does not continue the last


class BufferLayout(NamedTuple):
    """For a tile that starts at 0: where the element with index 0 is, or would be."""

    offset: int
    strides: tuple[int, ...]


class TileGrid(NamedTuple):
    boxes: Boxes
    threads: int
    longest: tuple[int, ...]  # the extents that buffers have room for


def element_work(formula: Formula, target: Target) -> tuple[float, int]:
    """The instructions that a formula takes for each element, and for each row besides."""
    accesses = len(formula.inputs) + len(formula.outputs)
    dtypes, costs = formula.dtypes, term_costs(formula)
    moved = [*formula.inputs, *[dtypes[output] for output in formula.outputs]]
    total = sum(dtype.itemsize for dtype in moved)
    for term, cost in zip(formula.terms, costs, strict=True):
        # A term that only stands for a way through memory takes no instruction.
        if term.function not in ("astype", "positive") or dtypes[term.operands[0]] != term.dtype:
            size = term.dtype.itemsize
            total += cost * (max(size, 4) if is_float(term.dtype) else min(size, 4))
    # Narrower vectors seldom span two cache lines, so their loads run beside the arithmetic.
    share = 1 if target.vector_bytes == CACHE_LINE else 0.6
    return share * total / target.vector_bytes, _ROW + 2 * accesses + sum(costs)


def choose_tiles(stencil: Stencil, inputs: int, settings: Settings) -> TileGrid:
    sizes = tuple([stop - start for start, stop in stencil.space])
    usual = [estimate(size) * 3 // 2 if is_size(size) else size for size in sizes]
    model = _TileModel(stencil, inputs, usual, settings)
    longest = [
        2 * estimate(size) if is_size(size) and count == 1 else ceil_div(n, count)
        for size, n, count in zip(sizes, usual, model.best_counts(), strict=True)
    ]
    even = [ceil_div(size, ceil_div(size, n)) for size, n in zip(sizes, longest, strict=True)]
    boxes = Boxes(sizes, tuple(even))
    return TileGrid(boxes, least(model.threads, boxes.tasks), tuple(longest))


def estimated_time(stencil: Stencil, inputs: int, settings: Settings) -> tuple[float, int]:
    """In instructions, without waiting for memory; and the threads. It adds no condition."""
    sizes = [nominal(stop - start) for start, stop in stencil.space]
    model = _TileModel(stencil, inputs, sizes, settings)
    counts = model.best_counts()
    tile = [size / count for size, count in zip(sizes, counts, strict=True)]
    return model.tile_time(tile, counts) * math.prod(counts) / model.threads, model.threads


class _TileModel:
    def __init__(
        self, stencil: Stencil, inputs: int, sizes: Sequence[int], settings: Settings
    ) -> None:
        self._sizes, self._target = sizes, settings.target
        self._patches = sum(len(sweep.patches) for sweep in stencil.sweeps)
        read = {array for sweep in stencil.sweeps for array, _ in sweep.patches[0].reads}
        self._streams = len(stencil.results) + sum(array < inputs for array in read)
        self._works: dict[tuple[Reach, ...], list[float]] = {}  # for an element, and for a row
        for sweep in stencil.sweeps:
            element, row = element_work(sweep.patches[0].formula, self._target)
            buffers = [array - inputs - len(stencil.results) for array in sweep.writes]
            sizes_kept = [stencil.buffers[each].dtype.itemsize for each in buffers if each >= 0]
            work = self._works.setdefault(_plain_reach(sweep), [0, 0])
            work[0] += element + VIA_SCRATCH * sum(sizes_kept) / CACHE_LINE
            work[1] += row + _edge_work(sweep)
        self._slots = [
            (_plain_reach(slot[-1][0]), max(stencil.buffers[n].dtype.itemsize for _, n in slot))
            for slot in _slots(stencil, inputs)
        ]
        self.threads = useful_threads(self.tile_time(sizes, [1]), settings)

    def best_counts(self) -> list[int]:
        """Doubles the tiles along one axis after the other, and takes the fastest on that way."""
        best = counts = [1] * len(self._sizes)
        lowest = self.time(counts)
        while tried := [
            [count * (1 + (axis == halved)) for axis, count in enumerate(counts)]
            for halved, size in enumerate(self._sizes)
            if counts[halved] < size
        ]:
            time, counts = min((self.time(each), each) for each in tried)
            if time < lowest:
                best, lowest = counts, time
            elif time > 1.2 * lowest:
                break
        return best

    def time(self, counts: Sequence[int]) -> float:
        tile = [ceil_div(size, count) for size, count in zip(self._sizes, counts, strict=True)]
        time = self.tile_time(tile, counts)
        scratch = sum(math.prod(_window(reach, tile)) * size for reach, size in self._slots)
        excess = max(2 * scratch / self._target.l2_bytes, time / MOST_WORK_PER_TASK, 1)
        # With few tiles, a thread that starts late keeps the others waiting.
        rounds = ceil_div(math.prod(counts), self.threads) + 0.25 * (self.threads > 1)
        return time * rounds * excess

    def tile_time(self, tile: Sequence[float], counts: Sequence[int]) -> float:
        total: float = self._target.costs.task + _PATCH * self._patches
        if counts[-1] > 1:
            total += self._streams * math.prod(tile[:-1]) * _BROKEN_STREAM
        for reach, (element, row) in self._works.items():
            window = _window(reach, tile)
            columns = window[-1] * (window[-2] if len(window) > 1 and window[-1] < 16 else 1)
            total += math.prod(window) * (element + row / columns)
        return total


def _edge_work(sweep: StencilSweep) -> float:
    """For each row, that of the patches which are too narrow for vectors."""
    rows, inner = sweep.order[:-1], sweep.order[-1]
    main, *others = [[nominal(b - a) for a, b in patch.box] for patch in sweep.patches]
    total = 0.0
    for patch, extents in zip(sweep.patches[1:], others, strict=True):
        if extents[inner] < NARROW <= main[inner]:
            share = math.prod([min(extents[axis] / main[axis], 1) for axis in rows])
            total += (
                share * extents[inner] * (formula_cost(patch.formula) + 4 * len(patch.reads) + 4)
            )
    return total


def _plain_reach(sweep: StencilSweep) -> tuple[Reach, ...]:
    """From the outermost axis in, and starting at 0."""
    reaches = [sweep.reach[axis] for axis in sweep.order]
    return tuple([Reach(axis, scale, 0, present(high - low)) for axis, scale, low, high in reaches])


def _window(reach: Sequence[Reach], tile: Sequence[Any]) -> list[Any]:
    return [tile[axis or 0] * scale + high - low for axis, scale, low, high in reach]


def _slots(stencil: Stencil, inputs: int) -> list[list[tuple[StencilSweep, int]]]:
    """The buffers that take turns in each slot, by their sweep and their number."""
    first = inputs + len(stencil.results)
    last_read = {
        array: time
        for time, sweep in enumerate(stencil.sweeps)
        for patch in sweep.patches
        for array, _ in patch.reads
    }
    slots: list[list[tuple[StencilSweep, int]]] = []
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
) -> tuple[dict[int, tuple[StencilSweep, BufferLayout]], int]:
    """By its number, each buffer's sweep and layout from `start` on; and where they end."""
    placed = {}
    for slot in _slots(stencil, inputs):
        stop = start
        for sweep, number in slot:
            layout, size = _layout(sweep, stencil.buffers[number].dtype.itemsize, tile, start)
            placed[number], stop = (sweep, layout), most(stop, start + size)
        start = round_up(stop, CACHE_LINE)
    return placed, start


def _layout(
    sweep: StencilSweep, size: int, tile: Sequence[int], start: int
) -> tuple[BufferLayout, int]:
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
