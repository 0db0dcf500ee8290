"""Comparisons with references that were computed in f64."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
FLOATS = [np.float32, np.float16, BF16]


def f64(array):
    return np.asarray(array).astype(np.float64)


def assert_close(result, expected, dtype, scale=None):
    """Within a rounding to `dtype`, plus f32's error on terms of the size `scale`."""
    expected = f64(expected)
    assert (result.shape, result.dtype) == (expected.shape, np.dtype(dtype))
    if scale is None:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    noise = 1e-14 if np.dtype(dtype) == np.float64 else 4e-6
    rounding = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(f64(result), expected, rtol=rounding, atol=noise * scale + 1e-7)
