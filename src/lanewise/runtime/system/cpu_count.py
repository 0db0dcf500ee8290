"""How many threads this process should use by default."""

from __future__ import annotations

import os
import warnings

from lanewise.runtime.system.current import system

MOST_THREADS = 1024


def default_threads() -> int:
    """LANEWISE_NUM_THREADS, or else the least of OMP_NUM_THREADS, the affinity and the quota."""
    chosen = _variable("LANEWISE_NUM_THREADS")
    if chosen is None:
        limits = [len(system.allowed_cpus()), system.cpu_quota(), _variable("OMP_NUM_THREADS")]
        chosen = min(limit for limit in limits if limit is not None)
    return min(chosen, MOST_THREADS)


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    first = text.partition(",")[0].strip()  # OpenMP takes a count for each level of nesting
    if first.isdecimal() and int(first) > 0:
        return int(first)
    if text:
        message = f"{name} is {text!r} and is ignored; expected a positive integer"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return None
