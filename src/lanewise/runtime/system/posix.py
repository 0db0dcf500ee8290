"""What Linux, macOS and the other POSIX systems have in common."""

from __future__ import annotations

import ctypes
import mmap
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lanewise.base.errors import UnsupportedError
from lanewise.runtime.system.interface import CODE_REFUSED, THREAD_STACK_BYTES, System
from lanewise.runtime.system.libc import python_function

_POINTER = ctypes.c_void_p


def _c_function(name: str, *parameters: Any) -> Any:
    """A function that returns an int. It is called with the GIL held, and must not block."""
    return python_function(name, ctypes.c_int, *parameters)


class Posix(System):
    threads_file = "posix"
    _caches = "~/.cache"

    def machine(self) -> str:
        return os.uname().machine

    def available_memory(self) -> int:
        try:
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        except (OSError, ValueError):
            return sys.maxsize

    def triple(self, arch: str) -> str:
        from llvmlite import binding

        return str(binding.get_process_triple())

    def allocate_pages(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)

    def make_executable(self, address: int, size: int) -> None:
        """Linux brings Arm's instruction cache up to date when a page first becomes executable."""
        protect = _c_function("mprotect", _POINTER, ctypes.c_size_t, ctypes.c_int)
        if protect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise UnsupportedError(CODE_REFUSED)

    def symbol_address(self, name: str) -> int | None:
        try:
            return ctypes.cast(_c_function(name), _POINTER).value
        except AttributeError:
            return None

    def threads_constants(self) -> dict[str, int]:
        return {"MONOTONIC_CLOCK": time.CLOCK_MONOTONIC}

    def prepare_waiting(self, lock: int, condition: int) -> None:
        _c_function("pthread_mutex_init", _POINTER, _POINTER)(lock, None)
        _c_function("pthread_cond_init", _POINTER, _POINTER)(condition, None)

    def start_thread(self, function: int, argument: int, index: int) -> str | None:
        thread, attributes = _POINTER(), (ctypes.c_uint64 * 16)()
        _c_function("pthread_attr_init", _POINTER)(attributes)
        set_stack = _c_function("pthread_attr_setstacksize", _POINTER, ctypes.c_size_t)
        set_stack(attributes, THREAD_STACK_BYTES)
        create = _c_function("pthread_create", _POINTER, _POINTER, _POINTER, _POINTER)
        error = create(ctypes.byref(thread), attributes, function, argument)
        _c_function("pthread_attr_destroy", _POINTER)(attributes)
        return os.strerror(error) if error else None

    @contextmanager
    def signals_blocked(self) -> Iterator[None]:
        import signal  # slow to import, and a process with small calls never needs it

        # A fault is for the thread that caused it, and a profiler's tick for any thread.
        kept = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGPROF}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - kept)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def filled_pipe(self, data: bytes) -> int:
        reading, writing = os.pipe()
        try:
            os.set_blocking(writing, False)
            os.write(writing, data)
        except BaseException:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        return reading

    def passing(self, descriptor: int) -> tuple[int, dict[str, Any]]:
        return descriptor, {"pass_fds": [descriptor]}

    def received(self, number: int) -> int:
        return number

    def survive_closed_pipes(self) -> None:
        import signal

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])

    def cache_home(self) -> str:
        base = os.environ.get("XDG_CACHE_HOME", "")
        return base if os.path.isabs(base) else os.path.expanduser(self._caches)

    def make_private_folder(self, path: str) -> None:
        os.makedirs(path, mode=0o700, exist_ok=True)

    def create_private(self, path: str, flags: int) -> int:
        return os.open(path, flags, 0o600)

    def open_entry(self, path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)

    def is_ours_alone(self, descriptor: int, status: os.stat_result) -> bool:
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not is_shared
