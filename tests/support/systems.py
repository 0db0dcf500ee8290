"""What tests ask of the operating system, without the package's own code for it."""

import ctypes
import mmap
import os
import signal
import sys

import pytest

WINDOWS = sys.platform == "win32"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="is about Linux")
posix_only = pytest.mark.skipif(WINDOWS, reason="is about POSIX systems")
needs_fork = pytest.mark.skipif(WINDOWS, reason="Windows cannot fork")
needs_links = pytest.mark.skipif(WINDOWS, reason="symbolic links are a privilege on Windows")

_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
if WINDOWS:
    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
else:
    _libc = ctypes.CDLL(None, use_errno=True)


def guard_page(address, readable=False):
    """Makes any access to this page a fault, or any write."""
    page = _POINTER(address), _SIZE(mmap.PAGESIZE)
    if WINDOWS:
        before = ctypes.byref(ctypes.c_uint32())
        if not kernel32.VirtualProtect(*page, 2 if readable else 1, before):
            raise ctypes.WinError(ctypes.get_last_error())
    elif _libc.mprotect(*page, mmap.PROT_READ if readable else 0):
        raise OSError(ctypes.get_errno(), "mprotect failed")


def sparse_memory(size):
    """Zeros, of which only the pages that are touched take memory."""
    if not WINDOWS:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0))
    try:
        return mmap.mmap(-1, size)
    except OSError:
        pytest.skip(f"Windows promises no {size >> 30} GiB, having too small a page file")


def press_ctrl_c():
    """On Windows `os.kill` would end the process, and the console runs a thread like this one."""
    if WINDOWS:
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def open_descriptors():
    """How many files and pipes the C library has open."""

    def is_open(descriptor):
        try:
            return bool(os.fstat(descriptor))
        except OSError:
            return False

    return sum(map(is_open, range(1024)))
