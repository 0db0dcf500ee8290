from functools import partial

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.pool import backward_plan
from lanewise.kernels.resample import separable_plan
from lanewise.ops.backward.pools import avg_pool_backward, max_pool_backward, max_pool_indices
from lanewise.runtime.memory.views import aligned_empty
from support.arrays import guarded, random_array, scrambled
from support.layers import FLOATS, wide
from support.machines import on_any_threads, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def by_windows(dy, x, window, stride, padding, dilation, count_padding):
    """With channels last: the winners, and the gradients of max and average pooling."""
    image, winners = np.array(x.shape[1:-1]), np.full(dy.shape, -1)
    by_max, by_mean = np.zeros((2, len(x), image.prod(), x.shape[-1]))
    flat = wide(x).reshape(by_max.shape)
    for output in np.ndindex(dy.shape[1:-1]):
        taps = np.array([*np.ndindex(*window)]) * dilation + np.multiply(output, stride) - padding
        inside = np.ravel_multi_index(taps[((taps >= 0) & (taps < image)).all(1)].T, image)
        if len(inside):
            count = (taps < image + padding).all(1).sum() if count_padding else len(inside)
            by_mean[:, inside] += wide(dy[:, *output])[:, None] / count
            winners[:, *output] = best = inside[flat[:, inside].argmax(1)]
            by_max[np.arange(len(x))[:, None], best, np.arange(x.shape[-1])] += wide(dy[:, *output])
    return winners, by_max.reshape(x.shape), by_mean.reshape(x.shape)


@pytest.mark.parametrize("seed", range(12))
def test_any_windows_and_layouts(seed):
    rng = np.random.default_rng(seed)
    rank, dtype, first = rng.integers(1, 4), FLOATS[rng.integers(len(FLOATS))], seed % 2
    window, stride, dilation = rng.integers(1, [[4], [4], [2 + seed % 3]], (3, rank))
    padding, count_padding = rng.integers(0, 3, rank), bool(rng.integers(2))
    shape = (2, *(window - 1) * dilation + rng.integers(1, 7, rank), rng.choice([1, 3, 7, 64, 90]))
    x = np.rint(2 * rng.standard_normal(shape)).astype(dtype)  # with many ties
    window, options = window.tolist(), {"stride": stride, "padding": padding, "dilation": dilation}
    options = {name: value.tolist() for name, value in options.items()}
    options["ceil_mode"] = bool(rng.integers(2))
    dy = random_array(rng, lw.max_pool(x, window, **options).shape, dtype)
    options["layout"] = "channels_first" if first else "channels_last"

    def function(dy, x):
        mean = avg_pool_backward(dy, x.shape, window, count_padding=count_padding, **options)
        highest = max_pool_backward(dy, x, window, **options)
        return max_pool_indices(x, window, **options), highest * x, mean

    with some_machine(seed):
        given = [scrambled(np.moveaxis(a, -1, 1) if first else a, rng) for a in (dy, x)]
        found = [np.moveaxis(a, 1, -1) if first else a for a in lw.jit(function)(*given)]
    winners, by_max, by_mean = by_windows(dy, x, window, stride, padding, dilation, count_padding)
    np.testing.assert_array_equal(found[0], winners)
    np.testing.assert_allclose(found[1], by_max * wide(x), atol=1e-5)
    np.testing.assert_allclose(found[2], by_mean, atol=1e-5)


def test_a_window_that_overhangs():
    found = lw.vjp(lambda x: lw.avg_pool(x, 3, stride=2, ceil_mode=True))(np.ones((1, 4, 1)), 1.0)
    np.testing.assert_allclose(found.ravel(), [1 / 3, 1 / 3, 5 / 6, 1 / 2])


def test_a_nan_wins_and_so_does_the_first_of_the_lowest():
    x = np.array([1, np.nan, 5, -np.inf, -np.inf, -np.inf]).reshape(1, 6, 1)
    assert lw.vjp(lambda x: lw.max_pool(x, 3))(x, 1.0).ravel().tolist() == [0, 1, 0, 1, 0, 0]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.uint64])
def test_the_winners_of_integers(dtype):
    x = np.array([0, 1, 1, 0, 0, 0], dtype).reshape(1, 6, 1)
    assert lw.jit(lambda x: max_pool_indices(x, 3))(x).ravel().tolist() == [1, 3]


@pytest.mark.filterwarnings("ignore:function keeps being compiled")
@pytest.mark.parametrize("seed", range(14))
def test_small_windows_on_wider_images(seed):
    rng = np.random.default_rng(seed)
    rank, dtype, first = 1 + (seed % 5 > 0), FLOATS[rng.integers(len(FLOATS))], seed % 2
    window, stride = rng.integers(1, [[6], [4 if seed % 3 else 2]], (2, rank))
    padding, channels = rng.integers(0, window), rng.choice([2, 9] if first else [9, 21, 128])
    shape = (
        (2, *(window + rng.integers(0, [9, 70]))[-rank:], channels)
        if rank == 2
        else (2, 77, channels)
    )
    x = rng.choice([-np.inf, -np.inf, -1, 0, 1, np.inf], shape).astype(dtype)
    options = {"stride": stride.tolist(), "padding": padding.tolist(), "ceil_mode": seed % 4 < 2}
    dy = random_array(rng, lw.max_pool(x, window.tolist(), **options).shape, dtype)
    options["layout"] = "channels_first" if first else "channels_last"

    def function(dy, x):
        mean = avg_pool_backward(dy, x.shape, window.tolist(), count_padding=False, **options)
        highest = max_pool_backward(dy, x, window.tolist(), **options)
        return np.stack([np.where(x < 1, highest, -highest), mean])

    given = [guarded(np.moveaxis(a, -1, 1) if first else a) for a in (dy, x)]
    with some_machine(seed):
        found = on_any_threads(partial(lw.jit(function, dynamic=seed % 7 == 3), *given), (1, 5))
    _, by_max, by_mean = by_windows(dy, x, window, stride, padding, 1, False)
    expected = [np.where(wide(x) < 1, by_max, -by_max), by_mean]
    np.testing.assert_allclose(np.moveaxis(found, 2, -1) if first else found, expected, atol=1e-5)


@pytest.mark.parametrize("offset", [0, 1])
def test_stores_that_bypass_the_caches_into_any_memory(offset, monkeypatch):
    for planner in (backward_plan, separable_plan):
        monkeypatch.setattr(planner, "should_stream", lambda *_: True)
    rng = np.random.default_rng(0)
    x, dy = (random_array(rng, (1, size, size, 48), "f4") for size in (10, 5))
    out = aligned_empty((x.size + 1,), x.dtype)[offset:][: x.size].reshape(x.shape)
    expected = by_windows(dy, x, (3, 3), 2, 1, 1, True)[1:]
    for pool, wanted in zip((lw.max_pool, lw.avg_pool), expected, strict=True):
        gradient = lw.vjp(partial(pool, window=3, stride=2, padding=1))
        assert "bypass" in str(gradient.explain(x, dy))
        np.testing.assert_allclose(gradient(x, dy, out=out), wanted, atol=1e-5)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_the_last_nan_wins_also_over_infinity(layout):
    x = np.tile(
        np.array([[np.nan, np.inf, 1, np.nan], [np.nan, np.inf, np.inf, 2]], "f4"), (16, 1, 4)
    )
    expected = np.tile([[0, 0, 0, 1], [1, 0, 0, 0]], (16, 1, 4))
    if layout == "channels_last":
        x, expected = np.moveaxis(x, 0, -1).copy(), np.moveaxis(expected, 0, -1)
    found = lw.vjp(lambda x: lw.max_pool(x, 2, layout=layout))(x[None], 1.0)
    np.testing.assert_array_equal(found[0], expected)
