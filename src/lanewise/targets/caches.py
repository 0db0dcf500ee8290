"""The sizes of the host's data caches."""

from __future__ import annotations

import sys
from functools import cache

_LINUX_CACHES = "/sys/devices/system/cpu/cpu0/cache"
_UNITS = {"K": 1 << 10, "M": 1 << 20}
# Virtual machines report nonsense at times, and block sizes follow from these.
_PLAUSIBLE = ((16 << 10, 256 << 10), (128 << 10, 64 << 20), (1 << 20, 2 << 30))


@cache
def host_cache_sizes() -> tuple[int, ...]:
    """The bytes in one instance of L1, L2 and L3, with 0 for what is not known."""
    sizes = _from_sysctl() if sys.platform == "darwin" else sizes_under(_LINUX_CACHES)
    return tuple(
        size if low <= size <= high else 0
        for size, (low, high) in zip(sizes, _PLAUSIBLE, strict=True)
    )


def sizes_under(folder: str) -> list[int]:
    def read(entry: int, name: str) -> str:
        with open(f"{folder}/index{entry}/{name}", "rb", buffering=0) as file:
            return file.read().decode().strip()

    sizes = [0, 0, 0]
    for entry in range(5):
        try:
            if read(entry, "type") != "Instruction":
                size = read(entry, "size")
                sizes[int(read(entry, "level")) - 1] = int(size[:-1]) * _UNITS[size[-1]]
        except (OSError, ValueError, LookupError):
            continue
    return sizes


def sysctl(name: str) -> int:
    """One of macOS's integer settings, or 0 if it has none of that name."""
    import ctypes

    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    function = ctypes.CDLL(None).sysctlbyname
    function(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def _from_sysctl() -> list[int]:
    return [
        sysctl(f"hw.perflevel0.{level}cachesize") or sysctl(f"hw.{level}cachesize")
        for level in ("l1d", "l2", "l3")
    ]
