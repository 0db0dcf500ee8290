"""The gradients of layers whose kernels are multiples of their strides, as deconvolutions' are."""

from functools import partial

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv.backward import all_phases, winograd_plan
from support.arrays import guarded, random_array, scrambled
from support.convolution import backward_data_reference, backward_weights_reference
from support.layers import assert_close
from support.machines import on_any_threads, some_machine

pytestmark = [
    pytest.mark.usefixtures("split_small_work"),
    pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning"),
]


def drawn(rng, x_shape, w_shape, stride, padding, dtype):
    """dy, and the options."""
    sizes = (np.add(x_shape[1:-1], np.sum(padding, 1)) - w_shape[:-2]) // stride + 1
    options = {"stride": stride, "padding": padding, "dilation": [1] * len(stride)}
    return random_array(rng, (x_shape[0], *sizes, w_shape[-1]), dtype), options


@pytest.mark.parametrize(
    ("seed", "impl", "x_shape", "w_shape", "stride", "padding", "dtype"),
    [
        (0, "subpixel", (3, 46, 13, 3), (4, 4, 3, 20), (2, 2), [(1, 1), (1, 1)], "f4"),
        (1, "subpixel", (2, 41, 18, 5), (8, 3, 5, 19), (4, 3), [(6, 1), (0, 2)], "f4"),
        (2, "subpixel", (5, 200, 1), (32, 1, 17), (16,), [(8, 8)], "i1"),
        (3, "subpixel", (5, 5, 4, 6, 3), (2, 3, 4, 3, 8), (2, 1, 2), [(1, 0)] * 3, "f8"),
        (4, "by_rows", (2, 6, 26, 32), (2, 2, 32, 19), (2, 2), [(0, 0)] * 2, "f4"),
        (5, "by_rows", (1, 4, 3, 39, 30), (2, 1, 3, 30, 8), (2, 1, 3), [(0, 0)] * 3, "i1"),
    ],
)
def test_all_phases_at_once(seed, impl, x_shape, w_shape, stride, padding, dtype, monkeypatch):
    monkeypatch.setattr(all_phases, "_PART_BYTES", 2000)
    monkeypatch.setattr(all_phases, "_LAYOUT_COST", 0)  # or narrow vectors would decline
    rng = np.random.default_rng(seed)
    dy, options = drawn(rng, x_shape, w_shape, stride, padding, dtype)
    w, addend = random_array(rng, w_shape, dtype), random_array(rng, x_shape, "i1")
    weights = scrambled(w, rng) if seed in (1, 3) else lw.constant(w)

    def step(dy, addend):
        return lw.conv_backward_data(dy, weights, addend.shape, **options) + addend

    given = scrambled(dy, rng) if seed == 1 else guarded(dy), guarded(addend)
    with some_machine(seed), lw.options(impl=impl):
        found = on_any_threads(partial(lw.jit(step), *given), (1, 3))
    expected = backward_data_reference(dy, w, x_shape, **options) + addend
    np.testing.assert_allclose(found, expected, rtol=0, atol=0 if dtype == "i1" else 1e-4)


@pytest.mark.parametrize(("seed", "kernel"), [(0, (4, 4)), (1, (5, 6))])
def test_the_weights_by_phases(seed, kernel, monkeypatch):
    monkeypatch.setattr(winograd_plan, "_LEAST_GAIN", 1e-3)
    rng, shape = np.random.default_rng(seed), (*kernel, 20, 33)
    x = guarded(random_array(rng, (2, 17, 22, 20), "f4"))
    dy, options = drawn(rng, x.shape, shape, (2, 2), [(1, 1), (3 * seed, 2)], "f4")
    out = np.empty(shape, "f4", order="CF"[seed])
    with lw.options(impl="polyphase"):
        lw.conv_backward_weights(x, guarded(dy), shape, out=out, **options)
    assert_close(out, backward_weights_reference(x, dy, shape, **options), 40)
