"""The random operators: their distributions, and when they repeat."""

import numpy as np
import pytest
from scipy import stats

import lanewise as lw
from support.onnx_models import build, load

X = np.zeros((200, 100), np.float32)


def drawn(body, x=X, **constants):
    return load(build(f"g (float[n, c] x) => (float[] y) {{ {body} }}", **constants)).run({"x": x})[
        "y"
    ]


@pytest.mark.parametrize("code", [1, 11])
@pytest.mark.parametrize(
    ("node", "distribution"),
    [
        ("RandomUniformLike<low = -1.0, high = 3.0, {}>(x)", stats.uniform(-1, 4)),
        ("RandomUniform<shape = [200, 100], {}>()", stats.uniform()),
        ("RandomNormalLike<mean = 2.0, scale = 0.5, {}>(x)", stats.norm(2, 0.5)),
        ("RandomNormal<shape = [200, 100], {}>()", stats.norm()),
    ],
)
def test_distributions(node, distribution, code):
    y = drawn("y = " + node.format(f"dtype = {code}, seed = 1.0"))
    assert (y.shape, y.dtype) == (X.shape, np.float32 if code == 1 else np.float64)
    assert stats.kstest(y.ravel(), distribution.cdf).pvalue > 0.001
    for a, b in ((y[1:], y[:-1]), (y[:, 1:], y[:, :-1]), (y[1:, :-1], y[:-1, 1:])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03


def test_bernoulli_multinomial_and_dropout():
    p = np.tile(np.array([0, 0.2, 0.8, 1], "f4"), (5000, 1))
    shares = drawn("y = Bernoulli<seed = 1.0>(x)", p).mean(0)
    assert shares[0] == 0 and shares[3] == 1 and np.allclose(shares, p[0], atol=0.02)
    logits = np.array([[-np.inf, 100, 100 + np.log(4), -np.inf]], "f4")
    classes = drawn("y = Multinomial<sample_size = 5000, seed = 1.0>(x)", logits)
    assert (classes.dtype, set(classes.ravel())) == (np.int32, {1, 2})
    assert (classes == 2).mean() == pytest.approx(0.8, abs=0.02)
    y = drawn("y = Dropout<seed = 1>(x, r, yes)", X + 3, r=0.25, yes=np.array(True))
    assert set(y.ravel()) == {0, 4} and (y == 0).mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("seed", ["", ", seed = 5.0"])
def test_each_run_is_fresh_and_a_seed_repeats_the_runs(seed):
    source = build(f"g () => (float[] y) {{ y = RandomNormal<shape = [4] {seed}>() }}")
    first, second = ([m.run({})["y"].tobytes() for _ in range(4)] for m in map(load, [source] * 2))
    assert len({*first}) == 4
    assert first == second if seed else not {*first} & {*second}


def test_equal_nodes_and_the_rounds_of_a_loop_draw_apart():
    body = """y = Loop(n, "") <body = b (int64 i, bool going) => (bool on, float[] row) {
        on = Identity(going)
        a = RandomNormalLike(x)  b = RandomNormalLike(x)  row = Sub(a, b) }>"""
    y = drawn(body, X[:2, :2], n=3)
    assert y.all() and len(np.unique(y)) == y.size == 12


def test_jit_cannot_freeze_the_numbers():
    model = load(build("g (float[n, c] x) => (float[] y) { y = RandomNormalLike(x) }"))
    with pytest.raises(lw.TraceError, match="draws random numbers"):
        lw.jit(lambda x: x + model.run({"x": np.zeros((1, 1), "f4")})["y"])(X)
