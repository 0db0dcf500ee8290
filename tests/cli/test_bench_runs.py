"""Cases through the library: that right results pass, and that wrong ones do not."""

import json
import sys

import numpy as np
import pytest

from lanewise.base.errors import DTypeError
from lanewise.cli.bench import checking
from lanewise.cli.bench import command as bench_command
from lanewise.cli.bench.reference import sampling
from lanewise.kernels.conv.winograd import choice
from support.command import bench, python

CASES = [
    "--matmul --stag=ba --wtag=ab --bia-dt=f32 --bia_mask=1 --attr-post-ops=sum:0.3+tanh 9x7:7x5",
    "--matmul --strides=40x9x1::50x11x1 --attr-scales=wei:per_oc --bia-dt=f32 2x4x6:1x6x7",
    "--matmul --dt=u8:s8:s8 --attr-scales=src:common:0.25+wei:per_oc+dst:common:2 "
    "--attr-zero-points=src:common:3+dst:common:1 --attr-post-ops=prelu:2+max:s8:1 9x33:33x20",
    "--conv --attr-post-ops=mul:s8:per_oc+gt:f32+select:f32.2 g2ic4oc6ih7kh3sh2ph1",
    "--conv --dir=BWD_D --stag=abx --wtag=abx ic3oc5iw9kw3sw2dw1",
    "--conv --dir=BWD_WB --dt=bf16 ic3oc5ih6kh2",
    "--eltwise --alg=swish --alpha=2 --inplace=true --tag=axb 3x5x7",
    "--eltwise --alg=gelu_erf 40x31",
    "--eltwise --dir=BWD_D --alg=elu_dst --alpha=2 4x31",
    "--softmax --ddt=bf16 --alg=LOGSOFTMAX 4x9x3",
    "--lnorm --flags=CH 5x37",
    "--pool --alg=avg_np --tag=axb ic5ih7kh3sh2ph1",
]
BUG_REPORTS = [
    "--threads=2 --matmul --mode=R --stag=abcd --dtag=abcd 2x1x40x20:1x1x20x40",
    "--threads=2 --matmul --stag=abcd --dtag=abcd 2x1x40x20:1x1x20x40",
    "--conv --dt=bf16 --attr-post-ops=gelu_tanh g1ic64ih1000oc64oh1000kh3ph128dh127",
    "-v5 --conv --mode=I --dt=bf16 --attr-post-ops=gelu_tanh+gelu_erf "
    "g1mb1ic1000ih1000iw1000oc1000oh1000ow1000kh2kw2sh1sw1ph0pw0dh0dw0",
]


def spoil_results(monkeypatch, spoil):
    run = checking._run

    def run_and_spoil(call, primitive):
        results = run(call, primitive)
        spoil(results[-1])
        return results

    monkeypatch.setattr(checking, "_run", run_and_spoil)


def change_last(result):
    result[(-1,) * result.ndim] += 1


@pytest.mark.parametrize("line", CASES)
def test_a_case_passes_until_one_output_is_wrong(line, monkeypatch):
    run = bench(line)
    assert (run.code, run.statuses) == (0, ["PASSED"]), run.out
    spoil_results(monkeypatch, change_last)
    run = bench(line)
    assert (run.code, run.statuses) == (1, ["FAILED"])
    assert "(errors:" in run.lines[0].notes and " got:" in run.out and " failed:1 " in run.out


def test_a_wrong_kernel_fails_with_exit_code_1():
    program = (
        "import sys\n"
        "from lanewise.kernels.elements import arithmetic\n"
        "from lanewise.kernels.functions import function\n"
        "from lanewise.cli.main import main\n"
        "function(cost=1, name='square')(lambda x, target: x * x * x)\n"
        "sys.exit(main(['bench', '--eltwise', '--alg=abs,square', '8x9']))"
    )
    run = python("-c", program, LANEWISE_CACHE_DIR="off")
    assert (run.code, run.statuses) == (1, ["PASSED", "FAILED"]), run.err


def test_a_write_between_strided_rows_fails(monkeypatch):
    def write_past_first_row(result):
        np.lib.stride_tricks.as_strided(result, (1, 6))[0, 5] = 0

    spoil_results(monkeypatch, write_past_first_row)
    (line,) = bench("--matmul --strides=::8x1 9x7:7x5").lines
    assert line.status == "FAILED" and "between the elements" in line.notes


def test_a_huge_problem_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(sampling, "BUDGET", 500)
    (line,) = bench("--matmul 90x7:7x50").lines
    assert line.status == "PASSED" and "checked a sample" in line.notes and "of 4500" in line.notes
    spoil_results(monkeypatch, change_last)
    assert bench("--matmul 90x7:7x50").statuses == ["FAILED"]


@pytest.mark.parametrize("line", BUG_REPORTS)
def test_lines_from_onednn_bug_reports(line):
    run = bench(line)
    if "Not enough RAM" in run.out:
        pytest.skip("this machine has too little memory")
    assert " passed:1 " in run.out, run.out


def test_a_type_error_of_the_library_is_a_failure(monkeypatch):
    def refuse(*arguments):
        raise DTypeError("x is float32")

    monkeypatch.setattr(checking, "_run", refuse)
    assert bench("--eltwise 8x9").statuses == ["FAILED"]


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("--matmul --dt=f8_e4m3 2x2:2x2", "SKIPPED", "Data type not supported: f8_e4m3"),
        ("--eltwise --attr-dropout=0.5:1 2x2", "SKIPPED", "dropout"),
        ("--softmax --dir=BWD_D --attr-post-ops=relu 2x2", "SKIPPED", "in a backward pass"),
        ("--eltwise --alg=clip --alpha=1 2x2", "SKIPPED", "Invalid case"),
        ("--matmul --runtime_dims_masks=1:0 2x2:2x2", "SKIPPED", "Invalid case"),
        ("--matmul --wtag=ab --runtime_dims_masks=0:1 2x2:2x2", "SKIPPED", "disagree on K"),
        ("--matmul 9999999x9999999:9999999x9999999", "SKIPPED", "Not enough RAM"),
        ("--mode=I --eltwise 999999999999x999999999999", "SKIPPED", "Not enough RAM"),
        ("--conv --alg=wino ic8oc8ih9kh2sh3", "SKIPPED", "Case not supported"),
        ("--conv --dir=BWD_W --alg=wino ic8oc8ih9kh3", "PASSED", ""),
        ("--conv --dt=u8:s8:s32 --attr-zero-points=src:2 ic8oc8iw9kw3", "PASSED", ""),
        ("--matmul --impl=no_such_kernel 2x2:2x2", "SKIPPED", "Skip-impl option hit"),
        ("--matmul 2x3:4x5", "INVALID_ARGUMENTS", "the same K"),
        ("--matmul --stag=abc 2x2:2x2", "INVALID_ARGUMENTS", "does not fit"),
        ("--matmul --strides=1x1:: 2x2:2x2", "INVALID_ARGUMENTS", "overlap"),
        ("--conv ic1oc1ih10oh5kh3", "INVALID_ARGUMENTS", "padding comes to -1"),
        ("--eltwise --alg=linear 4x4", "MISTRUSTED", "100% of the right values are 0"),
        ("--matmul 0x3:3x4", "PASSED", ""),
        ("--conv --dir=BWD_D --alg=wino ic8oc8iw9kw3", "PASSED", ""),
        ("--mode=B --matmul --attr-post-ops=sum 9x7:7x5", "PASSED", ""),
    ],
)
def test_statuses(line, status, cause):
    run = bench(line)
    assert (run.statuses, run.code) == ([status], int(status == "INVALID_ARGUMENTS")), run.out
    assert cause in run.lines[0].notes


@pytest.mark.parametrize(("name", "impl"), [("avx512_core", "avx512"), ("sve_256",) * 2])
def test_mode_i_creates_any_targets_kernel_by_onednns_name(name, impl):
    run = bench(f"-v5 --mode=I --conv --impl=brgconv:{name} ic16oc16ih8kh3")
    assert run.statuses == ["INITIALIZED"]
    assert f"implementation: direct:{impl}\n" in run.out


@pytest.mark.parametrize("layer", ["mb1ic128ih56oc128kh3sh2ph1", "mb1ic3ih64oc64kh7sh2ph3"])
def test_polyphase_is_allowed_winograds_rounding(monkeypatch, layer):
    monkeypatch.setattr(choice, "_LEAST_GAIN", 0)  # so that it gains on any CPU
    run = bench(f"-v5 --conv --alg=auto --impl=polyphase {layer}")
    assert "implementation: polyphase:" in run.out
    assert run.statuses == ["PASSED"], run.out


def test_the_gpu_engine_never_runs_on_the_cpu():
    run = bench("-v5 --engine=gpu --eltwise --alg=tanh 8x9")
    if run.code:
        assert "no usable GPU" in run.err and "cuda: " in run.err and "opencl: " in run.err
    else:
        assert run.statuses == ["PASSED"] and (":cuda" in run.out or ":opencl" in run.out)


def test_mode_p_prints_times_and_the_share_of_peak():
    line = "--mode=P --fix-times-per-prb=3 --matmul 90x7:7x50_nfc"
    out = bench(line).out
    (fields,) = [row.split(",") for row in out.splitlines() if row.startswith("perf,")]
    assert (fields[1], fields[3], fields[4]) == ("cpu", "fc", line)
    gops, _, least, gflops, mean, _ = map(float, fields[5:11])
    assert gops == 2 * 90 * 7 * 50 / 1e9 and 0 < least <= mean
    assert gflops == pytest.approx(gops / least * 1e3, rel=1e-4)
    assert fields[11].endswith("%") and "total perf: min(ms):" in out
    record = json.loads(bench(f"--json {line}").out.splitlines()[0])
    assert record["runs"] == 3 and record["share_of_peak"] > 0


def test_a_terminal_gets_a_progress_bar_that_leaves_no_trace(monkeypatch, capsys):
    words = ["--eltwise", "--dt=s4", "1", "2"]
    assert bench(" ".join(words)).err == ""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bench_command.run_bench(words)
    drawn = capsys.readouterr().err
    *_, bar, _, blank, after = drawn.split("\r")
    assert "] 1/2" in drawn and blank == " " * len(bar) and not after
    assert drawn.replace("\r", "").isprintable() and drawn.isascii()  # for any console


@pytest.mark.parametrize(("mode", "runs"), [("tf32", "high"), ("bf16", "medium"), ("strict", None)])
def test_fpmath_permits_a_precision(mode, runs):
    for problem in ("--matmul 64x256:256x256", "--conv mb1ic256oc256ih8kh1"):
        driver, sizes = problem.split()
        line = f"{driver} --attr-fpmath={mode} {sizes}"
        assert bench(line).statuses == ["PASSED"]
        plan = bench(f"--mode=I -v6 --target=neon+bf16 {line}").out
        assert ('precision "medium"' in plan) == (runs == "medium")
        plan = bench(f"--mode=I -v6 --target=avx512_vnni {line}").out
        assert ('precision "high"' in plan) == bool(runs)
