"""Compares a function under `jit` with the same function on NumPy's arrays."""

import numpy as np

import lanewise as lw


def assert_like_numpy(function, *arguments, dynamic=False, rtol=0.0):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    _assert_same(lw.jit(function, dynamic=dynamic)(*arguments), expected, rtol)


def _assert_same(found, expected, rtol):
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            _assert_same(*pair, rtol)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if rtol and found.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(found, expected)
