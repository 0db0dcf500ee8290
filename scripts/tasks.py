"""`make run` and `make test` for a system without make. Both set up .venv-tasks first.

python scripts/tasks.py run
python scripts/tasks.py test [pytest's arguments]
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
VENV = PROJECT / ".venv-tasks"
PYTHON = Path(sysconfig.get_path("scripts", "venv", {"base": str(VENV)})) / "python"
# Of each task: the file that marks its installation, what pip installs, and the module to run.
TASKS = {
    "run": (".installed", ".", ["lanewise", "demo"]),
    "test": (
        ".installed-test",
        ".[dev]",
        ["pytest", "-q", "-n", "auto", "--maxschedchunk", "1", "-m", "not slow"],
    ),
}


def run_module(*words: str) -> None:
    # Not an editable install: on Windows, Python 3.11 misreads its path if that has accents.
    environment = os.environ | {"PYTHONPATH": str(PROJECT / "src")}
    if status := subprocess.call([PYTHON, "-m", *words], cwd=PROJECT, env=environment):
        sys.exit(status)


def install(stamp: Path, requirement: str) -> None:
    if stamp.exists() and stamp.stat().st_mtime >= (PROJECT / "pyproject.toml").stat().st_mtime:
        return
    if not any(PYTHON.parent.glob("pip*")):
        venv.main([str(VENV)])
    run_module("pip", "install", "-q", requirement)
    stamp.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the demo, or for pytest")
    given = parser.parse_args()
    stamp, requirement, command = TASKS[given.task]
    install(VENV / stamp, requirement)
    run_module(*command, *given.arguments)


if __name__ == "__main__":
    main()
