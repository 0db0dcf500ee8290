"""The thread pool, and the workspace that a call's steps share."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise

import numpy as np
import pytest

from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import View
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.native.workspace import Workspace
from lanewise.runtime.steps import Step
from lanewise.targets.host import host_target
from support.steps import Scale, argument, scale_executable, tally, tally_executable

F32 = np.dtype(np.float32)


@pytest.mark.core
@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_each_task_runs_once_in_aligned_scratch_of_its_own(threads):
    for tasks in (0, 1, 2, 5, 64, 301):
        executable = tally_executable(tasks, threads, rounds=300, steps=3)
        for _ in range(5):
            addresses, counts = tally(executable, tasks)
            assert (counts == 3).all()
            assert not (addresses % 64).any()
            assert len(set(addresses)) <= threads


def test_jobs_of_changing_width_follow_each_other_closely():
    rng = np.random.default_rng(0)
    shapes = [(int(rng.integers(1, 200)), threads) for threads in (2, 2, 3, 5, 17, 64)]
    executables = [tally_executable(*shape, rounds=20, steps=50) for shape in shapes]
    for choice in rng.integers(len(shapes), size=600):
        assert (tally(executables[choice], shapes[choice][0])[1] == 50).all()


@pytest.mark.parametrize("threads", [2, 7])
def test_every_thread_takes_part_even_beyond_the_cores(threads):
    executable = tally_executable(200, threads, rounds=400_000)
    assert any(len(set(tally(executable, 200)[0])) == threads for _ in range(100))


def chain(x, length, threads):
    """Doubles `x` again and again, through temporaries."""
    views = [argument(0, x), *(View.temporary(x.shape, F32) for _ in range(length - 1))]
    pairs = pairwise([*views, argument(1, x)])
    steps = [Step(Scale(), {"x": a, "y": b}, x.size, threads) for a, b in pairs]
    return Executable(steps, host_target(), [Layout.of(x)], [Layout.of(x)])


@pytest.mark.core
def test_a_chain_needs_two_temporaries():
    x = np.arange(2000, dtype=F32)
    executable = chain(x, 10, threads=2)
    np.testing.assert_array_equal(executable.call(x), x * 1024)
    assert 2 * x.nbytes <= executable.workspace_bytes < 3 * x.nbytes


def test_temporaries_that_are_alive_together_never_share_memory():
    rng = np.random.default_rng(1)
    for _ in range(50):
        views = [View.temporary((int(rng.integers(3000)),), F32) for _ in range(12)]
        uses = rng.integers(12, size=(15, 2))
        steps = [Step(Scale(), {"x": views[x], "y": views[y]}, 1, 1, 100) for x, y in uses]
        workspace = Workspace(steps, [step.arguments.values() for step in steps])
        spans = []
        for number in np.unique(uses):
            used_in, buffer = np.flatnonzero((uses == number).any(axis=1)), views[number].buffer
            start = workspace.offsets[buffer]
            assert start % 64 == 0 and start + buffer.size <= workspace.scratch_offset
            spans.append((set(range(used_in[0], used_in[-1] + 1)), start, start + buffer.size))
        for (life, start, stop), (other_life, other_start, other_stop) in combinations(spans, 2):
            assert not life & other_life or stop <= other_start or other_stop <= start
        assert workspace.size >= workspace.scratch_offset + 100


def test_repeated_calls_fault_no_pages_in():
    resource = pytest.importorskip("resource")
    x, out = np.ones((2, 10_000), F32)
    temporary = View.temporary((64 << 20,), F32)  # larger than any block that malloc keeps
    pieces = [temporary.sliced(0, start, x.size) for start in range(0, temporary.size, 1 << 20)]
    steps = [Step(Scale(), {"x": argument(0, x), "y": piece}, x.size) for piece in pieces]
    executable = Executable(steps, host_target(), [Layout.of(x)], [Layout.of(out)])
    executable.call(x, out)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(3):
        executable.call(x, out)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 30


def test_concurrent_calls_of_one_executable_share_nothing():
    executable = chain(np.empty(5000, F32), 4, threads=3)

    def call_repeatedly(number):
        x = np.full(5000, number, F32)
        return all((executable.call(x) == 16 * number).all() for _ in range(100))

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call_repeatedly, range(1, 9)))


@pytest.mark.core
@pytest.mark.parametrize("threads", [1, 3])
def test_flushing_denormals_reaches_every_thread_and_ends_with_the_call(threads):
    x = np.full(20_000, 3, np.uint32).view(F32)
    flushing = scale_executable(x, threads, flush_denormals=True)
    exact = scale_executable(x, threads)
    for _ in range(3):
        assert not flushing.call(x).view(np.uint32).any()
        assert (x[:1] * 2).view(np.uint32) == 6
        assert (exact.call(x).view(np.uint32) == 6).all()
