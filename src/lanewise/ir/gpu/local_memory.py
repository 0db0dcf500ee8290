"""A work-group's local memory in the interpreter, which faults on every race."""

from __future__ import annotations

import numpy as np

from lanewise.ir.interpreter import MemoryFault
from lanewise.ir.meaning import Array

_NOBODY, SEVERAL = -1, -2


class LocalMemory:
    """`places` are byte offsets [accesses, bytes], and `threads` [accesses, 1] those who access."""

    def __init__(self, size: int) -> None:
        self.data = np.full(size, 0xFF, np.uint8)
        self.filling = np.zeros(size, bool)  # by a copy that has not been awaited
        self.held = np.zeros(size, np.int32)  # by products that have not been awaited
        self.unpublished = np.zeros(size, bool)
        self._writer, self._reader = np.full(size, _NOBODY), np.full(size, _NOBODY)

    def barrier(self) -> None:
        self._writer[:] = self._reader[:] = _NOBODY

    def read(self, places: Array, threads: Array | int) -> Array:
        self._check(places, self._writer, threads, "read after another thread's write")
        earlier = self._reader[places]
        self._reader[places] = threads
        shared = (self._reader[places] != threads) | (earlier != _NOBODY) & (earlier != threads)
        self._reader[places[shared]] = SEVERAL
        return np.asarray(self.data[places])

    def write(self, places: Array, threads: Array, data: Array) -> None:
        self._check(places, self._reader, threads, "written after another thread's read")
        self._check(places, self._writer, threads, "written after another thread's write")
        if self.held[places].any():
            raise MemoryFault("local memory is written while a product reads it")
        self._writer[places], self.data[places], self.unpublished[places] = threads, data, True
        if (self._writer[places] != threads).any():
            raise MemoryFault("two threads write one place in local memory")

    def _check(self, places: Array, others: Array, threads: Array | int, what: str) -> None:
        if places.size and not 0 <= places.min() <= places.max() < len(self.data):
            raise MemoryFault("an access lies outside local memory")
        if self.filling[places].any():
            raise MemoryFault("local memory is used before its copy was awaited")
        if ((others[places] != _NOBODY) & (others[places] != threads)).any():
            raise MemoryFault(f"local memory is {what}, with no barrier between")
