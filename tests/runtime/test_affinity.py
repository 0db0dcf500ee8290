"""Where workers may run when another library, or the user, has bound a thread."""

import importlib.util
import os

import pytest

from support.processes import run_python

CPUS = sorted(os.sched_getaffinity(0))[:2] if hasattr(os, "sched_getaffinity") else []
pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs CPU affinity and two CPUs")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

_PROGRAM = """
import os, threading
os.sched_setaffinity(0, {allowed})
{before}
import numpy as np, lanewise as lw
from lanewise.runtime.system.current import system
from lanewise.runtime.native.library import library
from lanewise.targets.options import current_options
{after}
def start():
    {in_thread}
    own, tasks = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
    library().pool.start_threads(2)
    (worker,) = set(os.listdir("/proc/self/task")) - tasks
    assert os.sched_getaffinity(0) == own
    cpus = os.sched_getaffinity(int(worker))
    assert current_options().threads == min(len(cpus), system.cpu_quota() or 2)
    print(sorted(cpus))
threading.Thread(target=start).start()
"""


def workers_cpus(allowed=CPUS, before="", after="", in_thread="", **variables):
    code = _PROGRAM.format(allowed=allowed, before=before, after=after, in_thread=in_thread)
    return run_python(code, LANEWISE_NUM_THREADS=None, OMP_NUM_THREADS=None, **variables)


@needs_torch
@pytest.mark.parametrize("when", ["before", "after"])
def test_workers_do_not_inherit_the_binding_of_openmp(when):
    assert workers_cpus(**{when: "import torch"}, OMP_PROC_BIND="true") == str(CPUS)


@needs_torch
def test_a_limit_from_the_start_holds_under_openmp():
    assert workers_cpus(CPUS[:1], "import torch", OMP_PROC_BIND="true") == str(CPUS[:1])


@needs_torch
def test_a_later_limit_holds_under_openmp():
    before = f"import torch; os.sched_setaffinity(0, {CPUS[1:]})"
    assert workers_cpus(before=before, OMP_PROC_BIND="true") == str(CPUS[1:])


def test_workers_do_not_inherit_the_binding_of_their_first_caller():
    assert workers_cpus(in_thread=f"os.sched_setaffinity(0, {CPUS[:1]})") == str(CPUS)
