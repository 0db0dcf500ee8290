"""The benchmark runner: it finds wrong results, refuses a busy machine, and writes the page."""

import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.runner import agreement, chart, page, racing
from benchmarks.runner.cases import Suite, Tolerance
from benchmarks.suites.catalogue import SUITES
from benchmarks.workloads import onnx_contrib, onnx_operators  # noqa: F401
from lanewise.onnx.operators import OPERATORS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

SUITE = """
import os
import numpy as np
from benchmarks.runner.cases import Race, calling

X = np.arange(5.0)

def missing(x):
    import no_such_peer

def races():
    def race(name, ours, theirs, **options):
        return Race(name, lambda: calling({"lanewise": ours, "peer": theirs}, X), **options)

    yield race("right", np.square, lambda x: x * x)
    yield race("wrong", np.sqrt, np.square, reference=lambda: X * X)
    yield race("theirs is wrong", np.square, np.sqrt, reference=lambda: X * X)
    yield race("dead", lambda x: os._exit(9), np.square)
    yield race("alone", np.square, missing)
    yield race("no result", lambda x: None, lambda x: None)
"""


def test_each_contender_s_fault_is_told_apart(tmp_path):
    (tmp_path / "made_up.py").write_text(SUITE)
    hook = f"import benchmarks.suites as s; s.__path__.append({str(tmp_path)!r})"
    (tmp_path / "sitecustomize.py").write_text(hook)
    paths = os.pathsep.join([str(tmp_path), str(page.ROOT), *sys.path])
    suite = Suite("made-up", "made_up.races", "", environment={"PYTHONPATH": paths})
    rows = {row.name: row for row in racing.Meet(suite, racing.Settings(is_timed=False)).rows()}
    assert [name for name, row in rows.items() if row.fault] == ["wrong", "dead", "no result"]
    assert "died with 9" in rows["dead"].fault and not rows["right"].notes
    assert "peer is wrong" in rows["theirs is wrong"].notes[0]
    assert "no_such_peer" in rows["alone"].notes[0]


@pytest.mark.parametrize(
    ("ours", "tolerance", "agrees"),
    [
        ([np.nan, np.inf, 100, 1.001], Tolerance(1e-4), True),
        ([np.nan, np.inf, 100, 1.1], Tolerance(1e-4), False),
        ([np.nan, np.inf, 100, np.nan], Tolerance(1), False),
        ([np.nan, -np.inf, 100, 1], Tolerance(1), False),
        ([np.nan, np.inf, 100, 2], Tolerance(0, step=1), True),
        ([np.nan, np.inf, 100, 9], Tolerance(0, outliers=0.25), True),
        ([[np.nan, np.inf, 100, 1]], Tolerance(), False),
        (np.float32([np.nan, np.inf, 100, 1]), Tolerance(same_types=True), False),
    ],
)
def test_results_are_compared(ours, tolerance, agrees):
    sides = map(agreement.sampled, (np.array(ours), np.array([np.nan, np.inf, 100, 1])))
    assert (not agreement.disagreement(*sides, tolerance)) == agrees


def test_a_busy_machine_is_refused(capsys):
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    count = len(os.sched_getaffinity(0)) // 4 + 1
    others = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for other in others:
            other.stdout.readline()
        assert main(["calls"]) == 3
    finally:
        for other in others:
            other.kill()
            other.communicate()
    assert "the machine is busy" in capsys.readouterr().err


def test_a_real_suite_is_checked_without_timing(capsys):
    assert main(["calls", "--check", "--match", "constant"]) == 0
    assert "With a constant" in capsys.readouterr().out


def test_the_page_and_the_chart_are_those_of_the_saved_figures():
    figures = page.load()
    assert figures.keys() >= {name for name, suite in SUITES.items() if suite.headline}
    assert page.PAGE.read_text("utf-8") == page.page(figures), "run python -m benchmarks --save"
    assert page.CHART.read_text("utf-8") == chart.chart(figures)


def test_each_onnx_operator_has_a_case():
    assert OPERATORS.keys() - {name for name, *_ in onnx_operators.CASES.values()} == set()
