"""Exact sums of bytes, where small weights or a zero point take a faster way."""

from contextlib import nullcontext

import numpy as np
import pytest

import lanewise as lw
from support.convolution import backward_data_reference, conv_reference
from support.emulation import emulated_targets
from support.targets import RUNNABLE


@pytest.mark.parametrize(("size", "inputs", "kernel"), [(5, 130, 3), (20, 22, 3), (40, 3, 7)])
def test_small_weights_are_summed_in_pairs_and_larger_ones_are_not(size, inputs, kernel):
    """Two products of 255 and 64 fit 16 bits, and two of 255 and 65 do not."""
    rng = np.random.default_rng(size)
    x = rng.choice(np.uint8([255, 255, 0, 7]), (2, size, size, inputs))
    geometry = {"stride": [2, 2], "padding": [(1, 2), (1, 1)], "dilation": [1, 1]}
    for largest in (64, 65, 64):
        w = rng.choice(np.int8([largest, -largest, 3]), (kernel, kernel, inputs, 40))
        with nullcontext() if "avx2" in RUNNABLE else emulated_targets(), lw.options(target="avx2"):
            primitive = lw.conv.prepare(x, lw.constant(w), algorithm="direct", **geometry)
            np.testing.assert_array_equal(primitive.run(), conv_reference(x, w, **geometry))
        assert ("pmaddubsw" in primitive.explain()) == (largest == 64)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_large_image_is_padded_with_its_zero_point(layout, is_dynamic):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 50, 47, 5), "u1"), rng.integers(-128, 128, (3, 4, 5, 6), "i1")
    geometry = {"stride": [1, 1], "padding": [(1, 2), (0, 3)], "dilation": [2, 1]}
    expected = conv_reference(x.astype(int) - 131, w.astype(int) + 5, **geometry)
    if layout == "channels_first":
        x, expected = x.transpose(0, 3, 1, 2), expected.transpose(0, 3, 1, 2)
        w = w.transpose(3, 2, 0, 1)
    weights = lw.quantized(lw.constant(w), 1.0, -5)

    def layer(x):
        return lw.conv(lw.quantized(x, 1.0, 131), weights, layout=layout, **geometry)

    np.testing.assert_array_equal(lw.jit(layer, dynamic=is_dynamic)(x), expected)


@pytest.mark.parametrize("first", [False, True], ids=["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("groups", "varying"), [(1, (3, 1)), (2, (3, 1)), (2, (1, 1)), (6, (3, 6)), (6, (1, 6))]
)
def test_a_transposed_convolution_takes_scales_and_zero_points(groups, varying, first):
    """With a stride, each phase of the result meets other taps, and so has its own correction."""
    rng = np.random.default_rng(groups)
    x, w = rng.integers(0, 256, (2, 4, 5, 6), "u1"), rng.integers(-128, 128, (3, 2, 3, 6), "i1")
    image = x, np.float32([0.5, 2]).reshape(2, 1, 1, 1), np.uint8([7, 200]).reshape(2, 1, 1, 1)
    scales = rng.choice(np.float32([0.25, 1, 4]), (1, 1, *varying))
    weights = w, scales, rng.integers(-9, 9, scales.shape, "i1")
    geometry = {"stride": [2, 3], "padding": [(1, 0), (0, 1)], "dilation": [1, 2], "groups": groups}
    shape = (2, 8, 14, 3 * groups)
    real = [(values.astype(float) - zero) * scale for values, scale, zero in (image, weights)]
    expected = backward_data_reference(*real, shape, **geometry)
    if first:
        image = [each.transpose(0, 3, 1, 2) for each in image]
        weights = [each.transpose(3, 2, 0, 1) for each in weights]
        expected, geometry["layout"] = expected.transpose(0, 3, 1, 2), "channels_first"
    operands = lw.quantized(*image), lw.quantized(*weights)
    found = lw.conv_backward_data(*operands, expected.shape, **geometry)
    np.testing.assert_array_equal(found, expected.astype(np.float32), strict=True)
