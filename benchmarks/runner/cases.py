"""What a suite is made of."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple


class Pace(NamedTuple):
    """A turn lasts `seconds`, and has at least `calls`. Without seconds, it has just those."""

    turns: int
    seconds: float
    calls: int = 1


STEADY, QUICK, LONG = Pace(7, 0.04), Pace(3, 0.012), Pace(7, 0.2)


@dataclass(frozen=True)
class Trial:
    """One contender's way to run a case."""

    run: Callable[[], Any]
    results: Callable[[], Any] | None = None  # after the race; by default what the first run gave
    before: Callable[[], Any] | None = None  # precedes each run, and is not timed
    work: float = 1  # its times are divided by this
    figures: Callable[[float], Mapping[str, str]] | None = None  # further columns, from its time
    clock: Callable[[Callable[[], Any], int], float] | None = None  # times so many runs on a device


class Tolerance(NamedTuple):
    share: float | None = 1e-4  # of the largest result. With None, results are not compared
    step: float = 0  # a difference that is always allowed
    outliers: float = 0  # the share of elements that may miss both, as at ties
    same_types: bool = False


UNCOMPARED = Tolerance(None)
Contenders = Mapping[str, Trial | Callable[[], Trial]]


@dataclass(frozen=True)
class Race:
    """The first contender is ours. Of "peer/one" and "peer/other", the faster counts."""

    name: str
    contenders: Callable[[], Contenders]
    tolerance: Tolerance | Callable[[], Tolerance] = field(default_factory=Tolerance)
    pace: Pace | None = None  # in place of the suite's
    reference: Callable[[], Any] | None = None  # the right results, where a peer's may be wrong


@dataclass(frozen=True)
class Measure:
    """Figures that are no race, by their columns' names."""

    name: str
    figures: Callable[[], Mapping[str, str]]


@dataclass(frozen=True)
class Suite:
    name: str
    source: str  # a function of `suites` that gives the cases, as "module.function"
    method: str  # for the page
    arguments: tuple[Any, ...] = ()
    pace: Pace = STEADY
    environment: Mapping[str, str] = field(default_factory=dict)
    shared: bool = False  # the contenders are forms of our own, and run in one process
    fresh: bool = False  # each case gets new processes
    cold: bool = False  # compilers start with empty caches
    rehearsed: bool = False  # an earlier process has filled our disk cache
    by_first: bool = False  # the ratio is that of setting up and running once
    floor: float = 0  # a case with a lower ratio fails the run, though its figure is saved
    listed: bool = False  # the page shows each case
    columns: tuple[str, ...] = ()  # of "first", "peak", "error", "cosine" and "p99"
    headline: str = ""  # its words in the README's chart
    is_usual: bool = True  # whether `all` takes it


def threads() -> int:
    """How many each contender gets."""
    return int(os.environ["LANEWISE_NUM_THREADS"])


def calling(versions: Mapping[str, Callable[..., Any] | None], *arguments: Any) -> Contenders:
    """Each version that there is, on the same arguments."""
    return {name: Trial(partial(run, *arguments)) for name, run in versions.items() if run}
