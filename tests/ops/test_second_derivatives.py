"""A gradient is linear in its seed, so its derivative by the seed is the function's own slope."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


# With the code for NumPy, if that differs, and the shape of x.
BEHIND_A_CHOICE = {
    "layer norm": (lw.layer_norm, lambda x, s: normalized(x) * s, (4, 8)),
    "batch norm": (lambda x, s: (x - x.mean(0)) * s, None, (4096, 16)),
    "variance": (lambda x, s: x.var(0) * s, None, (4096, 16)),
}


@pytest.mark.parametrize("name", BEHIND_A_CHOICE)
def test_a_seed_of_zeros_behind_a_choice(name):
    f, reference, shape = BEHIND_A_CHOICE[name]
    reference, random = reference or f, np.random.default_rng(0)
    x, dx, s, ds = (random.standard_normal(each) for each in (shape, shape, shape[1], shape[1]))
    y, h = reference(x, s), 1e-6
    slope = (reference(x + h * dx, s + h * ds) - reference(x - h * dx, s - h * ds)) / (2 * h)
    backward = lw.vjp(lambda x, s: np.maximum(f(x, s), 0))
    found = lw.vjp(lambda seed: backward(x, s, seed))(np.zeros_like(y), (dx, ds))
    np.testing.assert_allclose(found, slope * (y > 0), atol=1e-7)


@pytest.mark.parametrize("factor", [None, 3])
def test_the_seed_of_sliding_windows(factor):
    def f(x):
        return sliding_window_view(x, 3) if factor is None else sliding_window_view(x, 3) * factor

    x, dx = np.random.default_rng(0).standard_normal((2, 2000))
    found = lw.vjp(lambda seed: lw.vjp(f)(x, seed))(np.ones((1998, 3)), dx)
    np.testing.assert_allclose(found, f(dx))
