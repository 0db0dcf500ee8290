"""Immutable snapshots of arrays, which plans may pack."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable

from lanewise.graph.dtypes import checked_dtype
from lanewise.runtime.memory.views import Array, View, aligned_empty

_serials = itertools.count()


class Lifetime:
    """Dies with the object that holds it, so that caches can drop what they keep for it."""

    __slots__ = ("__weakref__", "_is_watched", "serial")

    def __init__(self) -> None:
        self.serial, self._is_watched = next(_serials), False

    def watch(self, on_end: Callable[[int], object]) -> None:
        """Calls `on_end(serial)` when this dies. Only the first watcher counts."""
        if not self._is_watched:
            self._is_watched = True
            weakref.finalize(self, on_end, self.serial).atexit = False


def snapshot(array: Array, name: str) -> View:
    """A C-contiguous copy in the machine's byte order."""
    copy = aligned_empty(array.shape, checked_dtype(array.dtype, name))
    copy[...] = array
    return View.stored(copy)


class Snapshot:
    """The data of a `lanewise.constant`, whose class adds all that it can do as an array."""

    __slots__ = ("__weakref__", "key", "lifetime", "view")

    def __init__(self, view: View, lifetime: Lifetime | None = None) -> None:
        self.view, self.lifetime = view, lifetime or Lifetime()
        self.key = (self.lifetime.serial, view.shape, view.strides)
