import numpy as np
import pytest

import lanewise as lw

X = np.array([[1000, 999, -np.inf], [-np.inf] * 3, [0.5, np.inf, 2], [-1, 0, 1]])


@pytest.mark.parametrize("axis", [0, -1, None, (), (0, 1)])
@pytest.mark.parametrize("x", [X, X.astype(np.float16), X[:0], X[3:].astype(np.int16)])
def test_values_and_types_are_numpys(x, axis):
    found = lw.jit(lambda x: np.logaddexp.reduce(x, axis))(x)
    rtol = 4 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, np.logaddexp.reduce(x, axis), rtol=rtol, strict=True)


def test_the_gradient_is_the_softmax():
    x, dy = X[[0, 3]], np.array([2.0, 3.0])
    weights = np.exp(x - x.max(1, keepdims=True))
    found = lw.vjp(lambda x: np.logaddexp.reduce(x, 1))(x, dy)
    np.testing.assert_allclose(found, dy[:, None] * weights / weights.sum(1, keepdims=True))
