"""Histograms, and the functions whose results have sizes that depend on data."""

import numpy as np
import pytest

import lanewise as lw
from support.differential import assert_like_numpy

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u1"])
def test_values_on_the_edges_fall_as_in_numpy(dtype):
    def histograms(x):
        given = np.histogram(x, 30, (0.1, 3.1)), np.histogram(x, 7, (x.min(), 5.3))
        return np.histogram(x), np.histogram(x, 49), np.histogram(x[:1], 3), *given

    for scale in (0.1, 0.7, 1 / 3, 3):
        x = (RNG.integers(1, 51, 500) * scale).astype(dtype)
        assert_like_numpy(histograms, x)


HISTOGRAMS = {
    "edges": lambda x, w: np.histogram(x, [-1, -0.5, 0, 0, 0.3, 1, 1]),
    "traced edges": lambda x, w: np.histogram(w, np.sort(w[:9]), weights=w),
    "outside": lambda x, w: np.histogram(x, 20, (-1, 1), weights=w.astype("f4")),
    "density": lambda x, w: (np.histogram(w, 5, density=True), np.histogram_bin_edges(w, 3)),
    "empty": lambda x, w: (np.histogram(x[:0]), np.bincount(x[:0].astype(int), minlength=2)),
    "two axes": lambda x, w: (
        np.histogram2d(w, w * w, 6),
        np.histogram2d(x, w, [4, [0, 0.1, 0.8]], [[-1, 2], None], True, w),
    ),
    "three axes": lambda x, w: np.histogramdd(w[:300].reshape(-1, 3), (2, 3, 4)),
    "bytes": lambda x, w: np.bincount((256 * w).astype("u1"), w, 256),
    "bincount": lambda x, w: (np.bincount((9 * w).astype(int)), np.bincount(x > 0, minlength=5)),
}


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_histograms(name):
    for size, dynamic in ((300, False), (45_001, True)):
        x, w = RNG.standard_normal(size).round(1), RNG.random(size)
        x[:3] = np.nan, np.inf, -np.inf
        assert_like_numpy(HISTOGRAMS[name], x, w, dynamic=dynamic, rtol=1e-6)


def test_sums_by_bin_do_not_depend_on_threads():
    x, w = RNG.integers(0, 256, 200_003, np.uint8), RNG.standard_normal(200_003)
    function = lw.jit(lambda x, w: np.bincount(x, w, 256))
    with lw.options(threads=1):
        alone = function(x, w)
    with lw.options(threads=3):
        np.testing.assert_array_equal(function(x, w), alone)
    np.testing.assert_allclose(alone, np.bincount(x, w), atol=1e-11)


def placed(x):
    y = x.copy()
    np.place(y, x > 1, [7, 8, 9])
    return y


def assigned(x):
    y = x.copy()
    y[np.nonzero(x > 0)] += 1
    y[:, x[0] > 0] = -x[:, x[0] > 0]
    return y


SELECTIONS = {
    "nonzero": lambda x: (
        np.nonzero(x),
        x[0].nonzero(),
        np.flatnonzero(x.T),
        np.where(x[None] > 1),
    ),
    "argwhere": lambda x: (np.argwhere(x < 0), np.argwhere(x[0, 0]), np.argwhere(x[:0])),
    "compress": lambda x: (
        np.compress(x[0, :4] > 0, x, 1),
        x.compress(x[:, 0], 0),
        np.extract(x > 0, x),
    ),
    "as indices": lambda x: (x[np.where(x > 0)], x[np.flatnonzero(x[:, 1]), 2], assigned(x)),
    "place": placed,
    "repeat": lambda x: (
        np.repeat(x, (x[0] > 0) * 3, 1),
        x[0].repeat((x[0] > 1).sum()),
        np.repeat(x[:2], [2, 0], 0),
        np.repeat(np.arange(7), x[0] > 0),
    ),
    "unique": lambda x: (
        np.unique(x),
        np.unique(x, True, True, True),
        np.unique(x[:0], True, True, True),
    ),
    "unique rows": lambda x: np.unique(x[:2] > 0, True, True, True, axis=1),
    "the standard's": lambda x: (np.unique_all(x).counts, np.sort(np.unique_values(x))),
    "sets": lambda x: [f(x[0], x[1, :3]) for f in (np.union1d, np.intersect1d, np.setdiff1d)],
    "flat indices": lambda x: (
        x[np.unravel_index(x.argmax(), x.shape)],
        np.unravel_index(x.argsort(None, "stable"), (3, 2, 7), "F"),
        np.ravel_multi_index((x > 0, x.argsort(stable=True)), (2, 3), ("raise", "wrap"), "F"),
    ),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selections(name):
    x = RNG.integers(-3, 4, (6, 7)).astype(float)
    with_nans = np.where(x == 3, np.nan, x)
    for each in (x, with_nans, 0 * x, x[::-1] + 5):
        assert_like_numpy(SELECTIONS[name], each, dynamic=each is with_nans)


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x: np.bincount(x), ValueError, "negative"),
        (lambda x: np.bincount(x / 2), TypeError, "integers"),
        (lambda x: np.bincount(x * x, x[1:]), ValueError, "weights"),
        (lambda x: np.histogram(np.where(x > 0, np.nan, x)), ValueError, "not finite"),
        (lambda x: np.histogram(x, x), ValueError, "increase"),
        (lambda x: np.histogram(x, 0), ValueError, "bins"),
        (lambda x: np.histogram(1 + x * 1e-16, 100), ValueError, "narrow"),
        (lambda x: np.repeat(x, x), ValueError, "negative"),
        (lambda x: np.compress(x, x[:2]), IndexError, "out of range"),
        (lambda x: np.unravel_index(x, (2, 2)), ValueError, "out of bounds"),
    ],
)
def test_mistakes(function, error, cause):
    x = np.array([2, -1, 3])
    with pytest.raises(error):
        function(x)
    with pytest.raises(error, match=cause):
        lw.jit(function)(x)
