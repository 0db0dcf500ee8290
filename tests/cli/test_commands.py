"""The entry point, `info`, `demo`, and the kernel that measures the peak."""

import json

import numpy as np
import pytest

from lanewise.base.version import VERSION
from lanewise.cli import demo
from lanewise.ir.types import F32
from lanewise.kernels.gemm.multiply_adds import MultiplyAddsSpec
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Step
from lanewise.targets.host import host_target
from support.command import command, python


def test_python_dash_m_is_the_command():
    assert python("-m", "lanewise", "--version") == (0, f"lanewise {VERSION}\n", "")


def test_without_a_command_all_are_listed():
    out = command().out
    assert all(f"\n    {name} " in out for name in ("demo", "info", "bench", "run", "cache"))


def test_an_unknown_command_exits_with_2():
    with pytest.raises(SystemExit, match="2"):
        command("bunch")


def test_info_names_the_target_and_the_gpus():
    facts = json.loads(command("info", "--json").out)
    assert host_target().name.partition("+")[0] in facts["runs here"].split()
    assert int(facts["threads"]) >= 1 and facts["cuda"] and facts["opencl"]


def test_demo_checks_its_result(monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS", 0)
    monkeypatch.setattr(demo, "_ROWS", 8)
    run = command("demo")
    assert run.code == 0 and "Agrees with NumPy" in run.out and run.out.count("GFLOP/s") == 2
    monkeypatch.setattr(demo, "_TOLERANCE", 0)
    run = command("demo")
    assert run.code == 1 and "DIFFERS" in run.out


def test_the_peak_kernel_does_all_the_work_that_is_counted():
    spec, target = MultiplyAddsSpec(F32), host_target()
    start = np.arange(3 * spec.row_length(target), dtype=np.float32).reshape(3, -1)
    values = start.copy()
    view = View(Argument(0), 0, values.shape, values.strides, values.dtype)
    run_steps([Step(spec, {"values": view, "rounds": 5}, tasks=3)], target, [values])
    np.testing.assert_array_equal(values, 1 + (start - 1) / 2**5)
