"""The programs that scripts/install_gpu_tools.sh installs."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from support import tools

TOOLS = Path(__file__).resolve().parents[2] / ".tools" / "gpu"
POCL_VENDORS = TOOLS / "pocl/etc/OpenCL/vendors"
DEBIAN_LIBRARIES = TOOLS / "debian/usr/lib/x86_64-linux-gnu"
_PROGRAMS = [TOOLS / "debian/usr/bin", TOOLS / "nvidia/nvidia/cuda_nvcc/bin"]
_DEBIAN_VARIABLES = {"LD_LIBRARY_PATH": str(DEBIAN_LIBRARIES)}


def program(name):
    return tools.program(name, _PROGRAMS, _DEBIAN_VARIABLES if name == "ocloc" else None)


def debian_environment():
    return os.environ | _DEBIAN_VARIABLES


def _run(name, source, arguments, product=None):
    """Runs a tool on the file `input`, and gives what it printed or the file that it made."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "input").write_bytes(source)
        done = subprocess.run(
            [program(name), *arguments],
            cwd=folder,
            env=debian_environment() if name == "ocloc" else None,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr if product is None else (Path(folder) / product).read_bytes()


def validate_spirv(module):
    _run("spirv-val", module, ["--target-env", "spv1.2", "input"])


def zebin(module, device):
    arguments = ["compile", "-file", "input", "-spirv_input", "-device", device]
    arguments += ["--format", "zebin", "-output", "kernel", "-output_no_suffix"]
    return _run("ocloc", module, arguments, "kernel")


def cubin(ptx, architecture):
    return _run("ptxas", ptx, [f"-arch={architecture}", "input", "-o", "kernel"], "kernel")


def assert_assembles_without_spills(ptx, architecture):
    report = _run("ptxas", ptx, [f"-arch={architecture}", "-v", "input", "-o", "kernel"])
    assert re.search(r"\b0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads", report), (
        report
    )
    assert "Performance Loss" not in report, report
    return report


def assert_plan_assembles(primitive):
    """Each distinct kernel of a call that was prepared for `cuda+sm_80` or `cuda+sm_90`."""
    for kernel in primitive._kernels():
        assert_assembles_without_spills(kernel.code, kernel.target.tune)
