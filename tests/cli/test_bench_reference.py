"""The reference and the comparison, checked against their definitions."""

import itertools

import numpy as np
import pytest

from lanewise.cli.bench.reference import windows
from lanewise.cli.bench.reference.compare import Expected, compare
from lanewise.cli.bench.reference.eltwise import FUNCTIONS, SLOPES
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import BUDGET, ScaledArray, choose_picks
from lanewise.cli.bench.stages import EpilogueStage, eltwise_stage
from lanewise.cli.bench.syntax.descriptors import parse_conv_problem

F32 = np.dtype(np.float32)


def whole(shape):
    return [np.arange(size) for size in shape]


@pytest.mark.parametrize("algorithm", SLOPES)
def test_slopes_are_the_derivatives(algorithm):
    kind, parameters = eltwise_stage(algorithm, 0.3, 0.7)
    x = np.linspace(0.013 if kind in ("log", "sqrt", "pow") else -3.013, 3.2, 41)
    y, above, below = (FUNCTIONS[kind](x + step, *parameters) for step in (0, 1e-7, -1e-7))
    slopes = SLOPES[algorithm](y if algorithm.endswith("_dst") else x, *parameters)
    np.testing.assert_allclose(slopes, (above - below) / 2e-7, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "text", ["ic2oc3iw9kw3sw2pw4dw1", "g2ic4oc6ih5kh2sh3ph1iw4ow5kw3pw2", "ic1oc2id3kd2pd1"]
)
def test_convolutions_are_their_defining_sums(text):
    problem = parse_conv_problem(text)
    inputs, outputs = problem.in_channels // problem.groups, problem.out_channels // problem.groups
    shapes = problem.source_shape, (problem.out_channels, inputs, *problem.kernel)
    random = np.random.default_rng(0)
    x, w, dy = (random.integers(-9, 9, shape) for shape in (*shapes, problem.result_shape))
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    terms = 0
    for (n, o, *at), (i, *tap) in itertools.product(np.ndindex(y.shape), np.ndindex(w.shape[1:])):
        places = zip(problem.axes, at, tap, strict=True)
        pixel = [p * a.stride - a.before + k * (a.gaps + 1) for a, p, k in places]
        if all(0 <= p < a.input for a, p in zip(problem.axes, pixel, strict=True)):
            source = (n, o // outputs * inputs + i, *pixel)
            y[n, o, *at] += x[source] * w[o, i, *tap]
            dx[source] += dy[n, o, *at] * w[o, i, *tap]
            dw[o, i, *tap] += dy[n, o, *at] * x[source]
            terms += 1

    for step in (1, 2):  # every output, and then a sample

        def check(reference, operands, right, whole_axis, step=step):
            picks = [np.arange(size)[::step] for size in right.shape]
            picks[whole_axis] = np.arange(right.shape[whole_axis])
            assert np.array_equal(reference(problem, *operands, picks), right[np.ix_(*picks)])

        check(windows.conv_forward, (ScaledArray(x), ScaledArray(w)), y, 1)
        check(windows.conv_data_gradient, (ScaledArray(dy), ScaledArray(w)), dx, 1)
        check(windows.conv_weights_gradient, (x, dy), dw, 0)
    pairs = np.prod([windows.count_inside(axis) for axis in problem.axes])
    assert pairs * problem.batch * problem.out_channels * inputs == terms


def test_a_sample_is_bounded_and_holds_the_edges():
    picks = choose_picks((2, 64, 1000, 1000), whole_axes=(1,))
    assert BUDGET / 4 < np.prod([len(chosen) for chosen in picks]) <= BUDGET
    assert len(picks[1]) == 64
    assert {0, 1, 998, 999} <= set(picks[3]) and np.all(np.diff(picks[3]) > 0)


@pytest.mark.parametrize(
    ("dtype", "value", "slack", "got", "right"),
    [
        (np.float32, 3.0, 0, np.nextafter(np.float32(3), 4), False),
        (np.float32, 3.0, 1e-6, np.nextafter(np.float32(3), 4), True),
        (np.float32, 3.0, 1e9, np.nan, False),
        (np.float32, np.nan, 1e9, 0, False),
        (np.float32, np.nan, 0, np.nan, True),
        (np.float32, np.inf, np.inf, 1, False),
        (np.float16, 1e5, 0, np.inf, True),
        (np.int8, 2.5, 0, 3, False),
        (np.int8, 2.5, 1e-6, 3, True),
        (np.uint8, 300, 0, 255, True),
    ],
)
def test_comparison(dtype, value, slack, got, right):
    expected = [Expected(np.array([float(value)]), slack)]
    with np.errstate(all="ignore"):
        assert compare("DST", np.array([got], dtype), whole([1]), expected, 1).errors == (not right)


def test_exact_stages_earn_no_slack_and_others_little():
    sums = Expected(np.arange(-1e6, 1e6, 99_999.0))
    picks = whole(sums.values.shape)
    exact = [
        EpilogueStage("linear", (2.0, 1.0)),
        EpilogueStage("relu", (0.5,)),
        EpilogueStage("add", (np.ones(1),)),
    ]
    assert not np.any(apply_stages(sums, exact, picks, F32).slack)
    values, slack = apply_stages(
        sums, [EpilogueStage("mul", (0.3,)), EpilogueStage("gelu_erf")], picks, F32
    )
    assert np.all((slack > 0) & (slack < 1e-5 * np.abs(values) + 1e-4))
