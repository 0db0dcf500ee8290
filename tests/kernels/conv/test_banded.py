"""Bytes with few input channels in a group, which tasks widen a band at a time."""

from contextlib import nullcontext

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv import banded_plan
from support.arrays import guarded, random_array, scrambled
from support.convolution import backward_data_reference, conv_reference
from support.emulation import emulated_targets
from support.targets import RUNNABLE

pytestmark = [
    pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning"),
    pytest.mark.usefixtures("split_small_work"),  # which also forgets the plans
]
TYPES = [("u1", "i1"), ("i1", "i1"), ("u1", "u1"), ("i1", "u1")]


def on(target):
    return nullcontext() if target in RUNNABLE else emulated_targets()


def draw(rng, groups, inputs, outputs, types):
    kernel = rng.choice([2, 3, 3, 3, 5], 2)
    dilation = rng.choice([1, 1, 2, 3], 2)
    padding = rng.choice([0, 1, 1, 2, 9], (2, 2))
    image = np.maximum((kernel - 1) * dilation + 1 - padding.sum(1), 1) + rng.choice([0, 5, 26], 2)
    geometry = {
        "stride": np.minimum(rng.choice([1, 2, 2, 4], 2), kernel - 1).tolist(),
        "padding": padding.tolist(),
        "dilation": dilation.tolist(),
        "groups": groups,
    }
    x = random_array(rng, (rng.integers(1, 4), *image, groups * inputs), types[0])
    return x, random_array(rng, (*kernel, inputs, groups * outputs), types[1]), geometry


def check(seed, target, groups, inputs, outputs):
    rng = np.random.default_rng([seed, inputs, outputs])
    x, w, geometry = draw(rng, groups, inputs, outputs, TYPES[seed % len(TYPES)])
    expected = conv_reference(x, w, **geometry)
    x = scrambled(x, rng) if seed % 3 == 2 else guarded(x)
    out = guarded(np.full(expected.shape, 77, np.int32))
    with on(target), lw.options(target=target, threads=int(rng.choice([1, 2, 3, 24]))):
        primitive = lw.conv.prepare(x, lw.constant(w), out=out, algorithm="direct", **geometry)
        primitive.run()
    assert primitive.impl.startswith("banded")
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("target", "groups", "inputs", "outputs"),
    [
        *[("avx2", *sizes) for sizes in [(2, 4, 4), (5, 4, 4), (7, 2, 2), (3, 8, 8), (3, 8, 4)]],
        *[("avx2", *sizes) for sizes in [(3, 16, 16), (2, 24, 24), (2, 72, 8), (9, 2, 1)]],
        *[("avx2", *sizes) for sizes in [(1, 4, 24), (1, 16, 96)]],
        ("sse41", 3, 8, 12),
        ("avx512", 5, 4, 4),
        ("avx512", 3, 16, 8),
        ("avx512", 2, 24, 32),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_random_geometry(seed, target, groups, inputs, outputs, monkeypatch):
    monkeypatch.setattr(banded_plan, "_LEAST_BAND", seed)
    monkeypatch.setattr(banded_plan, "_TILE_VECTORS", 100)
    monkeypatch.setattr(banded_plan, "gain_by_taps", lambda conv: 1)
    check(seed + groups, target, groups, inputs, outputs)


@pytest.mark.parametrize("post", [lambda y: y, lw.tanh], ids=["cheap", "long"])
def test_zero_point_bias_and_post_op(post):
    rng = np.random.default_rng(0)
    x, w = random_array(rng, (2, 9, 7, 24), "u1"), random_array(rng, (3, 3, 8, 24), "i1")
    bias, skip = random_array(rng, 24, "f4"), random_array(rng, (2, 5, 4, 24), "f4")
    with on("avx2"), lw.options(target="avx2"):
        primitive = lw.conv.prepare(
            lw.quantized(x, 1e-2, zero_point=120),
            lw.quantized(lw.constant(w), 1e-3),
            bias=bias,
            stride=2,
            padding=1,
            groups=3,
            post=lambda y, skip: post(y + skip),
            post_args=(guarded(skip),),
        )
        result = primitive.run()
    assert "banded:avx2: 1 kernel" in primitive.explain()
    sums = conv_reference(x - 120.0, w, (2, 2), [(1, 1)] * 2, (1, 1), 3)
    expected = sums * 1e-5 + bias + skip
    np.testing.assert_allclose(
        result, np.tanh(expected) if post is lw.tanh else expected, atol=1e-5
    )


def test_a_gradient_that_crops_its_image():
    rng = np.random.default_rng(0)
    geometry = {"stride": (1, 1), "padding": [(4, 3), (5, 4)], "dilation": (1, 1), "groups": 4}
    dy, w = random_array(rng, (2, 13, 16, 16), "u1"), random_array(rng, (3, 3, 4, 16), "i1")
    with on("avx2"), lw.options(target="avx2"):
        call = guarded(dy), lw.constant(w), (2, 8, 9, 16)
        primitive = lw.conv_backward_data.prepare(*call, **geometry)
        result = primitive.run()
    assert primitive.impl.startswith("banded")
    np.testing.assert_array_equal(result, backward_data_reference(dy, w, call[2], **geometry))
