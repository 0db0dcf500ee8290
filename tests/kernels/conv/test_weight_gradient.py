"""The gradient of the weights: Winograd's filters, and results in any order of axes."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv.backward import shares, winograd_plan
from support.arrays import guarded, random_array, scrambled
from support.convolution import backward_weights_reference
from support.layers import FLOATS, assert_close
from support.machines import on_any_threads, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")

KERNELS = [(3, 3), (3, 3), (3,), (5, 5), (2, 3), (1, 3), (1, 4, 3), (7, 1), (3, 3), (1, 1), (1,)]
ORDERS = [(0, 1, 2), (2, 1, 0), (2, 0, 1)]  # of the taps, the inputs and the outputs in memory


@pytest.mark.parametrize("seed", range(14))
def test_any_layer_into_any_order(seed, monkeypatch):
    rng, kernel = np.random.default_rng(seed), KERNELS[seed % len(KERNELS)]
    monkeypatch.setattr(winograd_plan, "_LEAST_GAIN", 1e-3)
    monkeypatch.setattr(shares, "_FEW_WEIGHTS", 100)
    if seed % 3 == 0:
        monkeypatch.setattr(shares, "MOST_WORK_PER_TASK", 2_000_000)
    rank, groups, dtype = len(kernel), int(rng.choice([1, 1, 2])), FLOATS[rng.integers(len(FLOATS))]
    inputs, outputs = rng.choice([9, 32, 64, 70, 130], 2).tolist()
    stride = [int(rng.integers(1, 3)) if taps in (1, 7) else 1 for taps in kernel]
    padding = [rng.integers(0, taps, 2).tolist() for taps in kernel]
    options = {"stride": stride, "padding": padding, "dilation": [1] * rank, "groups": groups}
    image = np.add(kernel, rng.integers(0, [600, 40, 9][rank - 1], rank))
    x = random_array(rng, (rng.integers(1, 4), *image, groups * inputs), dtype)
    shape = (*kernel, inputs, groups * outputs)
    sizes = (image + np.sum(padding, 1) - kernel) // stride + 1
    dy = random_array(rng, (len(x), *sizes, shape[-1]), dtype)
    parts = [range(rank), [rank], [rank + 1]]
    order = [axis for part in ORDERS[seed % 3] for axis in parts[part]]
    out = guarded(np.ones([shape[axis] for axis in order], dtype)).transpose(np.argsort(order))
    step = lw.jit(lambda x, dy, w: w - lw.conv_backward_weights(x, dy, shape, **options))
    arrays = scrambled(x, rng), scrambled(dy, rng), np.ones_like(out)
    with some_machine(seed // 2), lw.options(impl="winograd" if 1 < max(kernel) < 6 else ()):
        found = on_any_threads(lambda: step(*arrays, out=out).copy(), (1, 3))
    assert_close(found, 1 - backward_weights_reference(x, dy, shape, **options), 40)


def test_winograd_serves_unless_direct_sums_are_asked_for():
    x, dy = np.random.default_rng(0).integers(-4, 5, (2, 2, 16, 16, 64)).astype(np.float32)
    w = np.zeros((3, 3, 64, 64), np.float32)
    exact = backward_weights_reference(x, dy, w.shape, (1, 1), [(1, 1)] * 2, (1, 1))
    assert "winograd" in lw.conv_backward_weights.prepare(x, dy, w.shape, padding=1).impl
    direct = lw.vjp(lambda x, w: lw.conv(x, w, padding=1, algorithm="direct"))
    np.testing.assert_array_equal(direct(x, w, dy)[1], exact)
    asked = lw.conv_backward_weights(x, dy, w.shape, padding=1, algorithm="direct")
    np.testing.assert_array_equal(asked, exact)
    with lw.options(strict_floats=True):
        np.testing.assert_array_equal(lw.conv_backward_weights(x, dy, w.shape, padding=1), exact)
