"""Windows."""

from __future__ import annotations

import ctypes
import errno
import msvcrt
import os
import stat
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

from lanewise.base.errors import UnsupportedError
from lanewise.runtime.system import win32, windows_limits, windows_security
from lanewise.runtime.system.interface import CODE_REFUSED, THREAD_STACK_BYTES, System

assert sys.platform == "win32"

_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_READ_WRITE, _EXECUTE_READ = 0x04, 0x20
_STACK_IS_RESERVED = 0x10000  # and not committed at once
_PIPE_NEVER_WAITS = 1
_GENERIC_READ, _GENERIC_WRITE = 1 << 31, 1 << 30
_SHARE_ALL = 0x7  # others may read, write, and rename or delete the file meanwhile
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_OPEN_LINK_ITSELF = 0x200000
_ARM_FEATURES = {34: "lse", 43: "dotprod"}  # by the numbers of IsProcessorFeaturePresent


class Windows(System):
    loads_elf, has_jit_link, has_offset_table = True, False, False
    threads_file = "windows"
    binary_flag = os.O_BINARY

    def machine(self) -> str:
        """A Python for x86-64 may run on an Arm CPU, and must get x86 code there."""
        return "amd64" if "(AMD64)" in sys.version else "arm64"

    def arm_features(self) -> frozenset[str]:
        names = _ARM_FEATURES.items()
        found = (
            name for number, name in names if win32.attempt("IsProcessorFeaturePresent", number)
        )
        return super().arm_features().union(found)

    def cache_sizes(self) -> list[int]:
        return windows_limits.cache_sizes()

    def allowed_cpus(self) -> set[int]:
        return windows_limits.allowed_cpus()

    def cpu_quota(self) -> int | None:
        return windows_limits.cpu_quota()

    def available_memory(self) -> int:
        return windows_limits.available_memory()

    def triple(self, arch: str) -> str:
        return f"{arch}-pc-windows-elf"

    def allocate_pages(self, size: int) -> ctypes.Array[ctypes.c_char]:
        """The pages of `mmap` could never become executable."""
        address = win32.call("VirtualAlloc", None, size, _COMMIT_AND_RESERVE, _READ_WRITE)
        pages = (ctypes.c_char * size).from_address(address)
        release = weakref.finalize(pages, win32.attempt, "VirtualFree", address, 0, _RELEASE)
        release.atexit = False  # threads may use them until the process ends
        return pages

    def make_executable(self, address: int, size: int) -> None:
        before = ctypes.byref(ctypes.c_uint32())
        if not win32.attempt("VirtualProtect", address, size, _EXECUTE_READ, before):
            raise UnsupportedError(CODE_REFUSED)
        win32.attempt("FlushInstructionCache", win32.THIS_PROCESS, address, size)

    def symbol_address(self, name: str) -> int | None:
        # ntdll has the stack probe. It is last, since it also has lesser copies of C's functions.
        for library in (ctypes.pythonapi, *map(win32.library, ("ucrtbase", "kernel32", "ntdll"))):
            with suppress(AttributeError):
                return ctypes.cast(library[name], ctypes.c_void_p).value
        return None

    def prepare_waiting(self, lock: int, condition: int) -> None:
        for address in (lock, condition):
            ctypes.c_void_p.from_address(address).value = None

    def start_thread(self, function: int, argument: int, index: int) -> str | None:
        thread = win32.attempt(
            "CreateThread", None, THREAD_STACK_BYTES, function, argument, _STACK_IS_RESERVED, None
        )
        if not thread:
            return ctypes.FormatError(ctypes.get_last_error())
        windows_limits.place_thread(thread, index)
        win32.attempt("CloseHandle", thread)
        return None

    def filled_pipe(self, data: bytes) -> int:
        ends = ctypes.c_void_p(), ctypes.c_void_p()
        win32.call("CreatePipe", *map(ctypes.byref, ends), None, len(data))
        reading, writing = (msvcrt.open_osfhandle(end.value or 0, os.O_NOINHERIT) for end in ends)
        try:
            mode = ctypes.byref(ctypes.c_uint32(_PIPE_NEVER_WAITS))
            win32.call("SetNamedPipeHandleState", ends[1], mode, None, None)
            os.write(writing, data)
        except BaseException:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        return reading

    def passing(self, descriptor: int) -> tuple[int, dict[str, Any]]:
        import subprocess

        handle = msvcrt.get_osfhandle(descriptor)
        os.set_handle_inheritable(handle, True)
        start = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        # The child gets no console. It would be a window, or if hidden might outlive a killed
        # child and keep its pipes open. A venv's python.exe is a launcher, which would make one.
        is_venv = sys.prefix != sys.base_prefix
        return handle, {
            "startupinfo": start,
            "creationflags": subprocess.DETACHED_PROCESS,
            "executable": sys._base_executable if is_venv else None,  # type: ignore[attr-defined]
        }

    def received(self, number: int) -> int:
        return msvcrt.open_osfhandle(number, os.O_RDONLY)

    def survive_closed_pipes(self) -> None:
        """Windows has no signal for them."""

    def is_closed_pipe(self, error: BaseException) -> bool:
        """The C library reports a write to one as an invalid argument.

        So does Python most errors of the Windows API, but those also have a `winerror`.
        """
        if isinstance(error, OSError) and error.errno == errno.EINVAL:
            return not error.filename and not error.winerror
        return super().is_closed_pipe(error)

    def cache_home(self) -> str:
        base = os.environ.get("LOCALAPPDATA", "")
        return base if os.path.isabs(base) else os.path.expanduser(r"~\AppData\Local")

    def make_private_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileExistsError):
                win32.call("CreateDirectoryW", path, windows_security.private_attributes())

    def create_private(self, path: str, flags: int) -> int:
        private = windows_security.private_attributes()
        handle = win32.call(
            "CreateFileW", path, _GENERIC_WRITE, _SHARE_ALL, private, _CREATE_NEW, 0, None
        )
        return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_NOINHERIT)

    def open_entry(self, path: str, flags: int) -> int:
        handle = win32.call(
            "CreateFileW", path, _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING,
            _OPEN_LINK_ITSELF, None,
        )  # fmt: skip
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def is_ours_alone(self, descriptor: int, status: os.stat_result) -> bool:
        security = windows_security.descriptor_of(msvcrt.get_osfhandle(descriptor))
        return stat.S_ISREG(status.st_mode) and windows_security.only_we_may_write(security)

    def replace(self, source: str, destination: str, patience: float) -> None:
        """Windows refuses while either file is open, as a virus scanner has a new one briefly."""
        deadline, pause = time.perf_counter() + patience, 0.001
        while True:
            try:
                return os.replace(source, destination)
            except PermissionError:
                if time.perf_counter() > deadline:
                    reason = "It is open in another program, or access is denied"
                    raise PermissionError(errno.EACCES, reason, destination) from None
            time.sleep(pause)
            pause = min(2 * pause, 0.05)
