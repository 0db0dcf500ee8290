"""A model's gradients on narrower targets, against f64 on the host."""

import numpy as np
import pytest

import lanewise as lw
from support.emulation import emulated_targets


def loss(arrays):
    x, w, scale = arrays
    y = lw.max_pool(lw.group_norm(lw.conv(x, w, padding=1), 4, scale), 2).reshape(2, 36, 40)
    y = lw.attention(lw.layer_norm(y, scale), y, np.sin(y), causal=True)
    return lw.log_softmax(y)[..., 3].sum()


@pytest.mark.parametrize("target", ["avx2", "neon"])
def test_the_backward_kernels(target):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(each) for each in ((2, 12, 12, 40), (3, 3, 40, 40), 40)]
    expected = lw.grad(loss)(arrays)
    with emulated_targets(), lw.options(target=target):
        found = lw.grad(loss)([each.astype(np.float32) for each in arrays])
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, rtol=0, atol=1e-4 * abs(wanted).max())
