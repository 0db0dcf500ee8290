"""The limits that Linux's control groups set."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from itertools import product

# For version 2 and for version 1: the file of the limit, that of the use, and the field that counts
# the cached files of the group and of those below it.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cpu_quota(root: str) -> int | None:
    """The tightest CPU quota of this process's cgroups and their parents, rounded up."""
    quotas = []
    for folder in _cgroup_folders(root, "cpu"):
        fields = _read(f"{folder}/cpu.max") or (
            f"{_read(f'{folder}/cpu.cfs_quota_us')} {_read(f'{folder}/cpu.cfs_period_us')}"
        )
        try:
            quota, period = map(int, fields.split())
        except ValueError:  # "max", or no such file
            continue
        if quota > 0 and period > 0:
            quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def free_memory(root: str) -> Iterator[int]:
    """The bytes that are left under each limit of this process's cgroups and their parents."""
    for folder, (limit, use, cached) in product(_cgroup_folders(root, "memory"), _MEMORY_FILES):
        try:
            free = int(_read(f"{folder}/{limit}")) - int(_read(f"{folder}/{use}"))
        except ValueError:  # "max", or no such file
            continue
        # The use includes cached files, which the kernel drops when it must.
        yield max(free + (read_field(f"{folder}/memory.stat", cached) or 0), 0)


def read_field(path: str, name: str) -> int | None:
    words = _read(path).split()
    try:
        return int(words[words.index(name) + 1])
    except (ValueError, IndexError):
        return None


def _cgroup_folders(root: str, controller: str) -> Iterator[str]:
    paths = {}  # by the type of file system
    for line in _read(os.path.join(root, "proc/self/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            paths["cgroup2"] = path
        elif controller in controllers.split(","):
            paths["cgroup"] = path
    for kind, mounted, mount_point in _cgroup_mounts(root, controller):
        # A container sees its own group, and not the root, at the mount point.
        below = os.path.relpath(paths.get(kind) or "/", mounted).split("/")
        if below[0] in (".", ".."):
            below = []
        for depth in range(len(below) + 1):
            yield os.path.join(root, mount_point.lstrip("/"), *below[:depth])


def _cgroup_mounts(root: str, controller: str) -> list[tuple[str, str, str]]:
    """Of each hierarchy that may have the controller: its type, the mounted group, and where."""
    mounts = []
    for line in _read(os.path.join(root, "proc/self/mountinfo")).splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(system) < 3:
            continue
        if system[0] == "cgroup2" or (system[0] == "cgroup" and controller in system[2].split(",")):
            mounts.append((system[0], mount[3], mount[4]))
    usual = "/sys/fs/cgroup"
    return mounts or [("cgroup2", "/", usual), ("cgroup", "/", f"{usual}/{controller}")]


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
