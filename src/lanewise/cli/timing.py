"""Times a call."""

import time
from collections.abc import Callable
from typing import NamedTuple

_LEAST_RUNS = 5
# A call that is shorter than this is timed in groups, so that the clock's own cost is lost in them.
_SHORTEST_MEASURE = 20e-6


class Times(NamedTuple):
    """The seconds that one run took."""

    runs: int
    least: float
    mean: float
    most: float


def time_runs(run: Callable[[], object], seconds: float, fixed_runs: int = 0) -> Times:
    """Runs `fixed_runs` times or, after one run to warm up, for `seconds` and at least 5 times."""
    group = 1
    if not fixed_runs:
        run()
        group = max(1, int(_SHORTEST_MEASURE / max(_time_group(run, 1), 1e-7)))
    groups, total, least, most = 0, 0.0, float("inf"), 0.0
    while groups < fixed_runs if fixed_runs else (groups < _LEAST_RUNS or total < seconds):
        elapsed = _time_group(run, group)
        groups += 1
        total += elapsed
        least, most = min(least, elapsed), max(most, elapsed)
    return Times(groups * group, least / group, total / (groups * group), most / group)


def _time_group(run: Callable[[], object], count: int) -> float:
    repeats = range(count)
    start = time.perf_counter()
    for _ in repeats:
        run()
    return time.perf_counter() - start
