"""Convolutions of kinds that have broken other libraries, and the promises about results."""

import math

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv.backward import shares
from lanewise.kernels.conv.winograd import choice
from lanewise.targets.host import host_target
from support.arrays import guarded, random_array
from support.convolution import backward_weights_reference, conv_reference

pytestmark = pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning")
SAME = {"stride": (1, 1), "padding": ((1, 1), (1, 1)), "dilation": (1, 1)}


def ones(*shape):
    return np.ones(shape, np.float32)


def normal(seed, *shape):
    return random_array(np.random.default_rng(seed), shape, np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert abs(actual.astype(np.float64) - expected).max() <= tolerance * abs(expected).max()


def test_padding_wider_than_the_kernel():
    for p in range(100):
        y = lw.conv(ones(6, 4, 32, 32), ones(4, 4, 3, 3), padding=(1, p), layout="channels_first")
        row = 12 * np.convolve(np.pad(np.ones(32), p), np.ones(3), "valid")
        assert (y[:, :, 1:-1] == row).all(), p


def test_wide_kernel():
    y = lw.conv(ones(1, 1, 205794), ones(514, 1, 512), stride=160, layout="channels_first")
    assert y.shape == (1, 514, 1284) and (y == 512).all()


def test_stride_remainder():
    options = {"stride": 3, "padding": 1, "layout": "channels_first"}
    dx = lw.conv_backward_data(ones(1, 3, 10, 10), ones(3, 9, 5, 5), (1, 9, 32, 32), **options)
    assert dx[0, 0, 0, 28:].tolist() == [3, 3, 3, 0]
    assert dx.sum() == 64827


def test_strided_weights():
    x, w = normal(0, 1, 5, 9, 9), normal(1, 3, 3, 5, 7).transpose(3, 2, 1, 0)
    results = [lw.conv(x, v, layout="channels_first") for v in (w, np.ascontiguousarray(w))]
    np.testing.assert_array_equal(*results)


def test_same_padding_puts_the_odd_pixel_after():
    x, w = normal(0, 1, 10, 7, 4), normal(1, 3, 2, 4, 8)
    expected = conv_reference(x, w, (2, 1), ((0, 1), (0, 1)), (1, 1))
    assert_close(lw.conv(x, w, stride=(2, 1), padding="same"), expected)


def test_empty_arrays():
    assert lw.conv(ones(0, 5, 3), ones(2, 3, 4)).shape == (0, 4, 4)
    assert lw.conv(ones(1, 5, 3), ones(2, 3, 0)).shape == (1, 4, 0)
    bias = np.float32([-1, 2])
    for x, w in [(ones(1, 2, 0), ones(3, 0, 2)), (ones(1, 0, 3), ones(1, 3, 2))]:
        out = np.full((1, 2, 2), np.nan, np.float32)
        lw.conv(x, w, padding=1, bias=bias, post=lw.relu, out=out)
        assert out.tolist() == [[[0, 2], [0, 2]]]
    assert not lw.conv_backward_weights(ones(0, 5, 3), ones(0, 4, 4), (2, 3, 4)).any()
    assert not lw.conv_backward_data(ones(1, 4, 0), ones(2, 3, 0), (1, 5, 3)).any()


def test_result_keeps_the_memory_order_of_x():
    x, w = normal(0, 2, 6, 6, 8), normal(1, 16, 8, 1, 1)
    y = lw.conv(x.transpose(0, 3, 1, 2), w, layout="channels_first")
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    y = lw.conv(np.ascontiguousarray(x.transpose(0, 3, 1, 2)), w, layout="channels_first")
    assert y.flags.c_contiguous


def test_out_may_be_the_input():
    x, w = normal(0, 1, 9, 9, 16), normal(1, 3, 3, 16, 16)
    expected = conv_reference(x, w, **SAME)
    assert_close(lw.conv(x, w, padding=1, out=x), expected)


LAYERS = {  # image size, weights, groups, algorithm
    "direct": (23, (3, 3, 10, 40), 1, "direct"),
    "by_taps": (7, (3, 3, 24, 40), 1, "direct"),
    "winograd": (14, (3, 3, 32, 48), 1, "auto"),
    "depthwise": (9, (3, 3, 1, 20), 20, "auto"),
    "grouped": (9, (3, 3, 2, 24), 12, "auto"),
    "few_channels": (12, (3, 3, 3, 20), 1, "auto"),
    "brgemm": (7, (1, 1, 40, 36), 1, "auto"),
}


def layer(name, batch):
    size, w_shape, groups, algorithm = LAYERS[name]
    options = {"padding": w_shape[0] // 2, "groups": groups, "algorithm": algorithm}
    return normal(0, batch, size, size, w_shape[2] * groups), normal(1, *w_shape), options


@pytest.mark.usefixtures("split_small_work")
@pytest.mark.parametrize("name", LAYERS)
def test_bits_depend_on_neither_batch_nor_threads(name):
    x, w, options = layer(name, batch=5)
    w = lw.constant(w)
    with lw.options(threads=1):
        whole = lw.conv.prepare(x, w, **options)
    assert whole.impl.startswith(name)
    for threads, image in [(2, 0), (7, 3), (16, 4)]:
        with lw.options(threads=threads):
            alone = lw.conv(x[image : image + 1], w, **options)
        assert alone.tobytes() == whole.run()[image].tobytes()


@pytest.mark.usefixtures("split_small_work")  # which also forgets the plans
@pytest.mark.parametrize("most_work", [shares.MOST_WORK_PER_TASK, 20_000])
@pytest.mark.parametrize("groups", [1, 16])
def test_weight_gradient_in_shares_does_not_depend_on_threads(groups, most_work, monkeypatch):
    monkeypatch.setattr(shares, "MOST_WORK_PER_TASK", most_work)
    x, dy, w_shape = normal(0, 3, 30, 30, 16), normal(1, 3, 30, 30, 16), (3, 3, 16 // groups, 16)
    results = []
    for threads in (1, 5):
        with lw.options(threads=threads):
            results.append(lw.conv_backward_weights(x, dy, w_shape, padding=1, groups=groups))
    assert results[0].tobytes() == results[1].tobytes()
    assert_close(results[0], backward_weights_reference(x, dy, w_shape, **SAME, groups=groups))


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("name", LAYERS)
def test_bias_and_post_with_broadcast_arguments(name, layout):
    x, w, options = layer(name, batch=2)
    padding = [(options["padding"],) * 2] * 2
    y = conv_reference(x, w, (1, 1), padding, (1, 1), options["groups"])
    bias, residual, by_row = (
        normal(2, w.shape[-1]),
        normal(3, *y.shape),
        normal(4, 1, len(y[0]), 1, 1),
    )
    expected = np.maximum(y + bias + residual, 0) * by_row
    if layout == "channels_first":
        images = (
            np.ascontiguousarray(a.transpose(0, 3, 1, 2)) for a in (x, residual, by_row, expected)
        )
        x, residual, by_row, expected = images
        w = np.ascontiguousarray(w.transpose(3, 2, 0, 1))

    def post(y, residual, by_row):
        return lw.relu(y + residual) * by_row

    options |= {"bias": bias, "post": post, "post_args": (residual, by_row), "layout": layout}
    assert_close(lw.conv(x, w, **options), expected)


def test_transposed_convolution_applies_bias_where_no_tap_lands():
    bias = np.float32([1, -5])
    dx = lw.conv_backward_data(ones(1, 2, 3), ones(1, 2, 3), (1, 4, 2), stride=3, bias=bias)
    assert dx.tolist() == [[[4, -2], [1, -5], [1, -5], [4, -2]]]


@pytest.mark.parametrize("name", ["direct", "by_taps", "depthwise", "grouped", "few_channels"])
def test_nan_reaches_only_its_windows_and_its_group(name):
    x, w, options = layer(name, batch=2)
    x[0, 0, -1, 2] = np.nan
    expected = conv_reference(x, w, **SAME, groups=options["groups"])
    np.testing.assert_array_equal(np.isnan(lw.conv(x, w, **options)), np.isnan(expected))


@pytest.mark.parametrize(("size", "channels"), [(28, 64), (16, 1024), (6, 128)])
@pytest.mark.parametrize("offset", [0, 3])
def test_winograd_error(size, channels, offset):
    x, w = normal(0, 1, size, size, channels) + offset, normal(1, 3, 3, channels, 32)
    y = lw.conv(x, lw.constant(w), padding=1, algorithm="winograd")
    assert_close(y, conv_reference(x, w, **SAME), tolerance=1e-5)


@pytest.mark.parametrize(
    ("kernel", "stride", "image"),
    [
        *[((3, 3), (2, 2), (31, 32)), ((5, 5), (2, 2), (24, 29)), ((4, 4), (2, 2), (20, 22))],
        *[((3, 5), (1, 2), (16, 35)), ((1, 5), (2, 2), (9, 64)), ((5, 5), (2, 2), (16, 16))],
        *[((5, 5), (1, 1), (12, 13)), ((2, 2), (1, 1), (25, 25)), ((4, 4), (1, 1), (18, 17))],
        *[((7, 7), (1, 1), (17, 18)), ((1, 6), (1, 1), (9, 32)), ((7, 6), (2, 2), (36, 40))],
    ],
)
def test_error_of_the_other_winograd_filters(kernel, stride, image, monkeypatch):
    # Whether the filters pay on so small an image depends on the width of the host's vectors.
    monkeypatch.setattr(choice, "_why_no_gain", lambda tiling: None)
    x, w = normal(0, 1, *image, 60) + 1, normal(1, *kernel, 60, 72)
    padding = [(k // 2, (k - 1) // 2) for k in kernel]
    primitive = lw.conv.prepare(x, lw.constant(w), stride=stride, padding=padding)
    assert primitive.impl.startswith("polyphase" if 2 in stride else "winograd")
    assert_close(primitive.run(), conv_reference(x, w, stride, padding, (1, 1)), tolerance=1e-5)


@pytest.mark.parametrize(
    ("kernel", "padding", "order"),
    [((7, 7), [(3, 3)] * 2, (0, 1, 2, 3)), ((6, 7), [(2, 5), (0, 1)], (0, 3, 1, 2))],
)
def test_a_first_layer_takes_blocks_of_pixels_as_channels(kernel, padding, order):
    x = guarded(np.ascontiguousarray(normal(0, 2, 46, 52, 3).transpose(order)))
    x = x.transpose(np.argsort(order))
    for seed in (1, 2):  # the second weights must not get what was derived from the first
        w = normal(seed, *kernel, 3, 64)
        primitive = lw.conv.prepare(x, lw.constant(w), stride=2, padding=padding)
        assert primitive.impl.startswith("polyphase")
        assert_close(primitive.run(), conv_reference(x, w, (2, 2), padding, (1, 1)))


@pytest.mark.parametrize("width", [9, 37])
@pytest.mark.parametrize("post", [None, lw.tanh])
def test_dilated_depthwise_strips_interleave(width, post):
    x, w = normal(0, 2, 7, width, 44), normal(1, 3, 3, 1, 44)
    y = conv_reference(x, w, (1, 1), [(2, 2), (2, 2)], (2, 2), groups=44)
    assert_close(
        lw.conv(x, w, padding=2, dilation=2, groups=44, post=post), np.tanh(y) if post else y
    )


L2_MIB = math.ceil(host_target().l2_bytes / 2**20)  # what is large depends on it


@pytest.mark.parametrize(
    ("x_shape", "dilation", "algorithm"),
    [
        ((21, 40, 40, 24), 1, "auto"),
        ((1, 190 * L2_MIB, 101, 24), 2, "winograd"),
        ((2, 20_011, 24), 1, "auto"),
    ],
)
def test_large_images_are_copied_in_parts_without_changing_a_bit(x_shape, dilation, algorithm):
    rank = len(x_shape) - 2
    x, w = normal(0, *x_shape), normal(1, *[3] * rank, 24, 16)
    planes = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 1)), 1, -1)
    options = {"padding": 1, "dilation": dilation, "algorithm": algorithm}
    with lw.options(threads=2):
        in_parts = lw.conv.prepare(planes, lw.constant(w), **options)
    assert "x is copied to dense channels, in" in in_parts.explain()
    np.testing.assert_array_equal(in_parts.run(), lw.conv(x, lw.constant(w), **options))
    assert_close(
        in_parts.run(), conv_reference(x, w, [1] * rank, [(1, 1)] * rank, [dilation] * rank)
    )


@pytest.mark.parametrize(("size", "order"), [(7, (0, 1, 2, 3)), (18, (3, 2, 0, 1))])
def test_winograd_tasks_transform_large_plain_weights(size, order):
    """The second image has 25 tiles, so that some strips are two short of the tallest."""
    x, w = normal(0, 1, size, size, 150 * L2_MIB), normal(1, 3, 3, 150 * L2_MIB, 75)
    w = np.ascontiguousarray(w.transpose(order)).transpose(np.argsort(order))
    with lw.options(threads=1):
        primitive = lw.conv.prepare(
            x, guarded(w) if size == 7 else w, padding=1, algorithm="winograd"
        )
    assert "each task transforms its weights" in primitive.explain()
    assert_close(primitive.run(), conv_reference(x, w, **SAME))
    with lw.options(threads=64):
        assert lw.conv(x, w, padding=1, algorithm="winograd").tobytes() == primitive.run().tobytes()


def test_prefetching_depthwise_layer_with_a_residual():
    x, w, skip = (
        guarded(normal(0, 1, 45, 47, 100)),
        normal(1, 3, 3, 1, 100),
        normal(2, 1, 45, 47, 100),
    )
    with lw.options(threads=1):
        y = lw.conv.prepare(x, w, padding=1, groups=100, post=np.add, post_args=(skip,))
    assert "prefetch" in y.asm() or "prfm" in y.asm()
    assert_close(y.run(), conv_reference(x, w, **SAME, groups=100) + skip)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_16_bit_floats_sum_in_f32(dtype):
    x, w = np.ones((1, 4, 4, 1024), dtype), np.ones((2, 2, 1024, 8), dtype)
    y = lw.conv(x, w)
    assert y.dtype == dtype and (y == 4096).all()


@pytest.mark.parametrize(("channels", "groups", "taps"), [(2, 1, 2), (16, 16, 2), (16, 16, 301)])
def test_bytes_do_not_saturate_or_round(channels, groups, taps):
    x = np.full((1, taps, channels), 255, np.uint8)
    y = lw.conv(x, np.full((taps, channels // groups, 16), 255, np.uint8), groups=groups)
    assert y.dtype == np.int32 and (y == 255 * 255 * taps * channels // groups).all()


@pytest.mark.parametrize(
    ("layout", "groups", "padding"),
    [("channels_last", 1, 1), ("channels_first", 2, 2), ("channels_last", 12, 0)],
)
def test_quantized_padding_stands_for_the_zero_point(layout, groups, padding):
    rng = np.random.default_rng(0)
    x = random_array(rng, (2, 6, 7, 12), np.uint8)
    w = random_array(rng, (3, 3, 12 // groups, 24), np.int8)
    x_scale = np.float32([0.5, 0.25]).reshape(2, 1, 1, 1)
    w_scale, w_zero = rng.random((1, 1, 1, 24), np.float32), random_array(rng, (1, 1, 1, 24), "i1")
    real_x, real_w = (x - 131.0) * x_scale, (w - w_zero.astype(float)) * w_scale
    expected = conv_reference(real_x, real_w, (1, 2), ((padding, padding), (0, 0)), (1, 1), groups)
    if layout == "channels_first":
        x, expected = x.transpose(0, 3, 1, 2), expected.transpose(0, 3, 1, 2)
        w, w_scale, w_zero = (a.transpose(3, 2, 0, 1) for a in (w, w_scale, w_zero))
    operands = lw.quantized(x, x_scale, 131), lw.quantized(lw.constant(w), w_scale, w_zero)
    y = lw.conv(*operands, stride=(1, 2), padding=(padding, 0), groups=groups, layout=layout)
    assert y.dtype == np.float32
    assert_close(y, expected, 1e-6)


def test_an_int8_layer_reads_and_writes_bytes():
    rng = np.random.default_rng(0)
    x, w = random_array(rng, (1, 8, 8, 16), "u1"), random_array(rng, (3, 3, 16, 24), "i1")
    operands = lw.quantized(x, 0.5, 7), lw.quantized(lw.constant(w), 0.25)
    y = lw.conv(*operands, padding=1, post=lambda y: lw.quantize(lw.relu(y), 128.0, 3, np.uint8))
    real = conv_reference((x - 7.0) * 0.5, w * 0.25, **SAME)
    assert y.dtype == np.uint8
    np.testing.assert_array_equal(y, np.clip(np.rint(np.maximum(real, 0) / 128) + 3, 0, 255))


def test_float_images_with_quantized_weights():
    x, w = normal(0, 1, 8, 8, 16), random_array(np.random.default_rng(1), (3, 3, 16, 24), "i1")
    scale = abs(normal(2, 24))
    y = lw.conv(x, lw.quantized(lw.constant(w), scale, 5), padding=1)
    assert_close(y, conv_reference(x, (w - 5.0) * scale, **SAME))
