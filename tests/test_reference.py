"""The docstrings' examples run, and what is written from the docstrings is current and checks."""

import doctest
import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.onnx.operators import OPERATORS
from scripts import reference
from support.language_models import smollm2

# They have ONNX Runtime's meaning, and take no data.
SETTINGS = {"get_available_providers", "get_device", "set_default_logger_severity"}
DOCUMENTED = {
    name: value
    for name, value in reference.public().items()
    if value is lw.Primitive or (inspect.isfunction(value) and value.__name__ not in SETTINGS)
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_function_has_an_example_that_runs(name):
    if name == "lw.llm.load":
        smollm2()
    text, operators = inspect.getdoc(DOCUMENTED[name]), dict(OPERATORS)
    examples = doctest.DocTestParser().get_doctest(text, {"np": np, "lw": lw}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)[:2]
    for added in OPERATORS.keys() - operators.keys():
        del OPERATORS[added]
    assert attempted and not failed


@pytest.mark.parametrize("path", reference.FILES, ids=lambda path: path.name)
def test_what_is_written_from_the_docstrings_is_current(path):
    assert path.read_text("utf-8") == reference.FILES[path](), "run scripts/reference.py"


def test_the_reference_has_an_entry_for_each_function():
    page = reference.page()
    assert [name for name in DOCUMENTED if f"### {name}\n" not in page] == []


PROGRAM = """\
import numpy as np
import lanewise as lw

x = np.ones((4, 4), np.float32)
lw.matmul(x, lw.constant(x), bias=x[0], post=lw.gelu, out=x, dtype="f4")
lw.conv.prepare(x, x, stride=(1, 2), padding=((0, 1), 2)).profile().save_trace("trace.json")
values, indices = lw.top_k(lw.sum(x, (0, 1), keepdims=True), 1)
lw.softmax(x, np.int64(0))
lw.onnx.load("model.onnx").run({"x": x})
lw.matmul(x, x, bais=x)  # wrong
lw.matmul.prepare(x)  # wrong
lw.softmax(x, axis="last")  # wrong
lw.quantize(x, 1.0, dtype=None)  # wrong
lw.matmull(x, x)  # wrong
lw.relu.explain(x).rows  # wrong
"""


def test_a_type_checker_finds_the_wrong_calls_alone(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    report = subprocess.run(command, cwd=reference.ROOT, capture_output=True, text=True).stdout
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", report))) == wrong, report
