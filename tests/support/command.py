"""Runs the `lanewise` command in this process, or in another."""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from lanewise.cli.main import main

_BENCHDNN = Path(__file__).resolve().parents[3] / "shared" / "benchdnn"
_STATUS_LINE = re.compile(r"^\d+:([A-Z_]+)(.*) \(\d+ ms\) __REPRO: (.*)$", re.MULTILINE)


class Line(NamedTuple):
    status: str
    notes: str
    reproducer: str


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [Line(*fields) for fields in _STATUS_LINE.findall(self.out)]

    @property
    def statuses(self):
        return [line.status for line in self.lines]

    @property
    def reproducers(self):
        return [line.reproducer for line in self.lines]


def command(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(words)
    return Run(code, out.getvalue(), err.getvalue())


def bench(line):
    """`lanewise bench` with a line as it would be typed into a shell."""
    return command("bench", *shlex.split(line))


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    return Run(done.returncode, done.stdout, done.stderr)


def benchdnn_file(name):
    if not (_BENCHDNN / name).exists():
        pytest.skip("oneDNN's batch files and expected results are not in ../shared/benchdnn")
    return _BENCHDNN / name
