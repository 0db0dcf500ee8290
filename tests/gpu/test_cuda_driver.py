"""Our use of cuda-bindings and DLPack, on a stand-in for NVIDIA's library."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from support import tools
from support.systems import linux_only


@linux_only
def test_the_driver_is_called_as_its_interface_says(tmp_path):
    """A process has one libcuda, so these cases get a process of their own."""
    if importlib.util.find_spec("cuda") is None:
        tools.missing("cuda-bindings")
    tools.program("cc")
    cases = Path(__file__).with_name("stand_in_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)]
    command.append(f"--basetemp={tmp_path}")
    environment = os.environ | {"LANEWISE_STAND_IN": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
