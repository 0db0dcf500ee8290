"""The machine, as Linux describes it: what it is, and whether something else runs on it."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

_FOREIGN_SHARE = 0.15  # of a core, for every four cores, that other programs may use
_TICKS_LOST = 0.04  # seconds, since the kernel counts in ticks


class BusyError(Exception):
    pass


def description(threads: int) -> str:
    text = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"^(model name|cpu family|model|CPU part)\s*: (.*)$", text, re.M))
    name = facts.pop("model name", "a CPU")
    virtual = ", in a virtual machine" * (" hypervisor" in text)
    numbers = ", ".join(f"{key.removeprefix('cpu ')} {value}" for key, value in facts.items())
    return f"{threads} cores of {name} ({numbers}){virtual}"


def status_bytes(field: str) -> int:
    """This process's VmRSS, or its peak, VmHWM. Unlike getrusage's, that is not the parent's."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def _busy_seconds() -> float:
    """Of the cores that we may use, since they started."""
    own = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return sum(sum(map(int, row[1:4])) for row in rows if row[0] in own) / os.sysconf("SC_CLK_TCK")


class Watch:
    """Finds out whether other programs have run since it was made."""

    def __init__(self) -> None:
        self._start, self._busy = time.perf_counter(), _busy_seconds() - time.process_time()

    def check(self, workers_seconds: float = 0) -> None:
        elapsed = time.perf_counter() - self._start
        foreign = _busy_seconds() - time.process_time() - self._busy - workers_seconds
        allowed = _FOREIGN_SHARE * max(1, len(os.sched_getaffinity(0)) / 4)
        if foreign > _TICKS_LOST + allowed * elapsed:
            raise BusyError(
                f"the machine is busy: other programs use {foreign / elapsed:.1f} cores, and one "
                "such program can make a peer look many times slower. Stop them, or pass --check "
                "to compare results without timing"
            )


def refuse_if_busy() -> None:
    watch = Watch()
    time.sleep(0.25)
    watch.check()
