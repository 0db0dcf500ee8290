"""What holds for every driver of `bench`, and the options that oneDNN's smoke files leave out."""

import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli.bench import checking
from lanewise.cli.bench.form import tensor
from lanewise.cli.bench.syntax.options import DRIVER_NAMES, driver_named
from lanewise.cli.bench.syntax.tags import parse_tag
from lanewise.cli.bench.tensors import Tensors
from support.command import bench, benchdnn_file, command, python

# The cases of each smoke file. Of them `LANEWISE_TEST_ALL_SAMPLES=1` runs all.
SMOKE_COUNTS = {
    **dict(binary=250, bnorm=100, brgemm=704, concat=150, conv=252, deconv=224, eltwise=210),
    **dict(gnorm=188, ip=48, lnorm=188, lrn=144, matmul=208, pool=396, prelu=32, reduction=784),
    **dict(reorder=1152, resampling=72, sdpa=16, shuffle=20, softmax=104, sum=52),
}
SAMPLE = 12

WITH_WRONG_KERNELS = """
import sys
from lanewise.cli.bench.syntax.options import DRIVER_NAMES, driver_named
from lanewise.cli.main import main
from lanewise.ir.builder import Builder
from lanewise.ir.types import Kind

store = Builder.store

def store_wrong(self, pointer, value, *rest, **named):
    if value.type.kind is Kind.FLOAT:
        value = value + value
    elif value.type.kind in (Kind.INT, Kind.UINT) and value.type.bits <= 32:
        value = value >> 1  # an index stays in its range
    store(self, pointer, value, *rest, **named)

Builder.store = store_wrong
for name in DRIVER_NAMES:
    print(name, "exits with", main(["bench", f"--{name}", *driver_named(name).example.split()]))
"""


@pytest.fixture(scope="module")
def wrong_run():
    return python("-c", WITH_WRONG_KERNELS, LANEWISE_CACHE_DIR="off", LANEWISE_NUM_THREADS="1")


@pytest.mark.parametrize("name", DRIVER_NAMES)
def test_an_example_passes_and_fails_with_a_wrong_kernel(name, wrong_run):
    run = bench(f"--{name} {driver_named(name).example}")
    assert (run.code, set(run.statuses)) == (0, {"PASSED"}), run.out
    wrong = [line for line in wrong_run.lines if line.reproducer in run.reproducers]
    assert [line.status for line in wrong] == ["FAILED"] * len(run.lines), wrong_run.err
    assert all(line.notes.startswith(" (errors:") for line in wrong)
    assert f"\n{name} exits with 1\n" in wrong_run.out


@pytest.mark.parametrize("name", sorted(SMOKE_COUNTS.keys() & DRIVER_NAMES))
def test_smoke_files(name):
    path = benchdnn_file(f"inputs/{name}/test_{name}_smoke")
    listed = command("bench", "--mode=L", f"--{name}", f"--batch={path}").reproducers
    assert len(listed) == SMOKE_COUNTS[name]
    if os.environ.get("LANEWISE_TEST_ALL_SAMPLES") != "1":
        listed = random.Random(0).sample(listed, SAMPLE)
    run = command("bench", *(word for line in listed for word in (*line.split()[1:], "--reset")))
    others = [line for line in run.lines if line.status != "PASSED"]
    assert [line for line in others if "Invalid case" not in line.notes] == []
    assert (run.code, len(run.lines)) == (0, len(listed)) and len(others) < len(listed) / 2


def test_the_manual_lists_every_driver():
    manual = (Path(__file__).parents[2] / "docs" / "command.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `--(\w+)` \|", manual, re.MULTILINE)) >= set(DRIVER_NAMES)


@pytest.mark.parametrize(
    "line",
    [
        "--binary --alg=SELECT,DIV,GT --sdt=f32:u8 --attr-scales=src:common:0.3 3x1x5:1x19",
        "--binary --inplace=true --stag=aBx8b:abx --attr-post-ops=sum+add:f32:2:aBx8b 3x19:3x19",
        "--binary --strides=200x10x1::400x20x2 --ddt=s32 3x19x5:3",
        "--sum --sdt=f32:bf16 --stag=aBx16b:BAc4a2b --scales=0.15:2 --inplace=true 5x19x3",
        "--concat --ddt=s8 --stag=abx:axb:abx --dtag=aBx16b 3x4x5:3x0x5:3x19x5",
        "--concat --sdt=u8 --attr-scales=msrc1:common:0.3 --axis=0 3x4:5x4",
        "--reorder --ddt=bf16 --stag=hwio --dtag=OIhw4i16o4i 17x19x3x3",
        "--reorder --ddt=u8 --strides=20x2:1x9 --attr-post-ops=sum:0.5 "
        "--attr-scales=src:per_tensor+dst:common:3 --attr-zero-points=dst:per_dim_1 8x9",
        "--eltwise --dir=FWD_D,BWD_D --alg=exp --tag=ABx4a8b 3x19x5",
        "--reorder --dtag=aBx16b 3x1",
        "--binary --alg=ADD,SELECT 3x1:3x1:3x4",  # only SELECT reads the third
        "--shuffle --dir=FWD_D,BWD_D --dt=s8 --axis=2 --group=3 2x5x12",
        "--prelu --dir=BWD_DW --sdt=bf16:f32 --stag=aBx8b 3x19x5:1x19x1",
        "--reduction --alg=norm_lp_sum,mul --p=3.5 --eps=0.5 --stag=axb 3x19x5:3x1x5",
        "--softmax --dir=BWD_D --alg=SOFTMAX,LOGSOFTMAX --inplace=true 3x19x5",
        "--lnorm --dir=BWD_DW --flags=CH,GCHM,M 3x5x19",
        "--pool --dir=BWD_D --alg=max,avg_np,avg_p --tag=axb ic5ih7kh3sh2ph1",
        "--pool --dir=BWD_D --tag=abx,axb ic16ih12kh12",  # with ties for the maximum of an image
        "--conv --dir=FWD_B,BWD_W --stag=aBx16b --wtag=gOIhw4i2o --dtag=aBx8b g2ic6oc10ih7kh3",
        "--matmul --dt=f32:s8:f32 --attr-scales=wei:per_ocic:f16:4x1 5x16:16x9",
        "--matmul --dt=s8:s8:f32 --attr-zero-points=src:common:128 5x16:16x9",
    ],
)
def test_lines_that_pass(line):
    run = bench(line)
    assert (run.code, set(run.statuses)) == (0, {"PASSED"}), run.out


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("--reorder --ddt=s8 --oflag=s8s8_comp:1 4x4", "SKIPPED", "compensation"),
        ("--reorder --cross-engine=cpu2gpu 4x4", "SKIPPED", "Invalid case"),
        ("--binary --inplace=true 1x4:3x4", "SKIPPED", "Invalid case: in place"),
        ("--reduction --alg=norm_lp_max --p=0.5 4x4:1x4", "SKIPPED", "Invalid case"),
        ("--brgemm --ld=4:: 3x8:8x5", "SKIPPED", "Invalid case: src has rows of 8"),
        ("--binary 3x4:3x2", "INVALID_ARGUMENTS", "equal or 1"),
        ("--concat 3x4:2x4", "INVALID_ARGUMENTS", "another axis"),
        ("--sum --scales=1:2:3 4", "INVALID_ARGUMENTS", "--scales has 3 fields; expected 1 or 2"),
        ("--shuffle --group=5 2x12", "INVALID_ARGUMENTS", "a divisor of 12"),
        ("--reduction 3x4:3x2", "INVALID_ARGUMENTS", "the sizes of src, or 1"),
    ],
)
def test_lines_that_are_refused(line, status, cause):
    (case,) = bench(line).lines
    assert case.status == status and cause in case.notes


@pytest.mark.parametrize("options", ["", "--axis=0", "--stag=axb --sdt=bf16"])
def test_a_softmax_that_leaves_nan_in_a_masked_line_fails(options, monkeypatch):
    line = f"--softmax --alg=SOFTMAX_INF_AS_ZERO {options}"
    assert bench(f"{line} 3x8x2").statuses == ["PASSED"]
    monkeypatch.setattr(lw, "where", lambda is_nan, zero, y: y)
    assert bench(f"{line} 3x8x3").statuses == ["FAILED"]  # a new shape, and so a new trace


@pytest.mark.parametrize("problem", ["--bnorm mb3ic4", "--gnorm g1mb3ic4", "--lnorm 3x4"])
def test_a_direction_that_names_weights_checks_their_gradients(problem):
    driver, sizes = problem.split()
    run = command("bench", "--json", driver, "--flags=CH", "--dir=BWD_D,BWD_DW,BWD_WB", sizes)
    cases = list(map(json.loads, run.out.splitlines()))[:-1]
    assert (run.code, [case["checked"] for case in cases]) == (0, [12, 20, 20])


def test_layer_norm_in_training_checks_the_statistics_that_it_saves():
    run = command("bench", "--json", "--lnorm", "--dir=FWD_D,FWD_I", "--flags=C,M,G", "3x4")
    cases = list(map(json.loads, run.out.splitlines()))[:-1]
    assert (run.code, sorted(case["checked"] for case in cases)) == (0, [12] * 4 + [15, 18])


def test_the_tags_of_recurrent_tensors():
    orders = [parse_tag(text).letters for text in ("ldnc", "ldio", "ldoi", "ldgo", "ldgoi")]
    assert orders == ["abcd", "abcd", "abdc", "abcd", "abdec"]


def test_a_blocked_tensor_lies_in_memory_as_its_tag_says():
    spec = tensor("wei", (5, 7, 3), "f32", parse_tag("OIw2i4o2i"))
    spec.values = lambda random, count: np.arange(1, count + 1)
    held = Tensors(filled=True).held(spec)
    right = np.zeros((2, 2, 3, 2, 4, 2), np.float32)
    for number, (o, i, w) in enumerate(np.ndindex(5, 7, 3), start=1):
        right[o // 4, i // 4, w, i % 4 // 2, o % 4, i % 2] = number
    memory = np.lib.stride_tricks.as_strided(held.stored, (right.size,), (4,))
    assert np.array_equal(memory, right.ravel())
    assert np.array_equal(held.read().ravel(), np.arange(1, 106))


def test_padding_that_is_not_zero_fails(monkeypatch):
    run = checking._run

    def run_and_spoil(call, primitive):
        results = run(call, primitive)
        (held,) = call.outputs.values()
        held.stored[-1, -1, -1] = 1
        return results

    monkeypatch.setattr(checking, "_run", run_and_spoil)
    (line,) = bench("--reorder --dtag=aB16b 3x19").lines
    assert (line.status, line.notes) == ("FAILED", " (the padding of a blocked tensor is not zero)")
