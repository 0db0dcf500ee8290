"""Evenly spaced positions along an axis. Unlike a range, a span may hold run-time sizes."""

from __future__ import annotations

import operator
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import has_sizes, is_size


class Span(NamedTuple):
    start: int
    length: int
    step: int = 1

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step

    def reversed(self) -> Span:
        return Span(self.last, self.length, -self.step)


def whole(size: int) -> Span:
    return Span(0, size)


def as_index(value: Any) -> int:
    """`operator.index`, but a run-time size stays one."""
    return value if is_size(value) else operator.index(value)


def span_of(size: int, part: slice) -> Span:
    """What the slice picks from an axis. It raises what `range(size)[part]` does."""
    if not has_sizes((size, part.start, part.stop, part.step)):
        picked = range(size)[part]
        return Span(picked.start, len(picked), picked.step)
    step = range(1)[:: part.step].step
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: int) -> int:
        if given is None:
            return default
        at = as_index(given)
        return max(at + size, lowest) if at < 0 else min(at, highest)

    ends = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = bound(part.start, ends[0]), bound(part.stop, ends[1])
    return Span(
        start,
        max(ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step), 0),
        step,
    )


def position_in(size: int, index: Any) -> int:
    """`range(size)[index]`."""
    at = as_index(index)
    at = at + size if at < 0 else at
    if not 0 <= at < size:
        raise IndexError(index)
    return at
