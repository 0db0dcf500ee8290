"""How `explain` and `profile` display, and the trace that a profile saves."""

import json
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import lanewise as lw

X = np.ones((64, 64), np.float32)
LAYER = lw.jit(lambda x: lw.softmax(np.where(x @ x < 1, 0, x)))


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_an_echoed_explanation_reads_as_it_prints():
    in_pieces = lw.jit(lambda x: np.linalg.qr(x + 1)[0] * 2, fallback=True)
    labelled = lw.jit(lambda x: x * 2).explain(pd.Series([1.0, 2.0]))
    for text in LAYER.explain(X), lw.relu.explain(X), in_pieces.prepare(X).explain(), labelled:
        assert isinstance(text, str) and "\n" in text and repr(text) == text


def test_a_notebook_gets_each_step_with_its_details():
    html = LAYER.explain(X)._repr_html_().replace("<br>", "<br/>").replace(" open>", ">")
    steps = ElementTree.fromstring(html).findall("details")
    assert [step[0].text.split()[:2] for step in steps] == [["1.", "matmul"], ["2.", "softmax"]]
    assert "x @ x < 1" in "".join(steps[0].itertext())


def test_a_profile_is_a_list_that_displays_as_a_table():
    profile = LAYER.prepare(X).profile()
    head, *lines, total = repr(profile).splitlines()
    assert isinstance(profile, list) and head.split()[:2] == ["step", "ms"]
    assert [line[head.index("operation") :] for line in lines] == [row.title for row in profile]
    assert total.split() == ["all", f"{sum(row.seconds for row in profile) * 1e3:.3f}"]
    rows = ElementTree.fromstring(profile._repr_html_())
    assert [row[-1].text for row in rows[1:-1]] == [row.title for row in profile]
    assert len(repr(lw.relu.prepare(X[:0]).profile()).splitlines()) == 2


def test_a_trace_has_the_steps_end_to_end(tmp_path):
    profile = LAYER.prepare(X).profile()
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(each["name"], each["ph"]) for each in events] == [(row.title, "X") for row in profile]
    assert [each["dur"] for each in events] == pytest.approx(
        [1e6 * r.seconds for r in profile], abs=1e-3
    )
    assert all(b["ts"] == pytest.approx(a["ts"] + a["dur"]) for a, b in pairwise(events))


def test_a_trace_that_cannot_be_written_leaves_the_earlier_one(tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "trace.json").write_text("earlier")
    profile = LAYER.prepare(X).profile()
    monkeypatch.setattr(json, "dumps", fail)
    with pytest.raises(OSError, match=r"No space.*trace\.json"):
        profile.save_trace(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_one_task_is_not_plural():
    assert "1 task on 1 thread\n" in lw.jit(np.sort).explain(X[0]) + "\n"
