"""The benchmark runner: it finds wrong results, refuses a busy machine, and writes the page."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.runner import agreement, chart, figures, page, racing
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
    yield race("broken peer", np.square, lambda x: x.no_such_method())
    yield race("all NaN", lambda x: x * np.nan, lambda x: x * np.nan)
    yield race("no result", lambda x: None, lambda x: None)
"""


def test_each_contender_s_fault_is_told_apart(tmp_path):
    (tmp_path / "made_up.py").write_text(SUITE)
    hook = f"import benchmarks.suites as s; s.__path__.append({str(tmp_path)!r})"
    (tmp_path / "sitecustomize.py").write_text(hook)
    paths = os.pathsep.join([str(tmp_path), str(page.ROOT), *sys.path])
    suite = Suite("made-up", "made_up.races", "", environment={"PYTHONPATH": paths})
    rows = {row.name: row for row in racing.Meet(suite, racing.Settings(is_timed=False)).rows()}
    faulty = [name for name, row in rows.items() if row.fault]
    assert faulty == ["wrong", "dead", "broken peer", "all NaN", "no result"]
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
    saved = figures.load()
    usual = {name for name, suite in SUITES.items() if suite.is_usual}
    assert all("bf16" in name for name in usual - saved.keys())  # which few CPUs can race
    assert page.PAGE.read_text("utf-8") == page.page(saved), "run python -m benchmarks --save"
    assert page.CHART.read_text("utf-8") == chart.chart(saved)


def test_one_target_s_figures_leave_those_of_another(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FILE", tmp_path / "figures.jsonl")
    figures.FILE.touch()
    for target, ratio in ("avx2", 7.0), ("neon+dotprod", 3.0), ("avx2", 2.0):
        meet = SimpleNamespace(target=target, hardware=f"a CPU with {target}", versions={})
        figures.save(SUITES["jobs"], meet, [racing.Row("blur", 1e-3, {"numpy": ratio})])
    alone = [racing.Row("blur", 1e-3, {"earlier": 7.0})]
    assert "numpy, which did not run" in figures.save(SUITES["jobs"], meet, alone)
    text = page.page(figures.load())
    assert "| blur | 1.00 ms | 2.00 |" in text and "7.00" not in text
    assert "| **Mean** with `neon` |  | **3.00** |" in text


def test_each_onnx_operator_has_a_case():
    assert OPERATORS.keys() - {name for name, *_ in onnx_operators.CASES.values()} == set()
