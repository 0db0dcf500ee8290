"""Finds the periodic runs in a string of tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.runtime.memory.views import Array
from lanewise.schedule.rolling.limits import SHORTEST_RUN

FEWEST_ROUNDS = 3
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Repetition(NamedTuple):
    start: int
    stop: int
    period: int

    @property
    def count(self) -> int:  # type: ignore[override]
        return (self.stop - self.start) // self.period

    @property
    def is_long(self) -> bool:
        return self.count >= FEWEST_ROUNDS and self.stop - self.start >= SHORTEST_RUN


def window_hashes(tokens: Sequence[int]) -> Iterator[tuple[int, Array]]:
    """For the widths 1, 2, 4, ..., a hash of the tokens in the window at each position."""
    hashes, width = np.array(tokens, np.uint64), 1
    while len(hashes):
        hashes = (hashes ^ hashes >> np.uint64(29)) * _MIXER + np.uint64(1)
        yield width, hashes
        hashes = hashes[:-width] * _MIXER + (hashes[width:] ^ hashes[width:] >> np.uint64(31))
        width *= 2


def long_runs(tokens: Sequence[int]) -> list[Repetition]:
    """Each as long as it can be, and with its shortest period.

    In a run, a window at least as wide as the period recurs next after just one period.
    """
    runs, bits = list[Repetition](), np.uint64(len(tokens).bit_length())
    for width, hashes in window_hashes(tokens):
        if width // 2 * FEWEST_ROUNDS >= len(tokens):
            break
        ordered = np.sort(hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64))
        kinds = ordered >> bits
        places = (ordered - (kinds << bits)).astype(np.int64)
        recurs = kinds[1:] == kinds[:-1]
        if not recurs.any():
            break
        distances = np.zeros(len(hashes) + 1, np.int64)
        distances[places[:-1]] = np.diff(places) * recurs
        distances[(distances <= width // 2) | (distances > width)] = 0
        edges = np.flatnonzero(np.diff(distances, prepend=0))
        starts, periods = edges[:-1], distances[edges[:-1]]
        stops = edges[1:] - 1 + width + periods
        kept = (periods > 0) & (stops - starts >= np.maximum(FEWEST_ROUNDS * periods, SHORTEST_RUN))
        runs += map(Repetition, starts[kept].tolist(), stops[kept].tolist(), periods[kept].tolist())
    return runs
