"""Asks for huge pages under arrays that another library has just allocated.

NumPy does so for its own. On small pages, the first write to fresh memory takes about four times as
long.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.runtime.system.current import system

LEAST_HUGE_BYTES = 4 << 20
_WIDEST_GAP = 64 << 10


def prefer_huge_pages(addresses: Sequence[int], sizes: Sequence[int]) -> None:
    """Small arrays count where they lie one after another, as on a heap that has just grown."""
    runs: list[list[int]] = []
    for address, size in sorted(zip(addresses, sizes, strict=True)):
        if runs and address - runs[-1][1] <= _WIDEST_GAP:
            runs[-1][1] = address + size
        else:
            runs.append([address, address + size])
    for start, stop in runs:
        if stop - start >= LEAST_HUGE_BYTES:
            system.prefer_huge_pages(start, stop)
