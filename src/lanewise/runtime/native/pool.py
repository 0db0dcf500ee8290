"""Sets up the memory of the thread pool (pool.ll), and starts its threads."""

from __future__ import annotations

import threading
import warnings

from lanewise.base.errors import FallbackWarning
from lanewise.runtime.native import records
from lanewise.runtime.native.records import POOL, SEAT, WORD
from lanewise.runtime.system.current import system
from lanewise.runtime.system.libc import address_of
from lanewise.runtime.system.locks import at_fork, compile_lock


class ThreadPool:
    """Workers start when a call first needs them, and never end."""

    def __init__(self, worker_function: int) -> None:
        self._worker_function = worker_function
        self._memory = system.allocate_pages(records.POOL_BYTES)
        self._words = memoryview(self._memory).cast("B").cast("Q")
        self.address = address_of(self._memory)
        self._reset(threading.main_thread().ident or 0)
        at_fork(after_in_child=self._forget_workers)

    def __getitem__(self, field: str) -> int:
        return self._words[POOL.offsets[field] // WORD]

    def __setitem__(self, field: str, value: int) -> None:
        self._words[POOL.offsets[field] // WORD] = value

    def start_threads(self, threads: int) -> None:
        """Has `threads` threads ready, the caller among them, or as many as the system allows."""
        refusal = None
        with compile_lock:
            with system.signals_blocked(), system.unbound():
                while self["threads_started"] < threads and refusal is None:
                    refusal = self._start_worker(self["threads_started"])
            self["threads_asked"] = max(threads, self["threads_asked"])
        if refusal is not None:
            started = self["threads_started"]
            message = f"only {started} of {threads} threads could be started: {refusal}"
            warnings.warn(message, FallbackWarning, stacklevel=3)

    def _start_worker(self, index: int) -> str | None:
        seat = self._prepare_seat(index)
        # Counted first: if Ctrl-C comes between, an empty seat is harmless and a shared one is not.
        self["threads_started"] = index + 1
        refusal = system.start_thread(self._worker_function, seat, index)
        if refusal is not None:
            self["threads_started"] = index
        return refusal

    def _prepare_seat(self, index: int) -> int:
        start = records.SEATS_OFFSET + index * SEAT.size
        for field, value in (("sleeping", 0), ("index", index), ("pool", self.address)):
            self._words[(start + SEAT.offsets[field]) // WORD] = value
        seat = self.address + start
        system.prepare_waiting(seat + SEAT.offsets["mutex"], seat + SEAT.offsets["condition"])
        return seat

    def _reset(self, main_thread: int) -> None:
        self["signal"], self["joined"], self["owned"] = 0, records.CLOSED, 0
        self["hosting"] = 0
        self["threads_asked"] = self["threads_started"] = 1
        self["main_thread"] = main_thread
        self._prepare_seat(0)

    def _forget_workers(self) -> None:
        self["forks"] += 1
        self._reset(threading.get_ident())
