import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

from lanewise.kernels.gemm.precision import rounding_gemms
from lanewise.runtime.system import files
from lanewise.targets.host import host_target
from support.command import command
from support.onnx_models import assert_close, build, floats, reference
from support.systems import WINDOWS, needs_links, posix_only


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


def refusal(*words):
    run = command("run", *map(str, words))
    assert run.code == 1 and run.err.count("\n") == 1, run.err
    return run.err


@pytest.fixture
def folder(path):
    """Holds the model, its external data, and inputs."""
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    np.savez_compressed(path.parent / "in.npz", x=floats(5, 64))
    return path.parent


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("flag", ["-o", "--trace"])
@pytest.mark.parametrize("link", [None, pytest.param(os.symlink, marks=needs_links), os.link])
@pytest.mark.parametrize(
    ("name", "role"),
    [("model.onnx", "the model,"), ("weights.bin", "external data"), ("in.npz", "of inputs")],
)
def test_what_is_read_is_not_overwritten(folder, name, role, link, flag):
    if link:
        link(folder / name, folder / "out.npz")
    before, output = contents(folder), folder / ("out.npz" if link else name)
    message = refusal(folder / "model.onnx", folder / "in.npz", flag, output)
    assert f"{flag} is " in message and role in message
    assert contents(folder) == before


def test_the_trace_has_an_event_for_each_step(path):
    trace, written = path.parent / "trace.json", path.parent / "out.npz"
    assert "the file of outputs" in refusal(path, "-o", written, "--trace", written)
    assert "folder does not exist" in refusal(path, "--trace", path.parent / "absent" / "t.json")
    assert not written.exists()
    run = command("run", str(path), "--size", "n=48", "-o", str(written), "--trace", str(trace))
    events = json.loads(trace.read_text(encoding="utf-8"))["traceEvents"]
    assert run.code == 0 and zipfile.is_zipfile(written)
    assert [event["name"] for event in events] == [
        "matmul float32[48, 32] + relu",
        "softmax float32[48, 32]",
    ]


def test_a_failed_write_leaves_the_earlier_file(folder, monkeypatch):
    def disk_full(*arguments, **keywords):
        raise OSError(28, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    assert "No space left" in refusal(folder / "model.onnx", "-o", folder / "in.npz")
    assert contents(folder) == before


def test_damage_anywhere_in_the_inputs_is_one_line(folder):
    whole = (folder / "in.npz").read_bytes()
    index = whole.rindex(b"PK\1\2")
    damaged = [
        whole[:at] + bytes([whole[at] ^ 0x47]) + whole[at + 1 :]
        for at in (55, 200, index, index + 6, index + 8, index + 10)
    ]
    np.savez(folder / "bad.npz", x=floats(900, 64))
    shortened = (folder / "bad.npz").read_bytes().replace(b"(900,", b"(100,")
    for content in (*damaged, shortened, whole[:-30]):
        (folder / "bad.npz").write_bytes(content)
        assert "bad.npz cannot be read" in refusal(folder / "model.onnx", folder / "bad.npz")
    with zipfile.ZipFile(folder / "bad.npz", "w") as archive:
        archive.writestr("x", "1,2")
    assert "'x', which is no array" in refusal(folder / "model.onnx", folder / "bad.npz")


@pytest.mark.parametrize("size", [99999999999, 10**30])
def test_a_size_that_cannot_fit_is_one_line(path, size):
    assert f"'x' of shape ({size}, 64)" in refusal(path, "--size", f"n={size}")


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "in.npz"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("\n\n<!DOCTYPE html>\n" + "<p>Sign in</p>" * 1000, "HTML page"),
    ],
    ids=["lfs", "html"],
)
def test_a_failed_download_is_named(folder, name, text, cause):
    (folder / name).write_text(text)
    line = refusal(folder / "model.onnx", folder / "in.npz")
    assert cause in line and name in line


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_does_not_lose_the_outputs(path, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "lanewise", "run", path, "-o", path.parent / "out.npz"]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
    with np.load(path.parent / "out.npz") as outputs:
        assert outputs["file"].shape == (1, 32)


def test_names_that_the_console_cannot_show(tmp_path):
    model = build("g (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "résumé 模型"
    (home := tmp_path / "Zoë's 模型").mkdir()
    (home / "a model.onnx").write_bytes(model.SerializeToString())
    np.savez(home / "in.npz", x=floats(2, 3))

    def run(*words):
        words = [sys.executable, "-m", "lanewise", "run", *words]
        environment = os.environ | {"PYTHONIOENCODING": "cp437", "LANEWISE_VERBOSE": "all"}
        return subprocess.run(words, capture_output=True, encoding="cp437", env=environment)

    done = run(home / "a model.onnx", home / "in.npz", "-o", home / "sortie é.npz", "--profile")
    assert done.returncode == 0 and r"output résumé \u6a21\u578b: float32" in done.stdout
    with np.load(home / "sortie é.npz") as outputs:
        np.testing.assert_array_equal(outputs["résumé 模型"], np.maximum(floats(2, 3), 0))
    done = run(home / "absent.onnx")
    assert done.returncode == 1 and "Zoë" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.skipif(not WINDOWS, reason="only Windows keeps an open file from being replaced")
def test_an_output_that_is_open_elsewhere_stays_whole(folder, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0)
    before = contents(folder)
    with np.load(folder / "in.npz"):
        assert "open in another program" in refusal(folder / "model.onnx", "-o", folder / "in.npz")
    assert contents(folder) == before


@posix_only
def test_files_may_be_pipes_and_devices(folder):
    reading, writing = os.pipe()
    os.write(writing, (folder / "in.npz").read_bytes())
    os.close(writing)
    run = command("run", str(folder / "model.onnx"), f"/dev/fd/{reading}", "-o", os.devnull)
    os.close(reading)
    assert (run.code, run.out) == (0, "input x: float32[5, 64]\noutput file: float32[5, 32]\n")


def test_compare_shows_each_precisions_speed_and_error(tmp_path):
    weights, x = floats(256, 256), floats(8, 256, seed=1)
    model = build("g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=weights)
    files = [str(tmp_path / name) for name in ("model.onnx", "in.npz", "out.npz")]
    onnx.save(model, files[0])
    np.savez(files[1], x=x)
    run = command("run", *files[:2], "-o", files[2], "--precision", "low", "--compare")
    ((precision, shown),) = re.findall(r"^(\w+) +[\d.]+ +[\d.]+x  y: (.*)$", run.out, re.M)
    with np.load(files[2]) as outputs:
        exact = x.astype(np.float64) @ weights
        error = np.abs(outputs["y"] - exact).max() / np.abs(exact).max()
    assert precision == "low" and (error > 1e-5) == bool(rounding_gemms("low", host_target()))
    assert float(shown.split()[2] if shown != "none" else 0) == pytest.approx(error, 0.06, 1e-5)
    every = command("run", *files[:2], "--compare").out
    assert re.findall(r"^(\w+) +[\d.]+ +[\d.]+x", every, re.M) == ["high", "medium", "low"]
