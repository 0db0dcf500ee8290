"""What a GPU runs without kernels of its own: decompositions, updates, loops and branches."""

from functools import partial

import numpy as np
import pytest

import lanewise as lw
from support.block_weights import random_weights
from support.stateful_programs import PythonControl, random_inputs, random_program

X = np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def over_rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("softmax", softmax),
        ("log_softmax", lambda x: np.log(softmax(x))),
        ("rms_norm", over_rms),
        ("layer_norm", lambda x: over_rms(x - x.mean(-1, keepdims=True))),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_softmax_and_the_norms(gpu, name, reference, dtype, tolerance):
    x = X.astype(dtype)
    found = getattr(lw, name)(x)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, reference(x.astype(np.float64)), atol=tolerance)


def test_attention_with_a_query_that_sees_nothing(gpu):
    mask = np.array([False, True, True, False, True])
    weights = np.exp(X @ X.mT / np.sqrt(8)) * (mask & np.tri(5, dtype=bool))
    expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ X
    np.testing.assert_allclose(lw.attention(X, X, X, mask=mask, causal=True), expected, atol=1e-5)


def test_block_quantised_weights(gpu):
    w, x = random_weights(np.random.default_rng(0), "q6_k", 80, 20), X.reshape(1, 80)
    np.testing.assert_allclose(x @ w.operand, x @ w.floats, atol=1e-3)


def test_random_programs_with_loops_and_branches(gpu):
    for seed in gpu.trials(3):
        rng = np.random.default_rng(seed)
        program, inputs = random_program(rng), random_inputs(rng)
        found = lw.jit(partial(program, lw))(*inputs)
        np.testing.assert_array_equal(found, program(PythonControl, *inputs))


def test_a_loop_whose_length_depends_on_the_data(gpu):
    primitive = lw.while_loop.prepare(lambda s: s.max() < 100, lambda s: s * 2, np.abs(X))
    np.testing.assert_array_equal(
        primitive.run(), np.abs(X) * 2 ** np.ceil(np.log2(100 / np.abs(X).max()))
    )
    assert all(row.seconds > 0 for row in primitive.profile(1))


def test_scans(gpu):
    x = np.arange(1, 22, dtype=np.int32).reshape(3, 7)
    scans = lambda x: (x.cumsum(1, x.dtype), x.cumprod(0, x.dtype))  # noqa: E731
    np.testing.assert_array_equal(lw.jit(scans)(x), scans(x))


def test_products_of_wide_integers_and_views_with_their_own_strides(gpu):
    def function(a):
        windows = np.lib.stride_tricks.sliding_window_view(a[0], 3)
        return a @ a.T, a.astype(np.int64) @ a[0], np.diag(a, 1) + windows.sum(1)[:5]

    a = (X[0] * 1e8).astype(np.int32)
    for found, expected in zip(lw.jit(function)(a), function(a), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
