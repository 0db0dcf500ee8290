"""What the tests of the neural-network operations share."""

import ml_dtypes
import numpy as np

import lanewise as lw
from support.arrays import random_array, scrambled
from support.machines import on_any_threads

FLOATS = [np.float32, np.float32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def wide(x):
    return np.asarray(x).astype(np.float64)


def assert_close(result, expected, roundings=8):
    """Within some roundings of the result's type, relative to the largest expected value."""
    assert result.shape == expected.shape
    eps = float(ml_dtypes.finfo(result.dtype).eps) * (1.5 if result.itemsize == 2 else roundings)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(wide(result), expected, rtol=0, atol=eps * largest)


def check_with_any_post(rng, function, arrays, expected, dtype, roundings=8):
    """Runs `function` alone or with fused work behind it, maybe into an awkward `out`."""
    if rng.random() < 0.4 and np.dtype(dtype).kind in "fV":
        shape = tuple(size if rng.random() < 0.6 else 1 for size in expected.shape)
        factor = scrambled(np.sign(random_array(rng, shape, np.float32)).astype(dtype), rng)
        call = lw.jit(lambda factor, *arrays: function(*arrays) * factor)
        arrays, expected = [factor, *arrays], expected * wide(factor)
    else:
        call = lw.jit(function)
    out = scrambled(np.ones(expected.shape, dtype), rng) if rng.random() < 0.5 else None
    result = on_any_threads(lambda: np.array(call(*arrays, out=out)))
    assert result.dtype == dtype
    if result.dtype.kind in "fV":
        assert_close(result, expected, roundings)
    else:
        np.testing.assert_array_equal(result, expected)
