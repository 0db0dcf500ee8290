import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.gpu import reduce_plan
from support.arrays import random_array, scrambled
from support.gpu_checks import BF16, assert_close, f64


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("sum", np.float32), ("mean", BF16), ("max", np.float16), ("min", np.float32)],
)
def test_any_axes_and_strides(gpu, name, dtype):
    rng = np.random.default_rng(len(name) + np.dtype(dtype).itemsize)
    for _ in gpu.trials(2):
        shape = rng.choice([1, 3, 8, 24], rng.integers(1, 4))
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.6).tolist()) or None
        x, keepdims = scrambled(random_array(rng, shape, dtype), rng), bool(rng.integers(2))
        expected = getattr(np, name)(f64(x), axis=axes, keepdims=keepdims)
        result = getattr(lw, name)(x, axis=axes, keepdims=keepdims)
        assert_close(np.asarray(result), expected, dtype, scale=np.sqrt(x.size))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_axes_are_split_and_work_fuses_on_both_sides(gpu, axis):
    rng = np.random.default_rng(1)
    x = random_array(rng, (2, 40000) if axis else (9001, 8), np.float32)
    norm = lw.jit(lambda x: np.sqrt(np.sum(x * x, axis=axis)))
    assert "and then" in norm.prepare(x).explain()
    assert_close(np.asarray(norm(x)), np.sqrt((f64(x) ** 2).sum(axis)), np.float32, scale=30)


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_and_the_first_of_equals(gpu, axis, monkeypatch):
    monkeypatch.setattr(reduce_plan, "_LEAST_TURNS", 1)
    x = np.random.default_rng(2).integers(-3, 4, (4, 2400)).astype(np.float32)
    x[0, [700, 2000]], x[1] = np.nan, -np.inf
    x = x if axis else np.ascontiguousarray(x.T)
    largest, where = lw.jit(lambda x: (np.max(x, axis=axis), np.argmax(x, axis=axis)))(x)
    np.testing.assert_array_equal(largest, x.max(axis))
    np.testing.assert_array_equal(where, x.argmax(axis))


def test_sums_are_wider_than_their_terms(gpu):
    assert lw.sum(np.ones(4096, BF16)) == 4096
    assert lw.sum(np.full(1024, 255, np.uint8)) == 255 * 1024


def test_an_empty_sum_is_zero(gpu):
    np.testing.assert_array_equal(lw.sum(np.ones((3, 0), np.float32), axis=1), [0, 0, 0])


def test_large_sums_keep_their_accuracy(cuda):
    x = np.random.default_rng(3).random((1 << 12, 1 << 13), np.float32)
    for axis in (None, 0, 1):
        assert_close(np.asarray(lw.sum(x, axis)), x.sum(axis, np.float64), np.float32)
