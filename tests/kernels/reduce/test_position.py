"""`argmax` and `argmin` of long rows of integers, against NumPy's."""

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, scrambled
from support.differential import assert_like_numpy
from support.targets import RUNNABLE

TYPES = [np.uint8, np.int8, np.bool_, np.int16, np.uint32, np.int64, np.uint64]


def both(x):
    return x.argmax(-1), x.argmin(-1, keepdims=True)


@pytest.mark.parametrize("seed", range(14))
def test_the_first_of_a_few_extremes_is_found(seed, split_small_work):
    rng, dtype = np.random.default_rng(seed), TYPES[seed % len(TYPES)]
    compiled = lw.jit(both, dynamic=seed % 4 == 0)
    with lw.options(target=RUNNABLE[-1 - seed % len(RUNNABLE)], threads=3):
        for length in (256, 257, 4097, 16_385, 50_001):
            for places in ([], [0], [-1], [-1, -40], rng.integers(length, size=3)):
                x = np.full((2, length), 5 * (dtype is not np.bool_), dtype)
                x[0, places], x[1] = 100, 100
                x[1, places] = -3 if x.dtype.kind == "i" else 0
                x = scrambled(x, rng) if length == 257 else guarded(x, seed % 2)
                for found, expected in zip(compiled(x), both(x), strict=True):
                    np.testing.assert_array_equal(found, expected, strict=True)


def test_any_byte_but_zero_is_true():
    x = np.zeros(1000, np.uint8)
    x[[300, 700]] = 1, 2
    assert lw.jit(np.argmax)(x.view(bool)) == 300


def test_all_axes_and_computed_rows():
    x = np.random.default_rng(0).integers(0, 256, (30, 400), np.uint8)
    assert_like_numpy(lambda x: (x.argmax(), (x > 250).argmax(keepdims=True), x.T.argmin()), x)
    assert "position" in lw.jit(np.argmax).explain(x)
