"""Lanewise in a real Python for Windows, under Wine."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from lanewise.targets.host import host_target
from lanewise.targets.target import host_arch
from support.processes import run_python
from support.systems import linux_only
from support.tools import missing

PROJECT = Path(__file__).resolve().parents[2]

pytestmark = [
    linux_only,
    pytest.mark.skipif(host_arch() != "x86_64", reason="Wine needs an x86-64 host"),
    pytest.mark.timeout(3000),
]


def windows_python(*arguments):
    if not (PROJECT / ".tools/windows/.complete").exists() or not Path("/usr/lib/wine").exists():
        missing("Wine with a Python for Windows")
    environment = {k: v for k, v in os.environ.items() if not re.match("LANEWISE|PYTEST", k)}
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [PROJECT / "scripts/wine_python.sh", *arguments],
            cwd=PROJECT,
            env=environment | {"LANEWISE_CACHE_DIR": f"Z:{cache}", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def passed(*arguments):
    output = windows_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments)
    return int(re.search(r"(\d+) passed", output)[1])


def test_the_core_passes():
    files = [
        str(path.relative_to(PROJECT))
        for path in sorted((PROJECT / "tests").rglob("test_*.py"))
        if re.search(r"mark\.core\b", path.read_text(encoding="utf-8"))
    ]
    assert passed("-m", "core", *files) >= 50


def test_the_runtime_s_tests_pass():
    assert passed("-m", "not core", "tests/runtime") >= 180


def test_an_onnx_model_runs_from_the_command():
    assert passed("tests/onnx_models/test_run_command.py") >= 20


def test_the_demo_agrees_with_numpy():
    assert "Agrees with NumPy" in windows_python("-m", "lanewise", "demo")


def test_the_target_is_linux_s_but_for_the_triple():
    names = ("name", "features", "tune", "l1_bytes", "l2_bytes", "l3_bytes")
    code = (
        "from lanewise.targets.host import host_target; "
        f"print([getattr(host_target(), name) for name in {names}])"
    )
    assert eval(windows_python("-c", code)) == [getattr(host_target(), name) for name in names]


def test_code_for_gpus_is_the_same_as_on_linux():
    code = """if True:
        import numpy as np, lanewise as lw
        for name in ("cuda", "opencl"):
            with lw.options(target=name):
                print(lw.relu.prepare(np.ones(64, np.float32)).asm())
    """
    assert windows_python("-c", code).split() == run_python(code).split()
