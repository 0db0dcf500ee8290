"""The reference for matrix products, and random problems to hold against it."""

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)


def reference_matmul(a, b):
    """In f64, by einsum's own loops for small problems: some BLAS builds are not to be trusted."""
    a, b = np.asarray(a).astype(np.float64), np.asarray(b).astype(np.float64)
    if a.ndim < 2 or b.ndim < 2 or a.size * b.shape[-1] > 5e6:
        return a @ b
    return np.einsum("...ik,...kj->...ij", a, b)


def assert_product_close(result, expected, a, b):
    """Exact for integers; otherwise within a few roundings of the sum of the magnitudes."""
    assert result.shape == expected.shape
    if result.dtype.kind in "iu":
        np.testing.assert_array_equal(result, expected)
        return
    summing = 2.0**-52 if np.float64 in (a.dtype, b.dtype) else 2.0**-23
    magnitudes = reference_matmul(abs(a.astype(np.float64)), abs(b.astype(np.float64)))
    rounding = float(ml_dtypes.finfo(result.dtype).eps)
    allowed = 8 * summing * (magnitudes + 1) + rounding * abs(expected) + 1e-7 * (rounding > 1e-4)
    excess = abs(result.astype(np.float64) - expected) - allowed
    assert (excess <= 0).all(), f"{(~(excess <= 0)).sum()} of {excess.size} elements are wrong"


def random_sizes(rng):
    """Rows, depth and columns around the edges of tiles, vectors and chunks."""

    def size(most):
        return int(rng.choice([1, rng.integers(1, 9), rng.integers(1, 40), rng.integers(1, most)]))

    if rng.random() < 0.12:
        return size(20), int(rng.integers(1020, 4300)), size(90)
    return size(90), size(150), size(200)
