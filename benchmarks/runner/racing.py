"""Runs a suite: its contenders take turns at each case, and their results are compared."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.runner import agreement, machine, timing
from benchmarks.runner.cases import QUICK, STEADY, Pace, Suite, Tolerance
from benchmarks.runner.processes import ContenderError, MissingError, Process

EARLIER = "earlier"  # the contender that is another version of Lanewise
_ENOUGH_SECONDS, _LEAST_TURNS = 3, 3  # for a case with slow calls
_ATTEMPTS = 3  # at a case during which something else ran
_LOSS = 0.9  # the least of hundreds of short timings is mostly noise, so these are timed again
_THREADED = "LANEWISE OMP HL NUMBA OPENBLAS MKL NUMEXPR"


@dataclass(frozen=True)
class Settings:
    threads: int = len(os.sched_getaffinity(0))
    match: str = ""
    peers: tuple[str, ...] = ()  # all, if it is empty
    is_quick: bool = False
    is_timed: bool = True
    onednn: Path | None = None
    earlier: Path | None = None


@dataclass
class Row:
    name: str
    seconds: float | None = None  # ours
    ratios: dict[str, float] = field(default_factory=dict)  # each peer's time over ours
    figures: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    fault: str = ""


def peer_of(contender: str) -> str:
    return contender.partition("/")[0]


class Meet:
    """The processes of one suite."""

    def __init__(self, suite: Suite, settings: Settings) -> None:
        self._suite, self._settings = suite, settings
        self._processes: dict[str, Process] = {}
        self.versions: dict[str, str] = {}
        self.hardware = self.target = ""

    def rows(self) -> Iterator[Row]:
        try:
            ours = self._process("")
            cpu, self.target = machine.description(self._settings.threads), ours.ask("target")
            self.hardware = "; ".join(filter(None, [cpu, ours.ask("gpu")]))
            for number, (name, is_measure) in enumerate(self._cases):
                if re.search(self._settings.match, name):
                    yield self._row(Row(name), number, is_measure)
        finally:
            self._close()

    def _row(self, row: Row, number: int, is_measure: bool) -> Row:
        if self._suite.fresh:
            self._close()
        try:
            (self._measure if is_measure else self._race)(row, number)
        except MissingError as error:
            row.notes.append(str(error))
        except ContenderError as error:
            row.fault = str(error)
        return row

    def _process(self, peer: str) -> Process:
        """Ours is that of the peer ""."""
        if peer in self._processes and not self._processes[peer].is_alive:
            self._processes.pop(peer).close()
        if peer not in self._processes:
            settings, names = self._settings, [f"{each}_NUM_THREADS" for each in _THREADED.split()]
            variables = dict.fromkeys([*names, "OPENCV_FOR_THREADS_NUM"], str(settings.threads))
            if peer == "onednn" and settings.onednn:  # it needs the libstdc++ that lies beside it
                variables["LD_LIBRARY_PATH"] = str(settings.onednn.resolve() / "lib")
            if peer == EARLIER and settings.earlier:
                paths = [str(settings.earlier.resolve() / "src"), os.getenv("PYTHONPATH", "")]
                variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            process = Process(self._suite, variables)
            try:
                self._cases = process.ask("load", self._suite)
            except BaseException:
                process.close()
                raise
            self._processes[peer] = process
        return self._processes[peer]

    def _close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def _measure(self, row: Row, number: int) -> None:
        ours = self._process("")
        if self._settings.is_timed:
            machine.refuse_if_busy()
        figures = ours.ask("measure", number)
        if self._settings.is_timed:
            row.figures = figures
            if self._settings.earlier and self._suite.fresh:
                try:
                    earlier = self._process(EARLIER).ask("measure", number)
                    row.figures["Release"] = "; ".join(earlier.values())
                except ContenderError as error:
                    row.notes.append(f"{EARLIER}: {error}")

    def _race(self, row: Row, number: int) -> None:
        suite, settings = self._suite, self._settings
        names, tolerance, pace = self._process("").ask("open", number)
        pace = pace or (QUICK if settings.is_quick and suite.pace.seconds else suite.pace)
        if suite.rehearsed:
            self._rehearse(number, names[0], pace)
        entries = {"": _Entry(self._process(""), names[0])}
        for name in [*names[1:], *[EARLIER] * bool(settings.earlier and not suite.shared)]:
            peer = peer_of(name)
            if settings.peers and peer not in (*settings.peers, EARLIER):
                continue
            try:
                process = self._process("" if suite.shared else peer)
                if all(process is not entry.process for entry in entries.values()):
                    process.ask("open", number)
                entries[name] = _Entry(process, names[0] if name == EARLIER else name)
            except ContenderError as error:
                if suite.shared or not (name == EARLIER or isinstance(error, MissingError)):
                    raise type(error)(f"{name}: {error}") from None
                row.notes.append(f"{name}: {error}")
        if settings.is_timed and suite.by_first:
            _rate(row, {name: np.array([entry.first]) for name, entry in entries.items()})
        elif settings.is_timed:
            _rate(row, _timed(entries, pace))
            is_short = 0 < pace.seconds < STEADY.seconds and not settings.is_quick
            is_race = len(entries) == 2 or not suite.shared
            if is_short and is_race and min(row.ratios.values(), default=1) < _LOSS:
                _rate(row, _timed(entries, STEADY))
        _compare(row, entries, tolerance, suite.columns)
        if settings.is_timed:
            _add_columns(row, entries, suite.columns)
        for entry in entries.values():
            self.versions |= entry.process.ask("versions")

    def _rehearse(self, number: int, name: str, pace: Pace) -> None:
        entry = _Entry(self._process(""), name)
        for _ in range(pace.turns):
            entry.process.ask("turn", name, pace)
        self._processes.pop("").close()
        self._process("").ask("open", number)


class _Entry:
    """A contender that has run once."""

    def __init__(self, process: Process, name: str) -> None:
        self.process, self.name = process, name
        self.first: float = process.ask("start", name)
        self.turns: list[list[float]] = []


def _time(entries: list[_Entry], pace: Pace) -> None:
    # Counted requests cannot be repeated: the first ones would have been planned already.
    for attempts_left in reversed(range(_ATTEMPTS if pace.seconds else 1)):
        watch, own, end = machine.Watch(), 0.0, time.perf_counter() + _ENOUGH_SECONDS
        for turn in range(pace.turns):
            if pace.seconds and turn >= _LEAST_TURNS and time.perf_counter() > end:
                break
            for entry in entries:
                taken, spent = entry.process.ask("turn", entry.name, pace)
                entry.turns[turn:] = [taken]
                own += spent
        try:
            return watch.check(own)
        except machine.BusyError:
            if not attempts_left:
                raise


def _timed(entries: dict[str, _Entry], pace: Pace) -> dict[str, np.ndarray]:
    """Each turn's median; or, of counted requests, which differ, the mean of all."""
    _time(list(entries.values()), pace)
    return {
        name: np.array([*map(np.median, entry.turns)] if pace.seconds else [np.mean(entry.turns)])
        for name, entry in entries.items()
    }


def _rate(row: Row, times: dict[str, np.ndarray]) -> None:
    ours = times.pop("")
    row.seconds, row.ratios = float(np.median(ours)), {}
    for name, theirs in times.items():
        ratio = float(np.median(theirs / ours))
        row.ratios[peer_of(name)] = min(ratio, row.ratios.get(peer_of(name), ratio))


def _compare(
    row: Row, entries: dict[str, _Entry], tolerance: Tolerance, columns: tuple[str, ...]
) -> None:
    results = {name: entry.process.ask("results", entry.name) for name, entry in entries.items()}
    ours = results.pop("")
    for name, theirs in results.items():
        if difference := agreement.disagreement(ours, theirs, tolerance):
            right = entries[""].process.ask("reference")
            if name == EARLIER or (right and not agreement.disagreement(ours, right, tolerance)):
                row.notes.append(f"{name} is wrong: {difference}")
            else:
                row.fault = f"beside {name}, {difference}"
    first = next((theirs for name, theirs in results.items() if name != EARLIER), None)
    if first and not row.fault and "error" in columns:
        row.figures["Error"] = f"{agreement.error(ours, first):.0e}"
    if first and not row.fault and "cosine" in columns:
        row.figures["Cosine"] = f"{agreement.cosine(ours, first):.4f}"


def _add_columns(row: Row, entries: dict[str, _Entry], columns: tuple[str, ...]) -> None:
    ours, present = entries[""], [entry for name, entry in entries.items() if name != EARLIER]
    if "first" in columns:
        row.figures["First call"] = " / ".join(timing.spelled(each.first) for each in present)
    if "peak" in columns:
        peaks = (str(each.process.ask("peak") >> 20) for each in present)
        row.figures["Peak MiB"] = " / ".join(peaks)
    if "p99" in columns and present[1:]:
        own, theirs = (np.percentile(each.turns, 99) for each in present[:2])
        row.figures["99th percentile"] = f"{theirs / own:.2f}"
    row.figures |= ours.process.ask("figures", ours.name, row.seconds)
