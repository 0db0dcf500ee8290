"""NumPy's functions that are made of sorts and searches."""

import math
import warnings

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from support.differential import assert_like_numpy

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 5, 30)).round(1)
HOLES = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
HOLES[0, 0] = np.nan
KNOTS = np.array([-2, -1, -1, 0.3, 1, 1.5, 1.7, 2])


def in_place(x):
    y, z = x.copy(), x.copy()
    assert y[1:, ::2].sort(axis=1) is None
    z.partition(3)
    return y, z[..., 3]


CALLS = {
    "in place": in_place,
    "stable": lambda x: np.signbit(np.sort(x, kind="stable")),
    "empty": lambda x: (np.sort(x[:0]), np.argsort(x[..., :0]), np.searchsorted(x[0, 0, :0], x)),
    "kth": lambda x: [
        np.partition(x, k, 1)[:, k] for k in (-1, [0, -2], (x[0, 0] > 0).argmax() % 5)
    ],
    "lexsort": lambda x: (np.lexsort(x[0].round()), np.lexsort((x[0], x[1] > 0), 0)),
    "median": lambda x: (np.median(x), np.median(x, 1), np.median(x, (0, 2), keepdims=True)),
    "lists": lambda x: (np.median([x[0], x[1], x[3]], 0), np.sort([x[1, 1, 1], x[2, 2, 2], 0])),
    "nanmedian": lambda x: (np.nanmedian(x), np.nanmedian(x, -1), np.nanmedian(x[:0], 0)),
    "quantile": lambda x: (np.quantile(x, 0.3), np.quantile(x, [[0, 1], [0.5, 0.9]], 2)),
    "percentile": lambda x: (np.percentile(x, 95, 0), np.percentile(x, (25, 75), keepdims=True)),
    "nanpercentile": lambda x: (np.nanpercentile(x, [10, 100], 2), np.nanquantile(x, 1)),
    "traced q": lambda x: np.quantile(x, (x[1, 1] > 0).cumsum() / 30, 2),
    "methods": lambda x: [
        np.quantile(x, [0.1, 0.5], 2, method=m) for m in ("lower", "higher", "nearest", "midpoint")
    ],
    "sorter": lambda x: np.searchsorted(x[1, 1], 0.3, sorter=np.argsort(x[1, 1])),
    "digitize": lambda x: [np.digitize(x, KNOTS[::s], r) for s in (1, -1) for r in (False, True)],
    "interp": lambda x: (
        np.interp(x, KNOTS, x[1, 2, :8]),
        np.interp(x, KNOTS, [1, 2, math.inf, math.inf, 0, -math.inf, math.nan, 3], -7, 7),
        np.interp(x, [0], [1], 2, 3),
        np.interp(x, KNOTS[2:] ** 3, KNOTS[2:], period=1.37),
    ),
    "isin": lambda x: (np.isin(x, [0, 1, math.nan]), np.isin(x, x[0], invert=True), np.isin(x, [])),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    cases = [
        (X, False),
        (HOLES, True),
        (X.astype(np.float32), False),
        ((10 * X).astype(int), False),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, of lines that are all NaN
        for x, dynamic in cases:
            rtol = 1e-6 if x.dtype == np.float32 else 1e-13
            assert_like_numpy(CALLS[name], x, dynamic=dynamic, rtol=rtol)


def test_one_trace_serves_many_lengths():
    def function(x):
        return np.median(x), np.percentile(x, 30), np.argsort(x), np.partition(x, -2)[-2]

    compiled, before = lw.jit(function, dynamic=True), counters.traced
    for size in (40, 41, 77, 1000):
        x = RNG.standard_normal(size)
        for found, expected in zip(compiled(x), function(x), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-14)
    assert counters.traced - before == 1


def test_isin_is_exact_for_signed_beside_unsigned():
    wanted = np.uint64(2**63 - 40) + np.arange(0, 80, 2, dtype=np.uint64)
    x = np.array([2**63 - 2, 2**63 - 3, -(2**63), 5])
    assert lw.jit(np.isin)(x, wanted).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x: np.partition(x, 30), ValueError, "kth"),
        (lambda x: np.argpartition(x, x.argmax() + 30), ValueError, "kth"),
        (lambda x: np.partition(x, 1.0), TypeError, "kth"),
        (lambda x: np.sort(x, kind="bubble"), ValueError, "kind"),
        (lambda x: np.quantile(x, 1.5), ValueError, "0 to 1"),
        (lambda x: np.percentile(x, x.min()), ValueError, "0 to 100"),
        (lambda x: np.digitize(x, x), ValueError, "up and down"),
        (lambda x: np.interp(x, x, x[1:]), ValueError, "one shape"),
        (lambda x: np.searchsorted(x[None], 1), ValueError, "one axis"),
        (lambda x: np.lexsort((x, x[1:])), ValueError, "one shape"),
    ],
)
def test_mistakes(function, error, cause):
    with pytest.raises(error):
        function(X[0, 0])
    with pytest.raises(error, match=cause):
        lw.jit(function)(X[0, 0])
