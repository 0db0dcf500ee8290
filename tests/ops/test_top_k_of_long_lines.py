"""`top_k` where it first rules out whole chunks of a line."""

import numpy as np
import pytest

import lanewise as lw


def expected_indices(x, k, largest):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NaNs are equal, and the largest
    return np.argsort(-ranks if largest else ranks, -1, kind="stable")[..., :k]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1"])
def test_ties_nans_and_the_ragged_end(dtype, largest):
    x = np.random.default_rng(0).integers(-99, 99, (4, 2021)).astype(dtype)
    x[0], x[1, -2:] = 0, (-120, 120)
    if dtype[0] == "f":
        x[0, ::3], x[2, 5::700], x[3, 3:] = -0.0, np.nan, np.nan
    values, indices = lw.top_k(x, 7, largest=largest)
    np.testing.assert_array_equal(indices, expected_indices(x, 7, largest))
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, -1))


def test_run_time_lengths_along_another_axis():
    best = lw.jit(lambda x: lw.top_k(x, 2, 0)[1], dynamic=True)
    for length in (9000, 8192, 300, 256, 5):
        x = np.random.default_rng(length).standard_normal((length, 3), "f")
        np.testing.assert_array_equal(best(x), expected_indices(x.T, 2, True).T)
