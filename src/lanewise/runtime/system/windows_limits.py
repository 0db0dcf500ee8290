"""The processors and the memory that Windows gives this process.

Windows deals processors out in groups of up to 64. Here a processor's number is 64 times its
group's, plus its place in the group.
"""

from __future__ import annotations

import ctypes
import math
import struct
import sys

from lanewise.runtime.system import win32

assert sys.platform == "win32"

_GROUP = 64
_ALL_GROUPS = 0xFFFF
_GROUP_AFFINITY = struct.Struct("<QH6x")  # a mask and its group
_JOB_LIMITS, _JOB_GROUPS, _JOB_CPU_RATE = 9, 14, 15  # classes of information about a job
_RATE_IS_ON, _RATE_IS_CAP, _RATE_IS_RANGE = 0x1, 0x4, 0x10
_WHOLE_RATE = 10_000
_LIMITS_PROCESS_MEMORY, _LIMITS_JOB_MEMORY = 0x100, 0x200
_RELATION_CACHE, _INSTRUCTION_CACHE = 2, 1


def allowed_cpus() -> set[int]:
    own, whole = ctypes.c_uint64(), ctypes.c_uint64()
    win32.attempt(
        "GetProcessAffinityMask", win32.THIS_PROCESS, ctypes.byref(own), ctypes.byref(whole)
    )
    if own.value != whole.value:  # `start /affinity` or a job has confined it to part of a group
        return _cpus(own.value, _own_group())
    groups = range(win32.attempt("GetActiveProcessorGroupCount"))
    counts = [win32.attempt("GetActiveProcessorCount", group) for group in groups]
    cpus = {group * _GROUP + place for group in groups for place in range(counts[group])}
    if len(groups) > 1:
        of_job = _GROUP_AFFINITY.iter_unpack(_job(_JOB_GROUPS, len(groups) * _GROUP_AFFINITY.size))
        cpus = cpus & {cpu for affinity in of_job for cpu in _cpus(*affinity)} or cpus
    return cpus or {0}


def place_thread(handle: int, index: int) -> None:
    """Fills the caller's group with the pool's first threads, and then the other groups.

    Before Windows 11, a thread never leaves the group that it starts in.
    """
    if win32.attempt("GetActiveProcessorGroupCount") < 2:
        return
    cpus, first = allowed_cpus(), _own_group()
    groups = sorted((cpu // _GROUP for cpu in cpus), key=lambda group: (group != first, group))
    if groups[0] != groups[-1]:
        group = groups[index % len(groups)]
        mask = sum(1 << cpu % _GROUP for cpu in cpus if cpu // _GROUP == group)
        win32.attempt("SetThreadGroupAffinity", handle, _GROUP_AFFINITY.pack(mask, group), None)


def cpu_quota() -> int | None:
    """A job's rate is a share of all the machine's processors."""
    flags, rate = struct.unpack("<II", _job(_JOB_CPU_RATE, 8))
    if not flags & _RATE_IS_ON or not flags & (_RATE_IS_CAP | _RATE_IS_RANGE):
        return None
    most = rate >> 16 if flags & _RATE_IS_RANGE else rate
    processors = win32.attempt("GetActiveProcessorCount", _ALL_GROUPS)
    return math.ceil(most * processors / _WHOLE_RATE) or None


def available_memory() -> int:
    status = win32.buffer(64)
    struct.pack_into("<I", status, 0, len(status))
    win32.call("GlobalMemoryStatusEx", status)
    physical, committable = struct.unpack_from("<16xQ8xQ", status)
    flags, of_process, of_job = struct.unpack("<16xI92xQQ16x", _job(_JOB_LIMITS, 144))
    counters = win32.buffer(72)
    win32.call("K32GetProcessMemoryInfo", win32.THIS_PROCESS, counters, len(counters))
    (committed,) = struct.unpack_from("<56xQ", counters)
    limits = {_LIMITS_PROCESS_MEMORY: of_process, _LIMITS_JOB_MEMORY: of_job}
    left = [max(limit - committed, 0) for flag, limit in limits.items() if flags & flag]
    return int(min(physical, committable, *left))


def cache_sizes() -> list[int]:
    size = ctypes.c_uint32()
    win32.attempt("GetLogicalProcessorInformationEx", _RELATION_CACHE, None, ctypes.byref(size))
    records = win32.buffer(size.value)
    sizes = [0, 0, 0]
    if win32.attempt(
        "GetLogicalProcessorInformationEx", _RELATION_CACHE, records, ctypes.byref(size)
    ):
        start = 0
        while start < size.value:
            fields = struct.unpack_from("<4xIB3xII20xQH", records, start)
            length, level, capacity, kind, mask, group = fields
            if 0 in _cpus(mask, group) and kind != _INSTRUCTION_CACHE and 1 <= level <= 3:
                sizes[level - 1] = capacity
            start += length
    return sizes


def _cpus(mask: int, group: int) -> set[int]:
    return {group * _GROUP + place for place in range(_GROUP) if mask >> place & 1}


def _own_group() -> int:
    affinity = win32.buffer(_GROUP_AFFINITY.size)
    win32.attempt("GetThreadGroupAffinity", win32.THIS_THREAD, affinity)
    return int(_GROUP_AFFINITY.unpack(affinity)[1])


def _job(kind: int, size: int) -> bytes:
    """Information about the innermost job of this process. It is all zeros if there is no job."""
    information = win32.buffer(size)
    found = win32.attempt("QueryInformationJobObject", None, kind, information, size, None)
    return information.raw if found else bytes(size)
