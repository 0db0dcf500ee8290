"""A new length, or a new int that only meets arrays, compiles nothing."""

import enum
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.runtime.cache import kernel_cache

RNG = np.random.default_rng(17)
X = RNG.standard_normal(300, np.float32)
IMAGE = RNG.integers(0, 256, (20, 300), np.uint8)
INTS = RNG.integers(-1000, 1000, 300, np.int32)


@pytest.fixture(autouse=True)
def nothing_in_memory():
    cache.clear()
    kernel_cache.clear_memory_cache()


def new_kernels(function, calls, reference=None):
    """Checks each call against NumPy, and counts the kernels that those after the first need."""
    compiled, counts = lw.jit(function), []
    for arguments in calls:
        result, expected = compiled(*arguments), np.asarray((reference or function)(*arguments))
        assert result.dtype == expected.dtype
        if expected.dtype.kind == "f":
            tolerance = 64 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(result, expected, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(result, expected)
        counts.append(lw.stats().compiled + lw.stats().loaded)
    return counts[-1] - counts[0]


OF_LENGTHS = {
    "mean": lambda x: x.mean(),
    "mean of bytes": lambda x: (x > 0).mean(),
    "mean of halves": lambda x: x.astype(np.float16).mean(),
    "var": lambda x: x.var(ddof=1),
    "std": lambda x: (x - x.mean()) / x.std(),
    "argmax": lambda x: x.argmax(),
    "len": lambda x: x.sum() / len(x),
    "shape": lambda x: np.sum(x * x) / (x.shape[0] - 1),
    "size": lambda x: x * (1 / math.sqrt(x.size)),
    "triangle": lambda x: np.tril(x, len(x) // 4),
}


@pytest.mark.parametrize("name", OF_LENGTHS)
def test_a_new_length_compiles_nothing(name):
    assert new_kernels(OF_LENGTHS[name], [(X[:n],) for n in (270, 271, 283, 299)]) == 0


def test_the_gradient_of_a_mean_compiles_nothing_for_a_new_length():
    gradient = lw.vjp(lambda x: (x * x).mean())
    calls = [(X[:n],) for n in (270, 271, 283)]
    assert new_kernels(lambda x: gradient(x, 1.0), calls, lambda x: 2 * x / len(x)) == 0


def test_a_mean_divides_by_its_count():
    """Multiplying by a reciprocal would be faster, and round twice."""
    for length in range(290, 300):
        x = np.rint(X[:length] * 100)
        assert lw.mean(x) == x.sum() / np.float32(length)


def scaled(x, factor):
    x *= factor
    return x


OF_INTS = {
    "threshold": (IMAGE, lambda img, t: img > t),
    "on the left": (IMAGE, lambda img, t: t <= img),
    "beside literals": (IMAGE, lambda img, t: np.where(img > t, 3, 0)),
    "decay": (X, lambda x, step: x * 0.9**step),
    "bias correction": (X, lambda x, step: 0.9 * x / (1 - 0.9 ** (step + 1))),
    "through math": (X, lambda x, n: x + math.exp(-n)),
    "in a helper": (X, lambda x, n: scaled(x + 1, n)),
    "ufunc": (INTS, lambda x, n: np.maximum(x, n)),
    "keyword": (INTS, lambda x, n: np.clip(x, a_min=-500, a_max=n)),
    "arithmetic": (INTS, lambda x, n: x * n + 1),
    "dividend": (INTS, lambda x, n: n // (x | 1)),
    "brightness": (IMAGE, lambda img, n: np.clip(img.astype(np.int16) + n, 0, 255)),
    "gain": (IMAGE, lambda img, n: img.astype(np.int32) * (255 - n) >> 8),
    "float divisor": (X, lambda x, n: x / (n + 2)),
}


@pytest.mark.parametrize("kind", [int, np.uint8, np.int64])
@pytest.mark.parametrize("name", OF_INTS)
def test_a_new_int_compiles_nothing(name, kind):
    x, function = OF_INTS[name]
    if kind is np.uint8 and name == "through math":
        kind = np.int16
    assert new_kernels(function, [(x, kind(n)) for n in (7, 0, 1, 2, 3, 128, 200)]) == 0


def test_captured_ints_compile_nothing():
    def calls(change):
        for value in (7, 0, 1, 100):
            change(value)
            yield (IMAGE,)

    config, unchecked = SimpleNamespace(), {}
    checked = calls(lambda t: setattr(config, "t", t))
    assert new_kernels(lambda img: img > config.t, checked) == 0
    assert (
        new_kernels(lambda img: img < unchecked["t"], calls(lambda t: unchecked.update(t=t))) == 0
    )


def test_a_loops_bounds_compile_nothing():
    def summed(x, n):
        return lw.fori_loop(0, n, lambda i, total: total + x, x)

    assert new_kernels(summed, [(INTS, n) for n in (3, 1, 8)], lambda x, n: x * (n + 1)) == 0


@pytest.mark.parametrize(
    ("x", "with_int", "spelled"),
    [
        (X, lambda x, n: x**n, lambda x: x**3),
        (INTS, lambda x, n: x // n, lambda x: x // 3),
        (INTS, lambda x, n: x % n, lambda x: x % 3),
        (INTS, lambda x, n: x >> n, lambda x: x >> 3),
        (X, lambda x, n: np.maximum(3 * x, 0) / 4 + 1, lambda x: np.maximum(3 * x, 0) / 4 + 1),
        (X, lambda x, n: np.clip(x * x, 3, a_max=5), lambda x: np.clip(x * x, 3, a_max=5)),
        (X, lambda x, n: lw.gelu(np.where(x < 0, 3, x)), lambda x: lw.gelu(np.where(x < 0, 3, x))),
    ],
)
def test_exponents_divisors_shifts_and_written_numbers_are_compiled_in(x, with_int, spelled):
    assert lw.jit(with_int).prepare(x, 3).asm() == lw.jit(spelled).prepare(x).asm()


def test_the_captured_weights_of_widened_bytes_are_compiled_in():
    a, b = 77, 150
    captured = lw.jit(lambda x: (x.astype(np.int32) * a + b >> 8).astype(np.uint8))
    spelled = lw.jit(lambda x: (x.astype(np.int32) * 77 + 150 >> 8).astype(np.uint8))
    assert captured.prepare(IMAGE).asm() == spelled.prepare(IMAGE).asm()


def test_a_negative_int_still_keeps_products_that_cancel_from_an_fma():
    result = lw.jit(lambda a, b, sign: a * a + sign * b * b)(X, X.copy(), -1)
    assert not result.any()


def test_an_unrolled_loop_over_many_numbers():
    def total(x, n):
        for i in range(n):
            x = x + i
        return x

    new_kernels(total, [(INTS, 300)])


class Level(enum.IntEnum):
    LOW = 3


@pytest.mark.parametrize("n", [-1, 255, 256, 40_000, 2**53 + 1, 2**63 - 1, 2**70, True, Level.LOW])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.uint64, np.float32])
def test_ints_of_any_size_give_numpys_result_or_error(n, dtype):
    x = np.array([0, 3, 255]).astype(dtype)
    widened = lambda x, n: x.astype(np.uint8).astype(dtype) + n  # noqa: E731
    for function in (lambda x, n: x + n, lambda x, n: x < n, lambda x, n: x == n, widened):
        try:
            expected = function(x, int(n) if n is Level.LOW else n)
        except OverflowError:
            with pytest.raises(OverflowError):
                lw.jit(function)(x, n)
        else:
            np.testing.assert_array_equal(lw.jit(function)(x, n), expected, strict=True)


def test_an_int_is_a_plain_int_in_the_function():
    def function(x, n):
        assert type(n) is int and json.dumps(n) == str(n)
        return x[n] * n + {2: 10, 3: 20}[n] + sum(range(n)) + np.ones(n, np.int32).sum()

    new_kernels(function, [(INTS, 2), (INTS, 3), (INTS, 2)])
