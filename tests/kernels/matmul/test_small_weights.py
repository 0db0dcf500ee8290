"""Constant int8 weights within 64 take a shorter way on some targets, which must stay exact."""

import numpy as np
import pytest

import lanewise as lw
from support.targets import RUNNABLE


def exact(a, w):
    return a.astype(np.int64) @ w.astype(np.int64)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 64, 48), (53, 131, 37)])
def test_extreme_values_are_exact(target, rows, depth, columns):
    random = np.random.default_rng(rows)
    a = random.choice(np.uint8([0, 1, 254, 255, 255]), (rows, depth))
    for low, high in [(-64, 64), (-65, 64), (-64, 65)]:
        w = random.choice(np.int8([low, low, -1, high, high]), (depth, columns))
        with lw.options(target=target):
            np.testing.assert_array_equal(lw.matmul(a, lw.constant(w)), exact(a, w))


def test_only_small_weights_take_the_saturating_instruction():
    a = np.ones((12, 64), np.uint8)
    with lw.options(target="avx2"):
        for value in (64, 65):
            product = lw.matmul.prepare(a, lw.constant(np.full((64, 32), value, np.int8)))
            assert ("pmaddubsw" in product.asm()) == (value == 64)


def test_layers_with_larger_weights_do_not_share_the_plan():
    a = np.full((12, 64), 255, np.uint8)
    small, large = (np.full((64, 32), value, np.int8) for value in (64, 127))
    constants = lw.constant(small), lw.constant(large)
    with lw.options(target="avx2_vnni"):
        lw.matmul.prepare(a, constants[1])  # leaves panels of the same form
    results = lw.jit(lambda x, v, w: (x @ v, x @ w))(a, *constants)
    np.testing.assert_array_equal(results, [exact(a, small), exact(a, large)])
