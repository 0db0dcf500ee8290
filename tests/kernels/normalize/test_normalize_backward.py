import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.backward import channels, lines
from support.arrays import random_array, scrambled
from support.differences import central_differences
from support.layers import FLOATS, wide
from support.machines import on_any_threads, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def norm_gradient(g, x):
    deviation = np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3)
    return g / deviation - x * (g * x).mean(-1, keepdims=True) / deviation**3


def centred(x):
    return x - x.mean(-1, keepdims=True)


@pytest.mark.parametrize("seed", range(10))
def test_any_lines_and_layouts(seed):
    rng = np.random.default_rng(seed)
    size = [1, 3, 16, 37, 64, 768, 1000, 5003, 100, 9][seed]
    shape, dtype = (*rng.integers(1, 6, rng.integers(3)), size), FLOATS[rng.integers(len(FLOATS))]
    arrays = [random_array(rng, each, dtype) for each in (shape, shape, size)]

    def function(dy, x, scale):
        mean, variance = channels.moments(x, [-1])
        statistics = mean, 1 / np.sqrt(variance + 1e-3)
        return (
            lines.softmax_backward(dy, x),
            lines.log_softmax_backward(dy, x),
            lines.rms_norm_backward(dy, x, scale, 1e-3),
            lines.layer_norm_backward(dy, x, scale, 1e-3) + dy,
            lines.layer_norm_backward(dy, x, statistics=statistics),
        )

    with some_machine(seed):
        found = lw.jit(function)(*[scrambled(each, rng) for each in arrays])
    dy, x, scale = map(wide, arrays)
    expected = [
        x * (dy - (dy * x).sum(-1, keepdims=True)),
        dy - np.exp(x) * dy.sum(-1, keepdims=True),
        norm_gradient(dy * scale, x),
        centred(norm_gradient(dy * scale, centred(x))) + dy,
        centred(norm_gradient(dy, centred(x))),
    ]
    for each, wanted in zip(found, expected, strict=True):
        tolerance = 100 * np.finfo(each.dtype).eps * max(abs(wanted).max(), 1)
        np.testing.assert_allclose(each, wanted, rtol=0, atol=tolerance)


def test_a_large_mean_costs_layer_norms_gradient_no_digits():
    dy, x = np.random.default_rng(0).standard_normal((2, 4, 512), np.float32)
    found = lw.vjp(lambda x: lw.layer_norm(x, eps=1e-3))(x + 1000, dy)
    expected = centred(norm_gradient(wide(dy), centred(wide(x + 1000))))
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("axis", [1, -1])
def test_batch_norm_in_training(axis):
    rng = np.random.default_rng(0)
    (x, dy), (scale, shift) = rng.standard_normal((2, 2, 3, 4, 3)), rng.standard_normal((2, 3))

    def reference(x, scale, shift):
        x = np.moveaxis(x, axis, -1)
        y = (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5) * scale + shift
        return np.moveaxis(y, -1, axis)

    def function(x, scale, shift, dy):
        y, mean, variance = channels.batch_norm_training(x, scale, shift, axis=axis)
        rstd = 1 / np.sqrt(variance + 1e-5)
        return y, *channels.batch_norm_backward(dy, x, scale, mean, rstd, axis=axis)

    expected = reference(x, scale, shift), *central_differences(reference, [x, scale, shift], dy)
    for each, wanted in zip(lw.jit(function)(x, scale, shift, dy), expected, strict=True):
        np.testing.assert_allclose(each, wanted, atol=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_the_sums_of_a_batch_norm_on_any_image(seed):
    rng, dtype = np.random.default_rng(seed), FLOATS[seed % len(FLOATS)]
    shape = (*rng.choice([1, 3, 20, 47], rng.integers(1, 4)), rng.choice([2, 8, 24, 70]))
    x, dy = random_array(rng, (2, *shape), dtype)
    x += 50
    axes = tuple(range(seed % 2, len(shape) - 1))

    def function(x, dy):
        mean, variance = channels.channel_moments(x, axes)
        centre, one = np.full(shape[-1], 49.0), np.ones(shape[-1])
        return mean, variance, *channels.batch_norm_backward(dy, x, None, centre, one, axis=-1)[1:]

    with some_machine(seed):
        given = scrambled(x, rng), scrambled(dy, rng)
        found = on_any_threads(lambda: np.hstack([a.ravel() for a in lw.jit(function)(*given)]))
    x, dy, pixels = wide(x), wide(dy), tuple(range(len(shape) - 1))
    expected = x.mean(axes), x.var(axes), (dy * (x - 49)).sum(pixels), dy.sum(pixels)
    tolerance = 2e-6 * (x.size / shape[-1]) ** 0.5
    np.testing.assert_allclose(found, np.hstack([a.ravel() for a in expected]), 2e-6, tolerance)
