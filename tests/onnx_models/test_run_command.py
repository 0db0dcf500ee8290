import re

import numpy as np
import onnx
import pytest

from support.command import command
from support.onnx_models import assert_close, build, floats, reference


@pytest.fixture
def path(tmp_path):
    text = """g (float[n, 64] x) => (float[n, 32] file) {
        p = MatMul(x, w)  r = Relu(p)  file = Softmax(r) }"""
    onnx.save(build(text, w=floats(64, 32)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_from_file_to_file(path):
    inputs, given, written = {"x": floats(5, 64)}, path.parent / "in.npz", path.parent / "out.npz"
    np.savez(given, **inputs)
    run = command("run", str(path), str(given), "-o", str(written))
    assert (run.code, run.out) == (0, "input x: float32[5, 64]\noutput file: float32[5, 32]\n")
    with np.load(written) as outputs:
        assert_close(dict(outputs), reference(path, inputs))


def test_the_profile_has_a_row_for_each_step(path):
    run = command("run", str(path), "--size", "n=48", "--profile", "--threads", "1")
    rows = re.findall(r"^ +\d+ +[\d.]+ +([\d.]+)% +[\d.]+ (\S+) +\d+% +\S+ +(.*)$", run.out, re.M)
    assert [row[1:] for row in rows] == [
        ("GOP/s", "matmul float32[48, 32] + relu"),
        ("GB/s", "softmax float32[48, 32]"),
    ]
    assert sum(float(row[0]) for row in rows) == pytest.approx(100, abs=0.2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["{path}.absent"], "No such file"),
        (["{path}", "{path}"], "expected a file that np.savez wrote"),
        (["{path}", "--size", "m=2"], "expected one of the model's sizes, ['n']"),
    ],
)
def test_errors_are_one_line(path, words, message):
    run = command("run", *(word.format(path=path) for word in words))
    assert run.code == 1 and message in run.err and run.err.count("\n") == 1
