"""Winograd in integers is exact up to the edge of what it accepts."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv.winograd import choice
from support.arrays import guarded, random_array
from support.convolution import conv_reference
from support.targets import RUNNABLE

TARGET = next((name for name in ("avx2", "sse41", "neon") if name in RUNNABLE), None)
pytestmark = [
    pytest.mark.skipif(TARGET is None, reason="needs a target that multiplies in 16 bits"),
    pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning"),
    pytest.mark.usefixtures("split_small_work"),  # which also forgets the plans
]


@pytest.fixture(autouse=True)
def _wherever_it_applies(monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_GAIN", 0)


def check(x, w, stride=1, constant=True):
    """Gives the account of the plan."""
    rank = x.ndim - 2
    with lw.options(target=TARGET):
        weights = lw.constant(w) if constant else guarded(w)
        primitive = lw.conv.prepare(guarded(x), weights, padding=1, stride=stride)
    expected = conv_reference(x.astype(float), w, [stride] * rank, [(1, 1)] * rank, [1] * rank)
    np.testing.assert_array_equal(primitive.run(), expected)
    return primitive.explain()


@pytest.mark.parametrize(
    ("types", "x_shape", "kernel", "stride", "constant"),
    [
        (("u1", "i1"), (2, 13, 11, 50), (3, 3), 1, True),
        (("i1", "u1"), (1, 3, 12, 12, 34), (3, 3, 3), 1, False),
        (("i1", "i1"), (1, 15, 16, 19), (2, 3), 1, False),
        (("u1", "i1"), (1, 23, 24, 33), (3, 3), 2, False),
        (("u1", "u1"), (1, 19, 22, 16), (5, 4), 2, True),
        (("u1", "i1"), (1, 14, 15, 24), (5, 4), 1, True),
        (("u1", "i1"), (2, 61, 24), (3,), 2, True),
    ],
)
def test_random_bytes(types, x_shape, kernel, stride, constant):
    rng = np.random.default_rng(0)
    x, w = (
        random_array(rng, x_shape, types[0]),
        random_array(rng, (*kernel, x_shape[-1], 44), types[1]),
    )
    assert "passed over winograd_int16" not in check(x, w, stride, constant)


@pytest.mark.parametrize(
    ("types", "channels", "filters"),
    [
        *[(("u1", "i1"), 114, "F(4x4"), (("u1", "i1"), 116, "F(4x2"), (("u1", "i1"), 456, "F(4x2")],
        *[
            (("u1", "i1"), 458, "F(2x2"),
            (("u1", "u1"), 916, "F(2x2"),
            (("i1", "i1"), 3640, "F(2x2"),
        ],
        (("u1", "u1"), 918, "might overflow"),
    ],
)
def test_the_largest_sums_that_each_filter_accepts(types, channels, filters):
    rng = np.random.default_rng(0)
    x, w = (
        random_array(rng, (1, 16, 16, channels), types[0]),
        np.empty((3, 3, channels, 32), types[1]),
    )
    w[...] = random_array(rng, w.shape, types[1])
    x[:, :6], w[..., :16] = (255 if type == "u1" else -128 for type in types)
    # These signs make the largest transformed pixel.
    x[0, 7:13, 7:13] = (255 * (np.outer(*[[1, 1, -1, 1, 1, 1]] * 2) > 0)).astype(types[0])[
        ..., None
    ]
    assert filters in check(x, w)


def test_a_plan_for_small_weights_is_not_used_for_large_ones():
    x = np.full((1, 16, 16, 200), 255, np.uint8)
    small, large = (np.full((3, 3, 200, 32), size, np.int8) for size in (73, 74))
    assert "F(4x4" in check(x, small)
    assert "F(4x4" not in check(x, large)
