"""Processor groups and job limits, on a pretended machine, since Wine has neither."""

import ctypes
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64

import pytest

from lanewise.runtime.system.cpu_count import default_threads
from support.systems import WINDOWS

pytestmark = pytest.mark.skipif(not WINDOWS, reason="is about Windows")
if WINDOWS:
    from lanewise.runtime.system import win32, windows_limits


def record(**fields):
    """A structure of the API, laid out by ctypes."""
    return type("Record", (ctypes.Structure,), {"_fields_": list(fields.items())})


Affinity = record(mask=c_uint64, group=c_uint16, reserved=c_uint16 * 3)
BasicLimits = record(
    times=c_uint64 * 2, flags=c_uint32, working_set=c_uint64 * 2, processes=c_uint32,
    affinity=c_uint64, classes=c_uint32 * 2,
)  # fmt: skip
Limits = record(
    basic=BasicLimits, io=c_uint64 * 6, process=c_uint64, job=c_uint64, peaks=c_uint64 * 2
)
Cache = record(
    relation=c_uint32, length=c_uint32, level=c_uint8, ways=c_uint8, line=c_uint16, size=c_uint32,
    type=c_uint32, reserved=c_uint8 * 18, groups=c_uint16, affinity=Affinity,
)  # fmt: skip
Rate = c_uint32 * 2


def full(count):
    return (1 << count) - 1


class Machine:
    """Its methods stand in for the API's functions of the same names."""

    def __init__(self):
        self.groups, self.group, self.mask, self.job, self.caches = [64, 64, 32], 1, None, {}, b""
        self.placed = {}

    def GetActiveProcessorGroupCount(self):
        return len(self.groups)

    def GetActiveProcessorCount(self, group):
        return sum(self.groups) if group == 0xFFFF else self.groups[group]

    def GetProcessAffinityMask(self, process, own, whole):
        whole._obj.value = full(self.groups[self.group])
        own._obj.value = self.mask or whole._obj.value
        return 1

    def GetThreadGroupAffinity(self, thread, answer):
        answer.raw = bytes(Affinity(full(self.groups[self.group]), self.group))
        return 1

    def SetThreadGroupAffinity(self, thread, affinity, before):
        given = Affinity.from_buffer_copy(affinity)
        self.placed[thread] = given.group, given.mask
        return 1

    def QueryInformationJobObject(self, job, kind, answer, size, written):
        if kind in self.job:
            assert size == len(bytes(self.job[kind])) or kind == 14
            answer.raw = bytes(self.job[kind])
        return kind in self.job

    def GetLogicalProcessorInformationEx(self, relation, answer, size):
        size._obj.value = len(self.caches)
        if answer is not None:
            answer.raw = self.caches
        return answer is not None


@pytest.fixture
def machine(monkeypatch):
    pretended, real = Machine(), win32.attempt

    def attempt(name, *arguments):
        function = getattr(pretended, name, None)
        return function(*arguments) if function else real(name, *arguments)

    monkeypatch.setattr(win32, "attempt", attempt)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("LANEWISE_NUM_THREADS", raising=False)
    return pretended


def placed(machine, threads):
    for index in range(1, threads):
        windows_limits.place_thread(index, index)
    return list(machine.placed.values())


def test_threads_fill_the_caller_s_group_and_then_the_others(machine):
    assert default_threads() == 160
    groups = [(1, full(64))] * 63 + [(0, full(64))] * 64 + [(2, full(32))] * 32
    assert placed(machine, 162) == groups + [(1, full(64))] * 2


def test_an_affinity_confines_the_threads_to_one_group(machine):
    machine.mask = 0b1011
    assert windows_limits.allowed_cpus() == {64, 65, 67} and not placed(machine, 10)


def test_a_job_s_groups_confine_the_threads(machine):
    machine.job[14] = (Affinity * 2)(Affinity(full(64), 1), Affinity(0xF0, 2))
    assert default_threads() == 68
    assert placed(machine, 68) == [(1, full(64))] * 63 + [(2, 0xF0)] * 4


def test_one_group_leaves_the_threads_to_windows(machine):
    machine.groups, machine.group = [12], 0
    assert default_threads() == 12 and not placed(machine, 12)


@pytest.mark.parametrize(
    ("flags", "rate", "threads"),
    [
        (0x5, 2500, 40),  # a hard cap of a quarter
        (0x5, 1, 1),
        (0x5, 10_000, 160),
        (0x11, 100 | 510 << 16, 9),  # from 1% to 5.1%
        (0x3, 5, 160),  # a weight
        (0x1, 2500, 160),  # a share, which an idle machine lets it pass
        (0x4, 2500, 160),  # switched off
    ],
)
def test_the_default_respects_a_job_s_rate(machine, flags, rate, threads):
    machine.job[15] = Rate(flags, rate)
    assert default_threads() == threads


@pytest.mark.parametrize(("flag", "field"), [(0x100, "process"), (0x200, "job")])
def test_available_memory_respects_a_job_s_limit(machine, flag, field):
    machine.job[9] = Limits(**{field: 4096})
    assert windows_limits.available_memory() > 4096
    machine.job[9].basic.flags = flag
    assert windows_limits.available_memory() == 0


def test_the_caches_are_those_of_the_first_processor(machine):
    def cache(level, kibibytes, type, mask=0b11, group=0):
        fields = {"level": level, "size": kibibytes << 10, "type": type}
        return bytes(Cache(2, ctypes.sizeof(Cache), affinity=Affinity(mask, group), **fields))

    own = [cache(1, 48, 2), cache(1, 32, 1), cache(2, 1280, 0), cache(3, 24576, 0, mask=full(20))]
    others = [cache(1, 32, 2, mask=0b100), cache(2, 2048, 0, group=1), cache(4, 65536, 0)]
    machine.caches = b"".join(own + others)
    assert windows_limits.cache_sizes() == [48 << 10, 1280 << 10, 24 << 20]
