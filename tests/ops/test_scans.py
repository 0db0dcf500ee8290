"""Running sums and products have NumPy's types and special values, and at least its accuracy."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.arrays import random_array, scrambled

X = np.random.default_rng(0).uniform(-2, 2, (3, 1, 5))

CALLS = {
    "cumsum": lambda x: (np.cumsum(x), x.cumsum(-1), np.cumsum(x, 1), np.add.accumulate(x)),
    "cumprod": lambda x: (np.cumprod(x, 2), x.cumprod(0), np.multiply.accumulate(x, axis=-1)),
    "prod": lambda x: (x.prod(-1), np.prod(x, (2, 1), keepdims=True), np.multiply.reduce(x)),
    "a stated type": lambda x: (x.cumsum(2, bool), x.cumprod(2, "f8"), x.prod(0, "f8")),
    "no elements": lambda x: (x[:0].cumsum(0), x[:0].cumprod(2), x[:0].prod(0), x[:0].prod(1)),
    "no axes": lambda x: (x[0, 0, 0].cumsum(), x[0, 0, 0].prod(), np.prod(x, ())),
}


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "f8"])
@pytest.mark.parametrize("name", CALLS)
def test_values_and_types_are_numpys(name, dtype):
    x = X > -1 if dtype == "?" else (X + 2 * (dtype == "u2")).astype(dtype)
    for result, expected in zip(lw.jit(CALLS[name])(x), CALLS[name](x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)


def test_integers_wrap():
    x = np.arange(3, 90, 2)
    for function in (np.cumprod, np.prod, lambda x: np.cumsum(x, dtype=np.int8)):
        np.testing.assert_array_equal(lw.jit(function)(x), function(x), strict=True)


@pytest.mark.parametrize(
    ("dtype", "error"),
    [(np.float32, 2.0**-22), (np.float16, 2.0**-10), (ml_dtypes.bfloat16, 2.0**-7)],
)
def test_accuracy_on_a_long_axis(dtype, error):
    x = np.random.default_rng(1).uniform(0.98, 1.02, 5001).astype(dtype)
    for function in (np.cumsum, np.cumprod, np.prod):
        result = lw.jit(function)(x)
        assert result.dtype == dtype
        np.testing.assert_allclose(result.astype("f8"), function(x.astype("f8")), rtol=error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_numpy_never_forms_does_not_overflow(dtype):
    big, tiny, inf = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.inf
    sums = [[-big, big, big, -big, -big], [inf, -big, -big, 1, 1], [-0.0, -0.0, -0.0, 0, -0.0]]
    sums += [[tiny, tiny, 1, inf, -inf], [1, np.nan, big, big, 1]]
    products = [[0, big, big, -big, big], [tiny, big, 4, 1 / big, big], [-0.0, 2, -3, 1, inf]]
    products += [[inf, tiny, tiny, -tiny, 1], [1, 2, np.nan, 0, 1], [big, big, big, big, -big]]
    for function, rows in ((np.cumsum, sums), (np.cumprod, products), (np.prod, products)):
        x = np.array(rows, dtype)
        with np.errstate(all="ignore"):
            expected = function(x, 1)
        result, is_number = lw.jit(function)(x, 1), ~np.isnan(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-6)
        np.testing.assert_array_equal(
            np.signbit(result[is_number]), np.signbit(expected[is_number])
        )


@pytest.mark.parametrize("function", [np.cumsum, np.cumprod, np.prod])
def test_gradients_also_at_zeros(function):
    x = np.array([[1.5, -2, 0.25, 3, 7], [2, 0, 3, -1, 5], [0, 4, 0, 2, 1]])
    g = np.random.default_rng(2).standard_normal(function(x, 1).shape)
    # Each result is linear in each element, so a difference is exact.
    steps = np.eye(x.size).reshape(-1, *x.shape)
    expected = [np.sum(g * (function(x + step, 1) - function(x, 1))) for step in steps]
    result = lw.vjp(lambda x: function(x, 1))(x, g)
    np.testing.assert_allclose(np.ravel(result), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda x: x.cumsum(3), lw.ShapeError), (lambda x: x.cumprod((0, 1)), lw.DTypeError)],
)
def test_a_bad_axis_is_named(function, error):
    with pytest.raises(error, match="axis is"):
        lw.jit(function)(X)


def test_a_running_sum_of_terms_that_are_not_negative_never_falls():
    rng = np.random.default_rng(3)
    for dtype in (np.float32, np.float64):
        x = (rng.random(1000) * (rng.random(1000) < 0.5)).astype(dtype)
        assert (np.diff(lw.jit(np.cumsum)(x)) >= 0).all()
    x = np.array([1e-44, 3e38, 1], np.float32)
    np.testing.assert_array_equal(lw.jit(np.cumsum)(x), np.cumsum(x))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float64])
def test_any_axis_and_strides_give_numpys_bits(dtype, split_small_work):
    rng = np.random.default_rng(4)
    for trial in range(12):
        shape = rng.choice([1, 3, 16, 70], rng.integers(1, 4))
        x, axis = random_array(rng, shape, dtype), int(rng.integers(len(shape)))
        x, function = scrambled(x, rng) if trial % 3 else x, (np.cumsum, np.cumprod)[trial % 2]
        np.testing.assert_array_equal(lw.jit(function)(x, axis, dtype), function(x, axis, dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float64])
def test_products_of_several_lines_at_once_give_the_last_running_product(dtype, split_small_work):
    rng = np.random.default_rng(5)
    for trial, shape in enumerate([(3, 9), (5, 1), (6, 33), (8, 2), (21, 70), (3, 11, 5)] * 2):
        x, axis = random_array(rng, shape, dtype), -1 if trial < 9 else 0
        x = scrambled(x, rng) if trial > 5 else x
        expected = np.cumprod(x, axis, dtype).take(-1, axis)
        np.testing.assert_array_equal(lw.jit(np.prod)(x, axis, dtype), expected, strict=True)


@pytest.mark.parametrize("first", [0.0, -0.0, 2.0])
def test_a_running_sum_after_a_zero_copies_nothing(first):
    def totals(x):
        return np.cumsum(np.concatenate([[first], x]))

    x = np.float64([-0.0, -0.0, 0.1, 0.2, 0.3])
    assert lw.jit(totals)(x).tobytes() == totals(x).tobytes()
    assert ("copy [5]" in lw.jit(totals).prepare(x).explain()) == (str(first) != "0.0")
