"""Assignment at an array of indices, or at traced integers."""

import numpy as np
import pytest

import lanewise as lw
from support.arrays import random_array, scrambled


def assigned(x, indices, values, axis):
    y = x.copy()
    y[(slice(None),) * axis + (indices,)] = values
    return y


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.int64])
def test_any_axis_and_strides(dtype, split_small_work):
    rng = np.random.default_rng(np.dtype(dtype).itemsize)
    for _ in range(6):
        shape = tuple(rng.choice([1, 3, 17, 70], rng.integers(1, 4)).tolist())
        axis, picked = int(rng.integers(len(shape))), [(), (5,), (2, 3), (0,)][rng.integers(4)]
        indices = np.asarray(rng.integers(-shape[axis], shape[axis], picked, np.int16))
        x = scrambled(random_array(rng, shape, dtype), rng)
        values = random_array(rng, (*shape[:axis], *picked, *shape[axis + 1 :]), dtype)
        expected = assigned(x, indices, values, axis)
        np.testing.assert_array_equal(lw.jit(assigned)(x, indices, values, axis), expected)


def test_the_last_of_equal_indices_wins_on_any_number_of_threads(split_small_work):
    x, values = np.zeros((2, 5000), np.float32), np.arange(400, dtype=np.float32)[:, None]
    found = lw.jit(assigned)(x, np.arange(400) % 2, values, 0)
    np.testing.assert_array_equal(found, np.broadcast_to([[398], [399]], x.shape))


@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range(index):
    with pytest.raises(lw.IndexRangeError, match=f"holds {index}.*less than 3"):
        lw.jit(assigned)(np.ones((3, 4)), np.array([0, index]), 2.0, 0)


def test_an_integer_gives_a_view_and_an_array_gives_a_copy():
    def change(x, k):
        y = x * 2
        y[np.argmax(x[:, 0])][1:] = -1
        for index in (k, k.copy(), k.astype(np.int32), np.where(k > 0, k, 0), k - 1):
            row = y[index].reshape(2, 2)
            row += 100
        return y, row

    x, k = np.arange(12.0).reshape(3, 4), np.array(1)
    for found, expected in zip(lw.jit(change)(x, k), change(x, k), strict=True):
        np.testing.assert_array_equal(found, expected)
