"""Comparisons with references that were computed in f64."""

import ml_dtypes
import numpy as np
import pytest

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


@pytest.fixture
def copies(monkeypatch):
    """Given a device, it notes from then on the bytes of each copy between that and the host."""

    def watch(device):
        sizes = {"upload": [], "download": [], "keep": []}

        def counted(name, copy):
            def call(*arguments):
                sizes[name].append(arguments[name == "upload"].size)
                return copy(*arguments)

            return call

        for name in sizes:
            monkeypatch.setitem(vars(device), name, counted(name, getattr(device, name)))
        return sizes

    return watch
