"""How much memory a command may take."""

import os
import sys
from pathlib import Path

# For cgroups of version 2 and of version 1: the file of the limit, and that of the use.
_CGROUP_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes"),
)


def available_bytes() -> int:
    """The memory that can be had without swapping or passing a container's limit."""
    return min([_free_on_host(), *(_free_in_cgroup(*files) for files in _CGROUP_FILES)])


def show_bytes(count: int) -> str:
    if count >= 1 << 70:
        return f"over 2^{count.bit_length() - 1} bytes"
    power = max(count.bit_length() - 1, 0) // 10
    return f"{count / 1024**power:.1f} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB')[power]}"


def _free_on_host() -> int:
    kibibytes = _read_field(Path("/proc/meminfo"), "MemAvailable:")
    if kibibytes is not None:
        return kibibytes * 1024
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return sys.maxsize


def _free_in_cgroup(limit_file: str, use_file: str) -> int:
    try:
        free = int(Path(limit_file).read_text()) - int(Path(use_file).read_text())
    except (OSError, ValueError):  # no such cgroup, or the limit is "max"
        return sys.maxsize
    # The use includes cached files, which the kernel drops when it must.
    cached = _read_field(Path(use_file).with_name("memory.stat"), "inactive_file")
    return max(free + (cached or 0), 0)


def _read_field(path: Path, name: str) -> int | None:
    try:
        words = path.read_text().split()
        return int(words[words.index(name) + 1])
    except (OSError, ValueError, IndexError):
        return None
