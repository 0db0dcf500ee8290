"""Each contender has a process, which is frozen while another runs.

So threads that spin when idle cost the other side nothing.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.runner.cases import Suite

ROOT = Path(__file__).resolve().parents[2]


class ContenderError(Exception):
    """What a contender raised, in words."""


class MissingError(ContenderError):
    """It needs a package that is not installed, or is a peer that lacks the operation."""


class Process:
    def __init__(self, suite: Suite, environment: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        variables = {**os.environ, **environment, **suite.environment}
        for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # they slow NumPy down
            variables.pop(name, None)
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        variables.setdefault("MODELS_DIR", str(Path(tempfile.gettempdir(), "lanewise-models")))
        if suite.cold:
            caches = "LANEWISE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"
            variables |= dict.fromkeys(caches, self._folder.name)
        self._pipe, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-m", "benchmarks.runner.worker", str(theirs.fileno())]
        # In a group of its own, the kernel ends a frozen process whose runner has died.
        self._process = subprocess.Popen(
            command, cwd=ROOT, env=variables, pass_fds=[theirs.fileno()], process_group=0
        )
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the worker's `Stage`."""
        os.killpg(self._process.pid, signal.SIGCONT)
        self._pipe.send((method, arguments))
        try:
            answer, failure = self._pipe.recv()
        except EOFError:
            raise ContenderError(f"its process died with {self._process.wait()}") from None
        os.killpg(self._process.pid, signal.SIGSTOP)
        if failure:
            words, is_missing = failure
            raise (MissingError if is_missing else ContenderError)(words)
        return answer

    def close(self) -> None:
        if self.is_alive:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._folder.cleanup()
