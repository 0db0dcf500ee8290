"""SciPy's special functions: accuracy against mpmath, types and special values against SciPy."""

from functools import cache

import numpy as np
import pytest

import lanewise as lw
from support.accuracy import special_values
from support.formulas import compute

mp = pytest.importorskip("mpmath")
special = pytest.importorskip("scipy.special")

SIZE = 150  # of each range


def signed(rng, *limits):
    tiny = rng.standard_normal(SIZE) * 2.0 ** rng.uniform(-60, 0, SIZE)
    return np.concatenate([tiny, *(rng.uniform(-limit, limit, SIZE) for limit in limits)])


def wide(rng, low=-100, high=100):
    return 2.0 ** rng.uniform(low, high, SIZE)


def chances(rng):
    return np.concatenate([wide(rng, -140, 0), rng.random(SIZE), 0.5 + signed(rng) / 9])


def positives(rng):
    return np.abs(
        np.concatenate([wide(rng), signed(rng, 3, 3, 10), 1 + signed(rng), 2 + signed(rng)])
    )


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


# The exact function, the bound in ULPs, and where to sample.
UNARY = {
    "erfc": (mp.erfc, 7, lambda rng: signed(rng, 1, 4, 11, 28)),
    "erfcx": (
        lambda x: mp.erfc(x) * mp.exp(x * x),
        7,
        lambda rng: [*signed(rng, 1, 9), *wide(rng, 0, 60)],
    ),
    "ndtr": (mp.ncdf, 7, lambda rng: signed(rng, 1, 5, 15, 39)),
    "log_ndtr": (log_ndtr, 9, lambda rng: signed(rng, 1, 5, 39, 1000)),
    "gammaln": (mp.loggamma, 7, positives),
    "logit": (lambda p: mp.log(p / (1 - p)), 4, chances),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), 4, lambda rng: signed(rng, 5, 100, 800)),
    "exprel": (lambda x: mp.expm1(x) / x, 4, lambda rng: signed(rng, 5, 80)),
    "entr": (lambda x: -x * mp.log(x), 4, positives),
}
BINARY = ["xlogy", "xlog1py", "rel_entr"]
OTHERS = ["erf", "expit", "cbrt", "exp2", "expm1", "log1p"]


def errors_in_ulps(found, exact):
    info = np.finfo(found.dtype)
    ulps = np.spacing(np.maximum(np.abs(np.array(exact, float)), info.tiny).astype(found.dtype))
    return np.array(
        [
            float(abs(mp.mpf(float(y)) - e) / float(u))
            for y, e, u in zip(found, exact, ulps, strict=True)
        ]
    )


@cache
def reference(name, dtype):
    exact, _, points = UNARY[name]
    x = np.array(points(np.random.default_rng(0)), dtype)
    with mp.workprec(120):
        return x, [exact(mp.mpf(float(each))) for each in x]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", UNARY)
def test_accuracy(name, dtype):
    x, exact = reference(name, dtype)
    results = [lw.jit(getattr(special, name))(x)]
    if name in ("erfc", "erfcx", "ndtr", "gammaln"):
        results.append(compute(name, x, variant="generic"))  # without FMA
    for found in results:
        errors = errors_in_ulps(found, exact)
        assert errors.max() <= UNARY[name][1], x[errors.argmax()]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gammaln_below_zero(dtype):
    """It has zeros there, so the error is that of a result of at least 4."""
    x = -np.abs(signed(np.random.default_rng(0), 3, 10, 300)).astype(dtype)
    with mp.workprec(120):
        exact = np.array([float(mp.loggamma(float(each)).real) for each in x])
    errors = np.abs(lw.jit(special.gammaln)(x) - exact)
    assert (errors <= 7 * np.spacing(np.maximum(np.abs(exact), 4).astype(dtype))).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_special_values(name, dtype):
    function, x = getattr(special, name), special_values(dtype)
    if name == "gammaln":  # SciPy overflows on the way for denormals
        x = x[(x == 0) | ~(np.abs(x) <= np.finfo(dtype).tiny)]
    arguments = (x[:, None], x) if name in BINARY else (x,)
    found, expected, info = lw.jit(function)(*arguments), function(*arguments), np.finfo(dtype)
    np.testing.assert_allclose(
        found, expected, 20 * info.eps, 4 * info.smallest_subnormal, strict=True
    )


def test_the_centre_is_exact():
    found = lw.jit(lambda x: (special.ndtr(x), special.erfc(x), special.logit(x + 0.5)))(
        np.zeros(1)
    )
    assert np.ravel(found).tolist() == [0.5, 1, 0]


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f2", "f4"])
def test_types(dtype):
    def function(x):
        unary = [getattr(special, name)(x) for name in ("ndtr", "log1p", "entr", "cbrt")]
        halves = [] if dtype == "f2" else [special.erf(x), special.expit(x)]
        return *unary, *halves, special.xlogy(x, 2), special.xlogy(0.5, x)

    x = np.arange(1, 4).astype(dtype)
    for found, expected in zip(lw.jit(function)(x), function(x), strict=True):
        np.testing.assert_allclose(found, expected, 1e-6, strict=True)


@pytest.mark.parametrize("name", ["erfc", "erfcx", "ndtr", "log_ndtr", "logit"])
def test_gradients(name):
    function, x = getattr(special, name), np.linspace(0.1, 0.9, 9)
    expected = (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(lw.vjp(function)(x, np.ones(9)), expected, 1e-7)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_the_normalisations(name):
    function = getattr(special, name)

    def spellings(x):
        return function(x, axis=1), function(x[0]), function(x[:2].astype("f4"), (0, 1))

    x = np.array([[1, 5, 5], [0, -80, -90], [-np.inf, 2, 800], [np.inf, 1, 2], [np.nan, 1, 2]])
    x = np.vstack([x, np.full(3, -np.inf)])
    with np.errstate(all="ignore"):
        for found, expected in zip(lw.jit(spellings)(x), spellings(x), strict=True):
            np.testing.assert_allclose(
                found, expected, 4 * np.finfo(found.dtype).eps, 1e-44, strict=True
            )


@pytest.mark.filterwarnings("error::lanewise.PerformanceWarning")
def test_softmax_is_traced_once():
    f = lw.jit(lambda x: special.softmax(x) * special.logsumexp(x))
    for _ in range(30):
        np.testing.assert_allclose(f(np.zeros(2)), np.log(2) / 2)


def test_the_rest_is_refused():
    with pytest.raises(lw.TraceError, match=r"scipy\.special\.j0 cannot"):
        lw.jit(lambda x: special.j0(x))(np.ones(2))
    with pytest.raises(lw.TraceError, match="b or return_sign"):
        lw.jit(lambda x: special.logsumexp(x, b=2))(np.ones(2))
