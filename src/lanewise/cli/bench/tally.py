"""The totals of a run."""

import time
from collections import Counter

from lanewise.cli.bench.outcome import FAILING, PASSING, Outcome

_FAILURES_KEPT = 10


class Tally:
    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.implementations: Counter[str] = Counter()
        self.first_failures: list[str] = []
        self.timed = False
        self.least_seconds = 0.0
        self.mean_seconds = 0.0
        self.creation_seconds = 0.0
        self._start = time.perf_counter()

    def add(self, outcome: Outcome, line: str) -> None:
        self.statuses[outcome.status] += 1
        self.creation_seconds += outcome.creation_seconds
        if outcome.impl:
            self.implementations[outcome.impl] += 1
        if outcome.status in FAILING and len(self.first_failures) < _FAILURES_KEPT:
            self.first_failures.append(line)
        if outcome.times:
            self.timed = True
            self.least_seconds += outcome.times.least
            self.mean_seconds += outcome.times.mean

    @property
    def failed(self) -> int:
        return sum(self.statuses[status] for status in FAILING)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def counts(self) -> dict[str, int]:
        """The fields of benchdnn's summary line."""
        return {
            "tests": self.statuses.total(),
            "passed": sum(self.statuses[status] for status in PASSING),
            "skipped": self.statuses["SKIPPED"],
            "mistrusted": self.statuses["MISTRUSTED"],
            "unimplemented": self.statuses["UNIMPLEMENTED"],
            "invalid_arguments": self.statuses["INVALID_ARGUMENTS"],
            "failed": self.failed,
            "listed": self.statuses["LISTED"],
        }
