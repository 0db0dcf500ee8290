"""Compiling many kernels with the help of worker processes."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.runtime.cache import batch, fingerprint, kernel_cache, machine_code, workers
from lanewise.runtime.native.library import library
from lanewise.runtime.system.current import system
from lanewise.targets.host import host_target
from support.processes import run_python
from support.steps import Scale
from support.systems import open_descriptors

COUNT = 18
ARRAYS = [np.arange(40 + i, dtype=np.int32) for i in range(COUNT)]


def many_kernels(*arrays):
    """Shifts by different counts, on arrays too unlike to be fused."""
    return [x << i for i, x in enumerate(arrays, 1)]


def check_many_kernels():
    for result, expected in zip(lw.jit(many_kernels)(*ARRAYS), many_kernels(*ARRAYS), strict=True):
        np.testing.assert_array_equal(result, expected)


def forget():
    cache.clear()
    kernel_cache.clear_memory_cache()


@pytest.fixture(scope="module")
def specs():
    stages = lw.jit(many_kernels).prepare(*ARRAYS)._variant.program.stages
    found = [step.spec for stage in stages for step in stage.choice.plan.steps]
    assert len(set(found)) == COUNT
    return found


@pytest.fixture
def started(monkeypatch, specs):
    """The processes that are started, on a machine with four CPUs and empty caches."""
    processes = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            processes.append(self)

    library()
    platform.uname()  # np.testing asks for it, and on Windows the first time starts a process
    monkeypatch.setenv("LANEWISE_CACHE_DIR", "off")
    monkeypatch.setattr(subprocess, "Popen", Recorded)
    monkeypatch.setattr(system, "allowed_cpus", lambda: set(range(4)))
    forget()
    with lw.options(threads=4):
        yield processes
    assert all(process.returncode is not None for process in processes)
    forget()


@pytest.fixture
def compiled_here(monkeypatch, started):
    """The specs that this process compiles. Its first takes until the workers have no more."""
    here, generate, threads, converse = [], machine_code.generate, [], workers._converse
    finished = workers.threading.Semaphore(0)

    def conversing(*arguments):
        converse(*arguments)
        finished.release()

    def slow_at_first(spec, target):
        for _ in started[len(threads) :]:
            threads.append(finished.acquire(timeout=120))
        here.append(spec)
        return generate(spec, target)

    monkeypatch.setattr(workers, "_converse", conversing)
    monkeypatch.setattr(machine_code, "generate", slow_at_first)
    return here


@pytest.mark.parametrize("disk", ["off", "unwritable", "on"])
def test_workers_compile_a_calls_kernels(disk, started, compiled_here, monkeypatch, tmp_path):
    (tmp_path / "unwritable").write_text("a file, where the folder should be")
    monkeypatch.setenv("LANEWISE_CACHE_DIR", disk if disk == "off" else str(tmp_path / disk))
    before = lw.stats()
    stages = lw.jit(many_kernels).prepare(*ARRAYS)._variant.program.stages
    check_many_kernels()
    assert (len(started), len(compiled_here)) == (2, 1)
    assert (lw.stats().compiled - before.compiled, lw.stats().loaded) == (COUNT, before.loaded)
    assert [stage.newly_compiled for stage in stages] == [1] * COUNT
    if disk == "on":
        forget()
        check_many_kernels()
        assert (len(started), lw.stats().loaded - before.loaded) == (2, COUNT)


def test_progress_counts_the_missing_kernels(specs, compiled_here):
    target, reports = host_target(), []
    known = kernel_cache.compiled_kernel(specs[0], target)
    results = batch.compile_all(specs * 2, target, 4, lambda *report: reports.append(report))
    assert reports == [(done, COUNT - 1) for done in range(1, COUNT)]
    assert results[0][:3] == (specs[0], known, False) and {r.spec for r in results} == set(specs)
    assert all(kernel_cache.compiled_kernel(r.spec, target) is r.kernel for r in results)
    assert len(compiled_here) == 2


@pytest.mark.parametrize(("threads", "count", "expected"), [(1, 18, 0), (2, 18, 1), (4, 11, 0)])
def test_threads_and_the_amount_of_work_bound_the_workers(threads, count, expected, specs, started):
    results = batch.compile_all(specs[:count], host_target(), threads)
    assert [each.is_new for each in results] == [True] * count
    assert len(started) == expected


_TAKES_WORK = (
    "import os, sys, time; sys.path[:] = sys.argv[2:]; "
    "from lanewise.runtime.system.current import system; "
    "os.read(system.received(int(sys.argv[1])), 20)"
)
FAULTS = {
    "dies at once": "raise SystemExit(1)",
    "dies with work": f"{_TAKES_WORK}; os.kill(os.getpid(), 9)",
    "hangs with work": f"{_TAKES_WORK}; time.sleep(600)",
    "prints": "print('a greeting')",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_worker_costs_only_time(fault, started, monkeypatch):
    monkeypatch.setattr(workers, "_PROGRAM", FAULTS[fault])
    before = lw.stats().compiled
    check_many_kernels()
    assert (len(started), lw.stats().compiled - before) == (2, COUNT)


@pytest.mark.parametrize("name", ["python-that-is-missing", "application"])
def test_without_an_interpreter_this_process_compiles_all(name, started, monkeypatch, tmp_path):
    shutil.copy(sys.executable, tmp_path / "application")
    monkeypatch.setattr(sys, "executable", str(tmp_path / name))
    monkeypatch.setattr(sys, "_base_executable", sys.executable)
    check_many_kernels()
    assert not started


def test_code_from_other_source_is_not_used(compiled_here, monkeypatch):
    monkeypatch.setattr(fingerprint, "_environment", lambda: b"as it was before an upgrade")
    check_many_kernels()
    assert len(compiled_here) == COUNT


def test_a_spec_from_outside_is_compiled_here_and_a_failure_is_handed_back(specs, compiled_here):
    broken = Scale("no number")
    results = batch.compile_all([*specs, Scale(), broken], host_target(), 4)
    assert compiled_here == [specs[0], Scale()]
    assert [each.spec for each in results if isinstance(each.kernel, Exception)] == [broken]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_interruption_leaves_nothing_behind(error, specs, started):
    def interrupt(done, total):
        raise error

    descriptors = open_descriptors()
    with pytest.raises(error):
        batch.compile_all(specs, host_target(), 4, interrupt)
    assert [process.returncode is None for process in started] == [False] * 2
    assert open_descriptors() == descriptors
    check_many_kernels()


def test_a_warm_start_imports_no_workers(tmp_path):
    code = """
        import sys
        import numpy as np
        import lanewise as lw

        lw.configure(threads=2)
        arrays = [np.arange(40 + i) for i in range(12)]
        lw.jit(lambda *xs: [x << i for i, x in enumerate(xs, 1)])(*arrays)
        print("lanewise.runtime.cache.workers" in sys.modules)
    """
    outputs = [run_python(code, LANEWISE_CACHE_DIR=tmp_path) for _ in range(2)]
    assert outputs == [str(len(system.allowed_cpus()) > 1), "False"]
