"""Runs code in a process of its own, where it may hang or crash."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_TESTS = str(Path(__file__).resolve().parents[1])
TIMEOUT = 300


def start_python(code, **variables):
    """The child can import `support`. A variable that is None is unset."""
    path = os.pathsep.join(filter(None, [_TESTS, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **variables}
    return subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, returncode=0):
    """What the process printed. It must end with `returncode`, and print no error."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    assert (process.returncode, errors) == (returncode, ""), output + errors
    return output.strip()


def run_python(code, **variables):
    return finish(start_python(code, **variables))
