"""How tests find their tools, and how CI comes back to those that were skipped."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import tools
from support.systems import WINDOWS

SKIP, FAIL = pytest.skip.Exception, pytest.fail.Exception


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a fake program. The PATH has only the folders `first` and `second`."""
    if WINDOWS:
        pytest.skip("the fake programs are shell scripts")
    monkeypatch.setenv("PATH", f"{tmp_path / 'first'}{os.pathsep}{tmp_path / 'second'}")
    monkeypatch.delenv("LANEWISE_REQUIRE_TOOLS", raising=False)

    def make(name, says, folder="first", status=0):
        path = tmp_path / folder / name
        path.parent.mkdir(exist_ok=True)
        where = '>"$2"' if name == "ocloc" else ""
        path.write_text(f'#!/bin/sh\necho "{says}" {where}\nexit {status}\n')
        path.chmod(0o755)
        return str(path)

    return make


def outcome(name, *arguments):
    """A skip that escaped would hide a broken search."""
    try:
        return tools.program(name, *arguments)
    except (SKIP, FAIL) as error:
        return type(error), error.msg


@pytest.mark.parametrize(
    ("name", "says", "old", "needed", "new"),
    [
        ("llvm-mca", "Debian LLVM version {}", "14.0.6", "19", "19.1.7"),
        ("qemu-x86_64", "qemu-x86_64 version {} (Debian 1:9.9)", "7.1.0", "7.2", "10.0.2"),
        ("qemu-aarch64", "qemu-aarch64 version {}", "6.2.0", "7.2", "7.2.0"),
        ("ptxas", "(c) 2005-2025\nCuda compilation tools, release {}, V0", "11.8", "12.0", "13.0"),
        ("spirv-val", "SPIRV-Tools v{} unknown hash", "2016.6", "2018.0", "2023.1"),
        ("ocloc", "{}", "22.14.22890", "22.43", "22.43.24595"),
    ],
)
def test_an_old_tool_counts_as_missing(install, monkeypatch, name, says, old, needed, new):
    path = install(name, says.format(old))
    reason = f"{name} {needed} or later is not installed ({path} is version {old})"
    assert outcome(name) == (SKIP, f"{reason}: run `make tools`")
    monkeypatch.setenv("LANEWISE_REQUIRE_TOOLS", "1")
    assert outcome(name) == (FAIL, f"{reason}: run `make tools`")
    behind_it = install(name, says.format(new), "second")
    assert outcome(name) == behind_it


def test_a_tool_without_a_minimum_need_only_be_there(install):
    assert outcome("cc") == (SKIP, "cc is not installed: run `make tools`")
    path = install("cc", "", status=1)
    assert outcome("cc") == path


@pytest.mark.parametrize(("says", "status"), [("usage", 0), ("LLVM version 19.1.7", 1)])
def test_a_tool_that_tells_no_version_counts_as_missing(install, says, status):
    path = install("llvm-mca", says, status=status)
    kind, reason = outcome("llvm-mca")
    assert kind is SKIP and f"{path} tells no version" in reason


def test_what_make_tools_installs_comes_first(install, tmp_path):
    install("llvm-mca", "LLVM version 20.1.0")
    alias = install("llvm-mca-19", "LLVM version 19.1.7", "second")
    assert outcome("llvm-mca") == alias
    own = install("llvm-mca-19", "LLVM version $NUMBER", "own")
    assert outcome("llvm-mca", [tmp_path / "own"], {"NUMBER": "19.1.7"}) == own


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n1"]], ids=["alone", "xdist"])
def test_a_second_run_takes_what_the_first_skipped(tmp_path, workers):
    (tmp_path / "pytest.ini").touch()
    header = "import pytest\ndef test_plain(): pass\n"
    (tmp_path / "test_some.py").write_text(f"{header}def test_x(): pytest.importorskip('extra')")
    (tmp_path / "test_all.py").write_text(f"{header}pytest.importorskip('extra')")
    path = os.pathsep.join([str(Path(tools.__file__).parents[1]), str(tmp_path)])

    def run(option):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "support.skipped", *workers, option]
        environment = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    assert "1 passed, 2 skipped" in run("--list-skipped=list").stdout
    assert (tmp_path / "list").read_text() == "test_all.py\ntest_some.py::test_x\n"
    (tmp_path / "extra.py").touch()
    assert "2 passed" in run("--only-listed=list").stdout
    (tmp_path / "list").write_text("test_some.py::test_x\ntest_some.py::test_renamed\n")
    assert run("--only-listed=list").returncode != 0
