"""The one loop that times a call."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.runner.cases import Trial

_BATCH_SECONDS = 1e-3  # short calls are timed together, so that the clock's cost is lost in them


def by_the_clock(run: Callable[[], Any], calls: int) -> float:
    repeats, start = range(calls), time.perf_counter()
    for _ in repeats:
        run()
    return time.perf_counter() - start


def samples(trial: Trial, seconds: float, least: int = 1) -> list[float]:
    """Seconds for each call, from at least `least` timings."""
    run, calls, taken, end = trial.run, 1, [], time.perf_counter() + seconds
    while len(taken) < least or time.perf_counter() < end:
        if trial.before:
            trial.before()
        taken.append((trial.clock or by_the_clock)(run, calls) / calls)
        if seconds and not trial.before:
            calls = max(1, int(_BATCH_SECONDS / taken[-1]))
    return [each / trial.work for each in taken]


def once(run: Callable[[], Any]) -> float:
    return samples(Trial(run), 0)[0]


def median(run: Callable[[], Any], seconds: float = 0.1) -> float:
    return statistics.median(samples(Trial(run), seconds, 3))


def spelled(seconds: float) -> str:
    """With three digits."""
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if abs(seconds) >= size:
            return f"{_digits(seconds / size)} {unit}"
    return f"{_digits(seconds * 1e9)} ns"


def _digits(number: float) -> str:
    return f"{number:.{0 if abs(number) >= 99.95 else 1 if abs(number) >= 9.995 else 2}f}"
