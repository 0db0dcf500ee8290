"""The real machine code of `avx512_bf16` and `avx2_vnni`, run by Bochs: matmul and convolution."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array
from support.bochs import rules_of, tuned_target
from support.convolution import (
    backward_data_reference,
    backward_weights_reference,
    conv_reference,
)
from support.layers import assert_close
from support.products import BF16, assert_product_close, reference_matmul

INTEL, ZEN = ("avx512_bf16", "sapphirerapids"), ("avx512_bf16", "znver4")
VEX = ("avx2_vnni", "alderlake")
BYTES = list(itertools.product(["u1", "i1"], repeat=2))


def operand(rng, shape, dtype):
    return guarded(random_array(rng, shape, dtype))


def name_of(value):
    return "-".join(map(str, value)) if isinstance(value, tuple) else value


def check_products(pair, rng):
    """From 24 rows on, what flipped signs add is measured apart from the tiles."""
    a, b = operand(rng, (31, 71), pair[0]), operand(rng, (71, 83), pair[1])
    constant = lw.constant(b)
    for rows, weights in ((31, b), (31, constant), (3, b), (1, constant)):
        left = a[-rows:]
        assert_product_close(lw.matmul(left, weights), reference_matmul(left, b), left, b)
    column = operand(rng, (71, 1), pair[1])
    assert_product_close(lw.matmul(a, column), reference_matmul(a, column), a, column)


@pytest.mark.parametrize("machine", [INTEL, ZEN], ids=name_of)
def test_a_product_of_bf16(machine, rng, ran):
    with tuned_target(*machine):
        check_products((BF16, BF16), rng)
    assert {"vdpbf16ps", "vcvtneps2bf16"} <= rules_of(ran)


@pytest.mark.parametrize("machine", [INTEL, VEX], ids=name_of)
@pytest.mark.parametrize("pair", [("f2", "f2"), ("f4", BF16), ("f4", "f2")], ids=name_of)
def test_a_product_with_widened_weights(pair, machine, rng, ran):
    with tuned_target(*machine):
        check_products(pair, rng)
    assert "vdpbf16ps" not in rules_of(ran)


@pytest.mark.parametrize("machine", [ZEN, VEX], ids=name_of)
@pytest.mark.parametrize("pair", BYTES, ids=name_of)
def test_a_product_of_bytes(pair, machine, rng, ran):
    with tuned_target(*machine):
        check_products(pair, rng)
    assert "vpdpbusd" in rules_of(ran)


def test_an_odd_depth_does_not_pair_with_the_next_row(rng, ran):
    """Zero times a neighbour's infinity would be NaN."""
    a, b = operand(rng, (14, 37), BF16), operand(rng, (37, 21), BF16)
    a[1::2] = np.inf
    with tuned_target(*ZEN):
        for weights in (b, lw.constant(b)):
            assert_product_close(lw.matmul(a, weights)[::2], reference_matmul(a[::2], b), a[::2], b)


def quantized(rng, shape, dtype, per, wrap=guarded):
    """An operand and the f64 array that it stands for. `per` is the parameters' shape."""
    values = random_array(rng, shape, dtype)
    scale, zero = rng.uniform(0.01, 0.02, per).astype("f4"), random_array(rng, per, dtype)
    return lw.quantized(wrap(values), scale, zero), (values.astype("f8") - zero) * scale


def to_bytes(y):
    return lw.quantize(lw.relu(y), 0.25, 3, np.uint8)


def assert_bytes_of(result, real):
    assert result.dtype == np.uint8
    assert abs(result - (np.maximum(real, 0) / 0.25 + 3).clip(0, 255)).max() <= 0.501


@pytest.mark.parametrize("machine", [INTEL, VEX], ids=name_of)
@pytest.mark.parametrize("rows, dtype, wrap", [(5, "u1", guarded), (27, "i1", lw.constant)])
def test_a_quantized_product(rows, dtype, wrap, machine, rng, ran):
    a, real_a = quantized(rng, (rows, 71), dtype, (rows, 1))
    b, real_b = quantized(rng, (71, 37), "i1", (37,), wrap)
    with tuned_target(*machine):
        assert_bytes_of(lw.matmul(a, b, post=to_bytes), reference_matmul(real_a, real_b))
    assert "vpdpbusd" in rules_of(ran)


@pytest.mark.parametrize("machine", [ZEN, VEX], ids=name_of)
def test_a_quantized_convolution(machine, rng, ran):
    x, real_x = quantized(rng, (1, 6, 7, 13), "u1", (1, 1, 1, 1))
    w, real_w = quantized(rng, (3, 3, 13, 21), "i1", (21,), lw.constant)
    with tuned_target(*machine):
        result = lw.conv(x, w, padding=1, post=to_bytes)
    assert_bytes_of(result, conv_reference(real_x, real_w, (1, 1), [(1, 1)] * 2, (1, 1)))
    assert "vpdpbusd" in rules_of(ran)


LAYERS = {  # the image, input channels of a group, output channels, groups, stride, implementation
    "direct": ((7, 9), 19, 37, 1, 1, "direct"),
    "first_layer": ((7, 9), 3, 37, 1, 2, "direct"),
    "one_channel": ((7, 9), 1, 21, 1, 1, "few_channels"),
    "wide_groups": ((7, 9), 9, 34, 2, 2, "direct"),
    "grouped": ((7, 9), 4, 36, 9, 1, "grouped"),
    "depthwise": ((7, 9), 1, 37, 37, 2, "depthwise"),
    "small_image": ((3, 4), 71, 37, 1, 1, "by_taps"),
}
WITHOUT_DOTS = ("one_channel", "depthwise")  # they have no channels to sum


def layer(name, types, rng):
    image, inputs, outputs, groups, stride, _ = LAYERS[name]
    x = operand(rng, (1, *image, inputs * groups), types[0])
    w = operand(rng, (3, 3, inputs, outputs), types[1])
    geometry = {"stride": (stride, stride), "padding": [(1, 1)] * 2, "dilation": (1, 1)}
    return x, w, geometry | {"groups": groups}


@pytest.mark.parametrize("machine", [INTEL, ZEN], ids=name_of)
@pytest.mark.parametrize("name", LAYERS)
def test_a_convolution_of_bf16_in_each_direction(name, machine, rng, ran, settle_by_taps):
    settle_by_taps(LAYERS[name][-1])
    x, w, geometry = layer(name, (BF16, BF16), rng)
    y = conv_reference(x, w, **geometry)
    dy = operand(rng, y.shape, BF16)
    with tuned_target(*machine):
        forward = lw.conv.prepare(x, w, **geometry)
        assert forward.impl.startswith(LAYERS[name][-1])
        assert_close(forward.run(), y)
        assert "vdpbf16ps" in rules_of(ran) or name in WITHOUT_DOTS
        # These are in f32, where bf16's rounding cannot hide a wrong term.
        dx = lw.conv_backward_data(dy, w, x.shape, dtype="f4", **geometry)
        dw = lw.conv_backward_weights(x, dy, w.shape, dtype="f4", **geometry)
    assert_close(dx, backward_data_reference(dy, w, x.shape, **geometry))
    assert_close(dw, backward_weights_reference(x, dy, w.shape, **geometry))


@pytest.mark.parametrize("machine", [INTEL, VEX], ids=name_of)
@pytest.mark.parametrize(
    "name, pair",
    [*(("direct", pair) for pair in BYTES), *zip([*LAYERS][1:], itertools.cycle(BYTES[1:]))],
    ids=name_of,
)
def test_a_convolution_of_bytes(name, pair, machine, rng, ran, settle_by_taps):
    settle_by_taps(LAYERS[name][-1])
    x, w, geometry = layer(name, pair, rng)
    with tuned_target(*machine):
        forward = lw.conv.prepare(x, lw.constant(w) if pair[0] == "u1" else w, **geometry)
        np.testing.assert_array_equal(forward.run(), conv_reference(x, w, **geometry))
    # With one channel of bytes, a dot takes several taps of a row.
    assert forward.impl.startswith("direct" if name == "one_channel" else LAYERS[name][-1])
    assert "vpdpbusd" in rules_of(ran) or name == "depthwise"
