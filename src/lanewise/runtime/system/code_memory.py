"""Memory that machine code is written to, and then runs from."""

from __future__ import annotations

import ctypes
import mmap
import sys

from lanewise.base.errors import OutOfMemoryError, UnsupportedError
from lanewise.runtime.system.libc import c_function

RUNS_ELF = sys.platform == "linux"


def allocate_code(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise OutOfMemoryError(f"out of memory for {size:,} bytes of code: {error}") from None


def make_executable(address: int, size: int) -> None:
    """Linux brings Arm's instruction cache up to date when a page first becomes executable."""
    protect = c_function("mprotect", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    if protect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise UnsupportedError(
            "the system refused to make generated code executable; "
            "expected a process that may compile at run time"
        )
