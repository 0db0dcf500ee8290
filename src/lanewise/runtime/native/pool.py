"""Sets up the memory of the thread pool (pool.ll), and starts its threads."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import warnings

from lanewise.base.affinity import unbound
from lanewise.base.errors import FallbackWarning
from lanewise.runtime.native import records
from lanewise.runtime.native.records import POOL, SEAT, WORD
from lanewise.runtime.system.libc import address_of, c_function
from lanewise.runtime.system.locks import compile_lock

_STACK_BYTES = 8 << 20
_POINTER = ctypes.c_void_p


class ThreadPool:
    """Workers start when a call first needs them, and never end."""

    def __init__(self, worker_function: int) -> None:
        self._worker_function = worker_function
        self._memory = mmap.mmap(-1, records.POOL_BYTES, mmap.MAP_PRIVATE)
        self._words = memoryview(self._memory).cast("Q")
        self.address = address_of(self._memory)
        self._reset(threading.main_thread().ident or 0)
        os.register_at_fork(after_in_child=self._forget_workers)

    def __getitem__(self, field: str) -> int:
        return self._words[POOL.offsets[field] // WORD]

    def __setitem__(self, field: str, value: int) -> None:
        self._words[POOL.offsets[field] // WORD] = value

    def start_threads(self, threads: int) -> None:
        """Has `threads` threads ready, the caller among them, or as many as the system allows."""
        with compile_lock:
            import signal  # slow to import, and a process with small calls never needs it

            # A fault is for the thread that caused it, and a profiler's tick for any thread.
            kept = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGPROF}
            # Workers inherit this mask, so that signals reach the threads of Python.
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - kept)
            try:
                error = 0
                with unbound():
                    while self["threads_started"] < threads and not error:
                        error = self._start_worker(self["threads_started"])
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            self["threads_asked"] = max(threads, self["threads_asked"])
        if error:
            message = (
                f"only {self['threads_started']} of {threads} threads could be started: "
                f"{os.strerror(error)}"
            )
            warnings.warn(message, FallbackWarning, stacklevel=3)

    def _start_worker(self, index: int) -> int:
        seat = self._prepare_seat(index)
        thread, attributes = _POINTER(), (ctypes.c_uint64 * 16)()
        c_function("pthread_attr_init", _POINTER)(attributes)
        c_function("pthread_attr_setstacksize", _POINTER, ctypes.c_size_t)(attributes, _STACK_BYTES)
        create = c_function("pthread_create", _POINTER, _POINTER, _POINTER, _POINTER)
        # Counted first: if Ctrl-C comes between, an empty seat is harmless and a shared one is not.
        self["threads_started"] = index + 1
        error: int = create(ctypes.byref(thread), attributes, self._worker_function, seat)
        if error:
            self["threads_started"] = index
        c_function("pthread_attr_destroy", _POINTER)(attributes)
        return error

    def _prepare_seat(self, index: int) -> int:
        start = records.SEATS_OFFSET + index * SEAT.size
        for field, value in (("sleeping", 0), ("index", index), ("pool", self.address)):
            self._words[(start + SEAT.offsets[field]) // WORD] = value
        seat = self.address + start
        c_function("pthread_mutex_init", _POINTER, _POINTER)(seat + SEAT.offsets["mutex"], None)
        c_function("pthread_cond_init", _POINTER, _POINTER)(seat + SEAT.offsets["condition"], None)
        return seat

    def _reset(self, main_thread: int) -> None:
        self["signal"], self["joined"], self["owned"] = 0, records.CLOSED, 0
        self["threads_asked"] = self["threads_started"] = 1
        self["main_thread"] = main_thread
        self._prepare_seat(0)

    def _forget_workers(self) -> None:
        self["forks"] += 1
        self._reset(threading.get_ident())
