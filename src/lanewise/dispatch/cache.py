"""The compiled calls that are kept, by all that they depend on.

Finalizers drop entries at any moment and on any thread, so each change is one dict operation.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from lanewise.dispatch.compiled import CacheEntry
from lanewise.graph.numbers import exact_text
from lanewise.graph.snapshots import Lifetime

MOST_ENTRIES = 512
MOST_BYTES = 64 << 20  # of plans; the latest stays whatever its size


class PartialKey:
    """A cache entry that says what else the key needs, or that the function must be traced
    again."""

    nbytes = 0
    is_held = False

    def __init__(self, *, fixed: tuple[int, ...] = (), retrace: str = "") -> None:
        self.fixed = fixed  # the positions of the floats whose values complete the key
        self.retrace = retrace  # or why the function is traced on each call
        self.lifetimes: frozenset[int] = frozenset()
        self.last_used = 0


class Branching(PartialKey):
    """An entry whose calls find the rest of their key by running: see `pieces`."""

    sources: Sequence[Any] = ()  # of the symbols for the arguments' sizes

    def followed(self, flat: Any, options: Any, symbols: Sequence[int] = ()) -> CacheEntry | None:
        raise NotImplementedError


_entries: dict[Hashable, CacheEntry | PartialKey] = {}
_clock = itertools.count(1)


def exact_values(numbers: Sequence[Any], positions: Sequence[int]) -> tuple[Any, ...]:
    """These floats as part of a key."""
    return tuple([(position, exact_text(numbers[position])) for position in positions])


def find(key: Hashable) -> CacheEntry | PartialKey | None:
    entry = _entries.get(key)
    if entry is not None:
        entry.last_used = next(_clock)
    return entry


def find_for(key: Hashable, numbers: Sequence[Any]) -> CacheEntry | PartialKey | None:
    """As `find`, but completes the key with the floats whose values the trace depends on."""
    entry = find(key)
    if type(entry) is PartialKey and entry.fixed:
        return find((key, exact_values(numbers, entry.fixed)))
    return entry


def completed_key(
    key: Hashable, numbers: Sequence[Any], fixed: Sequence[int], lifetimes: Iterable[Lifetime]
) -> tuple[Hashable, tuple[Any, ...]]:
    """The key under which `find_for` finds a trace that needs these floats, and their values."""
    known = find(key)
    positions = sorted({*fixed, *(known.fixed if type(known) is PartialKey else ())})
    if not positions:
        return key, ()
    keep(key, PartialKey(fixed=tuple(positions)), lifetimes)
    values = exact_values(numbers, positions)
    return (key, values), values


def keep(key: Hashable, entry: CacheEntry | PartialKey, lifetimes: Iterable[Lifetime]) -> None:
    """Keeps an entry until one of the lifetimes ends, or it is among the least recently used."""
    watched = list(lifetimes)
    for lifetime in watched:
        lifetime.watch(_forget)
    entry.lifetimes = frozenset(lifetime.serial for lifetime in watched)
    entry.last_used = next(_clock)
    entry.is_held |= getattr(_entries.get(key), "is_held", False)
    _drop(key)
    _entries[key] = entry
    _make_room()


def grew(entry: CacheEntry, *, is_too_large: bool) -> None:
    """Says that an entry takes more memory than it did."""
    if not entry.is_held and (is_too_large or entry.nbytes > MOST_BYTES):
        for key, each in _entries.copy().items():
            if each is entry:
                _drop(key)
    _make_room()


def _make_room() -> None:
    entries = {key: entry for key, entry in _entries.copy().items() if not entry.is_held}
    count, total = len(entries), sum([entry.nbytes for entry in entries.values()])
    if count <= MOST_ENTRIES and total <= MOST_BYTES:
        return
    latest = max(entries.values(), key=attrgetter("last_used"))
    for key, entry in sorted(entries.items(), key=lambda item: _last_use(item[1])):
        if entry is not latest and (4 * count > 3 * MOST_ENTRIES or 4 * total > 3 * MOST_BYTES):
            count, total = count - 1, total - entry.nbytes
            _drop(key)


def clear() -> None:
    for key in _entries.copy():
        _drop(key)


def _last_use(entry: CacheEntry | PartialKey) -> int:
    """When an entry was last used. Guards bypass the cache, so they are asked too."""
    guards = entry.guards.copy().values() if isinstance(entry, CacheEntry) else ()
    if sum(guard.was_used() for guard in guards):
        entry.last_used = next(_clock)
    return entry.last_used


def _forget(serial: int) -> None:
    for key, entry in _entries.copy().items():
        if serial in entry.lifetimes:
            _drop(key)


def _drop(key: Hashable) -> None:
    entry = _entries.pop(key, None)
    if isinstance(entry, CacheEntry):
        entry.is_kept = False
        for guard in entry.guards.copy().values():
            guard.disable()
