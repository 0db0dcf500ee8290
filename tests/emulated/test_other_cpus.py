"""The tests marked `core`, run by a real Python for other CPUs under qemu-user."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lanewise.runtime.cache import machine_code
from lanewise.targets.table import target_named
from lanewise.targets.target import host_arch
from support.far_branch import FarBranch
from support.systems import linux_only
from support.tools import missing, program

PROJECT = Path(__file__).resolve().parents[2]
ARM_ROOT = PROJECT / ".tools" / "arm"
SVE = "max,pauth=off,sve-default-vector-length="
EXTRAS = "+dotprod+i8mm+bf16"

pytestmark = [linux_only, pytest.mark.timeout(3000)]


def arm_python(cpu):
    if not (ARM_ROOT / ".complete").exists():
        missing("an arm64 Python")
    settings = {"PYTHONHOME": ARM_ROOT / "usr", "PYTHONPATH": f"{ARM_ROOT}/site:src:tests"}
    variables = [word for name, value in settings.items() for word in ("-E", f"{name}={value}")]
    python = ARM_ROOT / "usr/bin/python3.11"
    return [program("qemu-aarch64"), "-L", ARM_ROOT, "-cpu", cpu, *variables, python]


def x86_python(cpu):
    if host_arch() != "x86_64":
        pytest.skip("this runs the host's own Python as an older x86 CPU")
    return [program("qemu-x86_64"), "-cpu", cpu, sys.executable]


def run(command, **variables):
    environment = {k: v for k, v in os.environ.items() if not re.match("OPENBLAS|PYTEST", k)}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
    environment.pop("LANEWISE_TARGET", None)
    done = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize(
    "python, cpu, target",
    [
        (arm_python, "neoverse-n1", "neon+dotprod+fp16"),
        (arm_python, f"{SVE}16", f"sve_128{EXTRAS}"),
        (arm_python, f"{SVE}32", f"sve_256{EXTRAS}"),
        (arm_python, f"{SVE}64", f"sve_512{EXTRAS}"),
        (x86_python, "Nehalem", "sse41"),
        (x86_python, "Haswell", "avx2"),
    ],
    ids=lambda value: value.partition("+")[0] if isinstance(value, str) else "",
)
def test_the_core_passes(python, cpu, target):
    files = [
        str(path.relative_to(PROJECT))
        for path in sorted((PROJECT / "tests").rglob("test_*.py"))
        if re.search(r"mark\.core\b", path.read_text(encoding="utf-8"))
    ]
    options = ["-q", "-m", "core", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
    output = run(
        [*python(cpu), "-m", "pytest", *options, "--assert=plain", *files],
        LANEWISE_TEST_EMULATES=target,
    )
    assert int(re.search(r"(\d+) passed", output)[1]) >= 50


def test_a_branch_across_more_than_a_megabyte(tmp_path):
    """Compiled here, which takes minutes under emulation, and loaded and run there."""
    command = arm_python("neoverse-n1")
    code = machine_code.generate(FarBranch(), target_named("neon"))
    assert code.size > 1 << 20
    (tmp_path / "code").write_bytes(pickle.dumps(code))
    assert run([*command, "-m", "support.far_branch", tmp_path / "code"]) == "right both ways\n"


ATOMICS = r"""
import re
import numpy as np
import lanewise as lw
from lanewise.codegen import machine

texts, compile = [], machine.object_code
machine.object_code = lambda *a, **k: texts.append(machine.assembly(*a)) or compile(*a, **k)
x = np.arange(-500_000, 500_000, dtype=np.float32)
with lw.options(threads=2):
    assert np.array_equal(lw.relu(x), np.maximum(x, 0))
(runtime,) = (text for text in texts if "lanewise_worker" in text)
print(*sorted(set(re.findall(r"\t(cas|ldadd|swp|ldaxr)", runtime))))
"""


@pytest.mark.parametrize("cpu, used", [("cortex-a72", "ldaxr"), ("neoverse-n1", "cas ldadd swp")])
def test_the_runtime_uses_lse_atomics_where_the_cpu_has_them(cpu, used):
    assert run([*arm_python(cpu), "-c", ATOMICS], LANEWISE_CACHE_DIR="off").strip() == used
