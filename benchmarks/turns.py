"""Times contenders in one process, in turns, and checks that they agree."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_REST_SECONDS = 0.02  # for the last contender's idle threads to stop spinning


def _turn(run: Callable[[], Any], seconds: float) -> float:
    time.sleep(_REST_SECONDS)
    samples, end = [], time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def compare(
    title: str,
    contenders: dict[str, Callable[[], Any]],
    tolerance: float = 0,
    turns: int = 5,
    seconds: float = 0.04,
) -> None:
    """Prints each one's median time, and that over the first one's."""
    first, *others = (np.array(run(), np.float64) for run in contenders.values())
    for name, result in zip(list(contenders)[1:], others, strict=True):
        if not np.abs(result - first).max() <= tolerance * np.abs(first).max():
            raise RuntimeError(f"{title}: the result of {name} differs")
    rounds = [[_turn(run, seconds) for run in contenders.values()] for _ in range(turns)]
    times = np.median(rounds, axis=0)
    columns = (
        f"{name} {taken * 1e6:8.1f} us {taken / times[0]:5.2f}x"
        for name, taken in zip(contenders, times, strict=True)
    )
    print(f"{title:44}", *columns, sep="  ", flush=True)
