"""How many threads this process should use by default."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator

from lanewise.base.affinity import allowed_cpus

MOST_THREADS = 1024


def default_threads(root: str = "/") -> int:
    """LANEWISE_NUM_THREADS, or else the least of OMP_NUM_THREADS, the affinity and the quota."""
    chosen = _variable("LANEWISE_NUM_THREADS")
    if chosen is None:
        limits = [len(allowed_cpus()), cgroup_quota(root), _variable("OMP_NUM_THREADS")]
        chosen = min(limit for limit in limits if limit is not None)
    return min(chosen, MOST_THREADS)


def cgroup_quota(root: str = "/") -> int | None:
    """The tightest CPU quota of this process's cgroups and their parents, rounded up."""
    quotas = []
    for folder in _cgroup_folders(root):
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


def _cgroup_folders(root: str) -> Iterator[str]:
    paths = {}  # by the type of file system
    for line in _read(os.path.join(root, "proc/self/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            paths["cgroup2"] = path
        elif "cpu" in controllers.split(","):
            paths["cgroup"] = path
    for kind, mounted, mount_point in _cgroup_mounts(root):
        # A container sees its own group, and not the root, at the mount point.
        below = os.path.relpath(paths.get(kind) or "/", mounted).split("/")
        if below[0] in (".", ".."):
            below = []
        for depth in range(len(below) + 1):
            yield os.path.join(root, mount_point.lstrip("/"), *below[:depth])


def _cgroup_mounts(root: str) -> list[tuple[str, str, str]]:
    """Of each hierarchy that can limit CPU time: its type, the group that is mounted, and where."""
    mounts = []
    for line in _read(os.path.join(root, "proc/self/mountinfo")).splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(system) < 3:
            continue
        if system[0] == "cgroup2" or (system[0] == "cgroup" and "cpu" in system[2].split(",")):
            mounts.append((system[0], mount[3], mount[4]))
    return mounts or [("cgroup2", "/", "/sys/fs/cgroup"), ("cgroup", "/", "/sys/fs/cgroup/cpu")]


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    first = text.partition(",")[0].strip()  # OpenMP takes a count for each level of nesting
    if first.isdecimal() and int(first) > 0:
        return int(first)
    if text:
        message = f"{name} is {text!r} and is ignored; expected a positive integer"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return None
