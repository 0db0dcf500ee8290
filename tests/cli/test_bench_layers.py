"""The drivers of norms, resampling, products, attention and recurrent cells, beyond smoke files."""

import numpy as np
import pytest

from lanewise.cli.bench.reference import recurrent
from support.command import bench, command


@pytest.mark.parametrize(
    "line",
    [
        "--bnorm --dir=FWD_D,BWD_DW --flags=CA --tag=aBx8b --inplace=true mb3ic19iw5eps0.001",
        "--bnorm --dir=FWD_D,BWD_DW --flags=CH mb0ic3",
        "--gnorm --dt=s8:u8 --flags=GH --attr-scales=src:common:64+dst:common:0.5 g2mb3ic6iw5",
        "--lrn --dir=FWD_I,BWD_D --alg=ACROSS,WITHIN ic3ih5iw2ls8alpha0.01beta0.3k2",
        "--resampling --dir=FWD_D,BWD_D --alg=nearest,linear --sdt=u8 ic3ih6oh4iw2ow7",
        "--resampling --alg=linear --sdt=f64 --ddt=f64 ic3iw1400ow2100",
        "--ip --dir=FWD_B,BWD_WB --stag=aBx8b --wtag=xba mb3ic5ih2oc7",
        "--deconv --dir=FWD_B,BWD_W --wtag=any,abx g2ic4oc6iw5ow12kw3sw2dw1",
        "--deconv --dt=u8:s8:f32 --attr-scales=wei:3 --attr-zero-points=src:common:3 "
        "g3ic3oc3iw5kw3sw2 g2ic4oc6iw5kw3sw2",
        "--brgemm --dt=u8:s8:s8 --alpha=0.3 --beta=2 --bs=3 --ld=40::96 --bia_dt=f32 5x7:7x9",
        "--sdpa --dir=FWD_I,BWD_D --mask=causal_bottom_right,buffer_1d 2x4x9x8:2x2x8x7:2x2x7x3",
        "--rnn --alg=VANILLA_GRU,LBR_AUGRU --cfg=f32u8f32u8 --scaling=per_oc t3sic8",
        "--rnn --alg=VANILLA_LSTM --with-peephole=true --with-projection=true --cfg=bf16 "
        "--direction=right2left --tag=ntc:ldgoi:tnc --trivial-strides=false t3sic8dhc12dic8",
        "--rnn --direction=sum --l=2 sic5slc9dhc9",
    ],
)
def test_lines_that_pass(line):
    run = bench(line)
    assert (run.code, set(run.statuses)) == (0, {"PASSED"}), run.out


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("--bnorm --mb=3 ic4_id5_eps1e-05_nfirst", "mb3ic4id5ih5iw5eps1e-05nfirst"),
        ("--lrn ic4ih2k14.2ls5", "ic4ih2iw2k14.2"),
        ("--resampling ic4ih2oh3", "ic4ih2oh3iw2ow3"),
        ("--rnn --canonical=true sic4dhc6", "l1t1mb2sic4slc4dhc6dic6"),
        ("--deconv ic2oc3iw5kw3sw2pw1dw1", "ic2iw5oc3ow11kw3sw2pw1dw1"),
        ("--deconv ic2oc3iw5ow6kw3sw2", "ic2iw5oc3ow6kw3sw2pw2"),
    ],
)
def test_a_problem_is_completed_and_can_be_pasted_back(line, shown):
    (reproducer,) = bench(f"--mode=L {line}").reproducers
    assert reproducer.endswith(f" {shown}")
    assert command("bench", *reproducer.split()).reproducers == [reproducer]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--gnorm ic4", "g is missing"),
        ("--gnorm g3ic4", "a multiple of g"),
        ("--bnorm ic4id2iw3", "the spatial axes are d and w"),
        ("--bnorm ic4.5", "expected an integer"),
        ("--resampling ic4ih2", "oh is missing"),
        ("--resampling ic4", "no spatial axis"),
        ("--lrn ic4ls0", "ls is 0"),
        ("--rnn sic4ih3", "is no key"),
        ("--rnn t2sic4dhc5", "Invalid case: with several steps"),
        ("--rnn --prop=BWD_DW sic4", "not supported: the backward pass"),
        ("--rnn l100000sic1", "the limit is 128"),
        ("--sdpa 1x3x4x8:1x2x8x4:1x2x4x8", "divides that of Q"),
        ("--brgemm 2x3:4x5", "expected MxK:KxN"),
    ],
)
def test_lines_that_are_refused(line, cause):
    run = bench(line)
    assert cause in run.out + run.err and "PASSED" not in run.statuses


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_the_recurrent_reference_agrees_with_pytorch(name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = getattr(torch.nn, name)(3, 5, bidirectional=True, dtype=torch.float64)
    x, h = torch.randn(4, 2, 3, dtype=torch.float64), np.zeros((2, 2, 5))
    gates = [0, 1, 2, 3] if name == "LSTM" else [1, 0, 2]  # PyTorch's GRU has the reset gate first
    w, u, b, d = (
        np.stack([p.detach().numpy().reshape(len(gates), 5, -1)[gates] for p in pair])[None]
        for pair in zip(*layer.all_weights, strict=True)
    )
    bias = (
        b + d
        if name == "LSTM"
        else np.concatenate([(b + d)[:, :, :2], b[:, :, 2:], d[:, :, 2:]], 2)
    )
    weights = recurrent.Weights(
        np.moveaxis(w, 4, 2), np.moveaxis(u, 4, 2), bias[..., 0], None, None
    )
    cell, c = (recurrent.lstm_cell, h) if name == "LSTM" else (recurrent.gru_cell, None)
    y, *_ = recurrent.stack(cell, "concat", weights, x.numpy(), h, c, None)
    np.testing.assert_allclose(y, layer(x)[0].detach().numpy(), atol=1e-14)
