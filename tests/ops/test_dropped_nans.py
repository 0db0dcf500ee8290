"""A row of NaNs that `where` drops after softmax or a norm has the gradient 0."""

import numpy as np
import pytest

import lanewise as lw

NORMS = {
    "layer_norm": lambda x, w: lw.layer_norm(x, w, w),
    "bare layer_norm": lambda x, w: lw.layer_norm(x) + w,
    "rms_norm": lambda x, w: lw.rms_norm(x, w),
    "bare rms_norm": lambda x, w: lw.rms_norm(x) + w,
    "group_norm": lambda x, w: lw.group_norm(x, 2, w, w),
    "softmax": lambda x, w: lw.softmax(x) * w,
    "log_softmax": lambda x, w: lw.log_softmax(x, 1) * w,
}


@pytest.mark.parametrize("name", NORMS)
def test_a_dropped_row_adds_nothing(name):
    norm, rng = NORMS[name], np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 4, 3, 8), np.float32)
    w, taken = rng.standard_normal(8, np.float32), np.array([True, False, True, False])
    x[1, 0, 2], x[3] = np.nan, np.inf
    backward = lw.vjp(lambda x, w: np.where(taken[:, None, None], norm(x, w), 0))
    (dx, dw), wanted = backward(x, w, dy), lw.vjp(norm)(x[taken], w, dy[taken])
    np.testing.assert_array_equal(dx[~taken], 0)
    np.testing.assert_allclose(dx[taken], wanted[0], atol=1e-5)
    np.testing.assert_allclose(dw, wanted[1], atol=1e-5)

    # In a row that is used, an element has a part in the others even if its own dy is 0.
    x[0, 0, 0], dy[0, 0, 0] = np.nan, 0
    assert np.isnan(backward(x, w, dy)[0][0, 0, 0])
