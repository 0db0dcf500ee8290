"""Linux."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from lanewise.runtime.system import cgroups
from lanewise.runtime.system.posix import Posix

# Under these, OpenMP binds the thread that loads it to one place, and new threads inherit that.
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_UNITS = {"K": 1 << 10, "M": 1 << 20}
_MADV_HUGEPAGE = 14

_AT_HWCAP, _AT_HWCAP2, _PR_SVE_GET_VL = 16, 26, 51
_HWCAP_BITS = {1: "neon", 8: "lse", 10: "fullfp16", 20: "dotprod", 22: "sve"}
_HWCAP2_BITS = {9: "sve-i8mm", 12: "sve-bf16", 13: "i8mm", 14: "bf16"}


class Linux(Posix):
    loads_elf = True

    def __init__(self, root: str = "/") -> None:
        """`root` holds `proc` and `sys`."""
        self._root = root

    def arm_features(self) -> frozenset[str]:
        libc = ctypes.CDLL(None)
        libc.getauxval.restype, libc.getauxval.argtypes = ctypes.c_ulong, [ctypes.c_ulong]
        setting = libc.prctl(_PR_SVE_GET_VL, *[ctypes.c_ulong(0)] * 4)
        sve_bytes = max(setting, 0) & 0xFFFF
        return hwcap_features(libc.getauxval(_AT_HWCAP), libc.getauxval(_AT_HWCAP2), sve_bytes)

    def prefer_huge_pages(self, start: int, stop: int) -> None:
        start -= start % mmap.PAGESIZE
        _madvise()(start, stop - start, _MADV_HUGEPAGE)

    def cache_sizes(self) -> list[int]:
        folder = os.path.join(self._root, "sys/devices/system/cpu/cpu0/cache")

        def read(entry: int, name: str) -> str:
            with open(f"{folder}/index{entry}/{name}", "rb", buffering=0) as file:
                return file.read().decode().strip()

        sizes = [0, 0, 0]
        for entry in range(5):
            with suppress(OSError, ValueError, LookupError):
                if read(entry, "type") != "Instruction":
                    size = read(entry, "size")
                    sizes[int(read(entry, "level")) - 1] = int(size[:-1]) * _UNITS[size[-1]]
        return sizes

    def allowed_cpus(self) -> set[int]:
        """OpenMP's places lie inside what `taskset` or a cpuset allows, so those limits hold."""
        masks = [os.sched_getaffinity(0), os.sched_getaffinity(os.getpid())]
        cpus = masks[0] | masks[1]
        if len(cpus) != os.cpu_count() and any(map(os.environ.get, _BINDING_VARIABLES)):
            from lanewise.runtime.system.openmp import places_of

            for places in map(places_of, self.loaded_libraries()):
                if places and places[0] in masks:  # any other mask is the program's own choice
                    cpus = cpus.union(*places)
        return cpus

    def cpu_quota(self) -> int | None:
        return cgroups.cpu_quota(self._root)

    def available_memory(self) -> int:
        kibibytes = cgroups.read_field(os.path.join(self._root, "proc/meminfo"), "MemAvailable:")
        free = super().available_memory() if kibibytes is None else kibibytes * 1024
        return min([free, *cgroups.free_memory(self._root)])

    def triple(self, arch: str) -> str:
        return f"{arch}-unknown-linux-gnu"

    def loaded_libraries(self) -> set[str]:
        try:
            with open("/proc/self/maps", "rb") as maps:
                return {os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1]) for line in maps}
        except OSError:
            return set()

    @contextmanager
    def unbound(self) -> Iterator[None]:
        cpus, own = self.allowed_cpus(), os.sched_getaffinity(0)
        if own == cpus:
            yield
            return
        try:
            _bind(cpus)
            yield
        finally:
            _bind(own)


def _bind(cpus: set[int]) -> None:
    with suppress(OSError):  # a sandbox may forbid it, which costs only speed
        os.sched_setaffinity(0, cpus)


def hwcap_features(hwcap: int, hwcap2: int, sve_bytes: int) -> frozenset[str]:
    found = {name for bit, name in _HWCAP_BITS.items() if hwcap >> bit & 1}
    found.update(name for bit, name in _HWCAP2_BITS.items() if hwcap2 >> bit & 1)
    if "sve" in found:
        found.add(f"vl={8 * sve_bytes}")
    return frozenset(found)


@cache
def _madvise() -> Callable[[int, int, int], int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))
