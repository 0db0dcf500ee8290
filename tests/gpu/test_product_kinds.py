"""Products of integers and of quantised weights, and the gradients of a convolution."""

import numpy as np
import pytest

import lanewise as lw
from support import gpu_tools
from support.arrays import random_array, scrambled
from support.block_weights import error_bound, random_weights
from support.convolution import backward_data_reference, backward_weights_reference, conv_reference
from support.gpu_checks import assert_close, f64


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_wide_integers_wrap_as_numpys_do(gpu, dtype):
    rng, limits = np.random.default_rng(3), np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, s, dtype) for s in ((2, 9, 37), (37, 11)))
    np.testing.assert_array_equal(lw.matmul(a, b), a @ b, strict=True)


def test_quantised_sums_are_exact_beyond_the_digits_of_f32(opencl):
    rng = np.random.default_rng(4)
    x = rng.integers(200, 256, (1, 3, 4, 96), np.uint8)
    w = rng.integers(100, 128, (3, 3, 96, 5), np.int8)
    geometry = (1, 1), [(1, 1)] * 2, (1, 1)
    exact = conv_reference(x, w, *geometry)
    assert exact.max() > 2**24
    np.testing.assert_array_equal(lw.conv(x, w, padding=1), exact)
    y = lw.conv(lw.quantized(x, 0.5, 228), lw.quantized(lw.constant(w), 0.25, 113), padding=1)
    centred = conv_reference(x.astype(int) - 228, w.astype(int) - 113, *geometry)
    np.testing.assert_array_equal(y, centred / 8)


@pytest.mark.parametrize("name", ["q4_0", "q5_k", "q6_k", "uint4", "uint8", "mixed"])
def test_block_weights(nvidia, name):
    rng = np.random.default_rng(5)
    w, x = random_weights(rng, name, 300, 19), random_array(rng, (3, 300), np.float32)
    assert (abs(lw.matmul(x, w.operand) - f64(x) @ w.floats) <= error_bound(x, w, "highest")).all()


def test_block_weights_stay_packed_on_the_device(gpu, monkeypatch):
    kept, keep = [], gpu.device.keep
    monkeypatch.setattr(gpu.device, "keep", lambda *a: kept.append(a[0].size) or keep(*a))
    rng = np.random.default_rng(6)
    w, x = random_weights(rng, "q5_1", 128, 32), random_array(rng, (3, 128), np.float16)
    primitive = lw.matmul.prepare(x, w.operand)
    assert ("tiled" in primitive.impl) == (gpu.name == "opencl")
    assert (abs(primitive.run() - f64(x) @ w.floats) <= 2**-10 * abs(f64(x)) @ w.sizes).all()
    assert kept == [w.operand.nbytes]


def check_gradients(rng, dtype, x_shape, w_shape, first, **geometry):
    x, w = random_array(rng, x_shape, dtype), random_array(rng, w_shape, dtype)
    dy = random_array(rng, conv_reference(x, w, **geometry).shape, dtype)
    bias = random_array(rng, x_shape[-1], dtype)
    dx = backward_data_reference(dy, w, x_shape, **geometry) + f64(bias)
    dw = backward_weights_reference(x, dy, w_shape, **geometry)
    if first:
        x, dy, dx = (np.moveaxis(each, -1, 1) for each in (x, dy, dx))
        w, dw = (np.moveaxis(each, (-1, -2), (0, 1)) for each in (w, dw))
        x, dy, w = scrambled(x, rng), scrambled(dy, rng), lw.constant(w.copy())
    geometry |= {"layout": "channels_first" if first else "channels_last"}
    result = lw.conv_backward_data(dy, w, dx.shape, bias=bias, **geometry)
    assert_close(result, dx, dtype, scale=w.size / x_shape[-1])
    assert_close(lw.conv_backward_weights(x, dy, dw.shape, **geometry), dw, dtype, scale=dy.size)


def test_gradients_of_convolution_with_any_geometry(gpu):
    dtype = np.float32 if gpu.name == "opencl" else np.float16
    rng = np.random.default_rng(np.dtype(dtype).num)
    for _ in gpu.trials(2):
        rank, groups = rng.integers(1, 3), int(rng.choice([1, 2]))
        inner, outer = rng.choice([1, 3, 8], 2)
        kernel, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (4, 4, 3))
        sizes = [
            (k - 1) * d + int(rng.integers(1, 6)) for k, d in zip(kernel, dilation, strict=True)
        ]
        check_gradients(
            rng,
            dtype,
            (int(rng.integers(1, 3)), *sizes, int(groups * inner)),
            (*kernel, int(inner), int(groups * outer)),
            rng.integers(2),
            stride=stride,
            padding=[tuple(pair) for pair in rng.integers(0, 4, (rank, 2)).tolist()],
            dilation=dilation,
            groups=groups,
        )


def test_work_groups_share_a_sum_over_many_pixels(gpu):
    rng = np.random.default_rng(7)
    x, dy = (random_array(rng, (3, 350, 8), np.float16) for _ in range(2))
    primitive = lw.conv_backward_weights.prepare(x, dy, (3, 8, 8), padding=1)
    assert "they share each sum" in primitive.explain()
    expected = backward_weights_reference(x, dy, (3, 8, 8), [1], [(1, 1)], [1])
    assert_close(primitive.run(), expected, np.float16, scale=1050)


def test_gradients_of_a_depthwise_convolution(nvidia):
    geometry = {"stride": [2, 1], "padding": [(1, 0), (2, 1)], "dilation": [1, 2], "groups": 4}
    shapes = (2, 5, 4, 4), (3, 2, 1, 8)
    check_gradients(np.random.default_rng(8), np.float32, *shapes, True, **geometry)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_weights_gradient_fills_the_tensor_cores_without_spills(architecture):
    x = np.zeros((32, 14, 14, 256), np.float16)
    with lw.options(target=f"cuda+{architecture}"):
        primitive = lw.conv_backward_weights.prepare(x, x, (3, 3, 256, 256), padding=1)
    assert "mma" in primitive.impl and "they share each sum" in primitive.explain()
    gpu_tools.assert_plan_assembles(primitive)
