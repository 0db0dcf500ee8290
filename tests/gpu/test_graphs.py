"""What a GPU runs without kernels of its own: decompositions, updates, loops and branches."""

from functools import partial

import numpy as np

import lanewise as lw
from support.block_weights import random_weights
from support.stateful_programs import PythonControl, random_inputs, random_program

X = np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)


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


def test_products_of_wide_integers_and_views_with_their_own_strides(gpu):
    def function(a):
        windows = np.lib.stride_tricks.sliding_window_view(a[0], 3)
        return a @ a.T, a.astype(np.int64) @ a[0], np.diag(a, 1) + windows.sum(1)[:5]

    a = (X[0] * 1e8).astype(np.int32)
    for found, expected in zip(lw.jit(function)(a), function(a), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
