"""The entry point, `info` and `demo`."""

import json

import pytest

from lanewise.base.version import VERSION
from lanewise.cli import demo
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
