"""Pooling, its gradients, depthwise convolution and resizing."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.gpu import depthwise_plan
from lanewise.ops.backward.pools import avg_pool_backward, max_pool_backward
from support.arrays import random_array, scrambled
from support.convolution import conv_reference
from support.gpu_checks import BF16, FLOATS, assert_close, f64


def random_windows(rng, longest=4):
    """The image's sizes, the kernel's, and the options."""
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel = rng.integers(1, [0, 3 * longest, longest + 1, 4][rank], rank)
    dilation, padding = rng.choice([1, 1, 2], rank), rng.integers(0, 3, (rank, 2))
    least = np.maximum((kernel - 1) * dilation + 1 - padding.sum(1), 1)
    options = {
        "stride": tuple(rng.choice([1, 1, 2, 3], rank).tolist()),
        "padding": tuple(map(tuple, padding.tolist())),
        "dilation": tuple(dilation.tolist()),
    }
    return (least + rng.integers(0, 12 // rank, rank)).tolist(), tuple(kernel.tolist()), options


def pixels_of(image, kernel, stride, padding, dilation):
    """`[*outputs, taps]`: the number of each tap's pixel, or -1 in the padding."""
    numbers = np.pad(np.arange(np.prod(image)).reshape(image), padding, constant_values=-1)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(numbers, spans)
    windows = windows[tuple(slice(None, None, step) for step in (*stride, *dilation))]
    return windows.reshape(*windows.shape[: len(image)], -1)


def taps_of(x, pixels, fill):
    """`[batch, *outputs, taps, channels]`."""
    taps = f64(x).reshape(len(x), -1, x.shape[-1])[:, pixels]
    return np.where(pixels[..., None] < 0, fill, taps)


def laid_out(rng, function, *images):
    """`function(layout, *images)`, in either layout and with any strides, as channels last."""
    if rng.random() < 0.6:
        return np.asarray(function("channels_last", *[scrambled(x, rng) for x in images]))
    planes = [scrambled(np.moveaxis(x, -1, 1), rng) for x in images]
    return np.moveaxis(function("channels_first", *planes), 1, -1)


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pools_of_any_geometry(gpu, kind):
    for seed in gpu.trials(4):
        rng = np.random.default_rng([seed, len(gpu.name)])
        (image, kernel, options), dtype = random_windows(rng), FLOATS[seed % 3]
        x = random_array(rng, (2, *image, rng.choice([3, 8, 16])), dtype)
        x.flat[5] = np.nan
        pixels = pixels_of(image, kernel, **options)
        if kind == "max":
            expected = taps_of(x, pixels, -np.inf).max(-2)
        else:
            options["count_padding"] = counts = bool(rng.integers(2))
            with np.errstate(invalid="ignore"):
                expected = (
                    taps_of(x, pixels, 0).sum(-2) / ((pixels >= 0) | counts).sum(-1)[..., None]
                )

        def pooled(layout, x, kernel=kernel, options=options):
            pool = getattr(lw, f"{kind}_pool")
            return lw.jit(lambda x: -pool(x, kernel, layout=layout, **options))(x)

        assert_close(laid_out(rng, pooled, x), -expected, dtype, scale=1)


def test_pools_of_bytes_whose_last_window_hangs_over(gpu):
    x = np.random.default_rng(0).integers(-128, 128, (1, 5, 16), np.int8)
    parts = x[:, :2], x[:, 2:4], x[:, 4:]
    both = lw.jit(lambda x: [pool(x, 2, ceil_mode=True) for pool in (lw.max_pool, lw.avg_pool)])
    largest, mean = both(x)
    np.testing.assert_array_equal(largest, np.stack([part.max(1) for part in parts], 1))
    np.testing.assert_array_equal(mean, np.stack([part.mean(1).round() for part in parts], 1))


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_gradients_of_pools(gpu, kind):
    for seed in gpu.trials(2):
        rng = np.random.default_rng([seed, len(gpu.name), 1])
        image, kernel, options = random_windows(rng)
        x = rng.integers(-2, 3, (2, *image, rng.choice([3, 8]))).astype(np.float32)  # with ties
        pixels = pixels_of(image, kernel, **options)
        dy = random_array(rng, (2, *pixels.shape[:-1], x.shape[-1]), np.float32)
        shares = 1 / pixels.shape[-1] + np.zeros((*pixels.shape, 1))
        if kind == "max":
            winners = taps_of(x, pixels, -np.inf).argmax(-2, keepdims=True)
            shares = winners == np.arange(pixels.shape[-1])[:, None]
        expected = np.zeros((2, np.prod(image) + 1, x.shape[-1]))  # the last takes the padding's
        np.add.at(expected, (slice(None), pixels), shares * dy[..., None, :])

        def gradient(layout, dy, x, kernel=kernel, options=options):
            if kind == "max":
                return lw.jit(
                    lambda dy, x: max_pool_backward(dy, x, kernel, layout=layout, **options)
                )(dy, x)
            return lw.jit(
                lambda dy: avg_pool_backward(dy, x.shape, kernel, layout=layout, **options)
            )(dy)

        assert_close(
            laid_out(rng, gradient, dy, x), expected[:, :-1].reshape(x.shape), np.float32, 4
        )


def test_depthwise_convolutions_of_any_geometry(gpu, monkeypatch):
    monkeypatch.setattr(depthwise_plan, "ENOUGH_THREADS", 1)
    for seed in gpu.trials(6):
        rng = np.random.default_rng([seed, len(gpu.name), 2])
        (image, kernel, options), dtype = random_windows(rng), FLOATS[seed % 3]
        groups, multiplier = int(rng.choice([3, 8, 16])), int(rng.choice([1, 1, 1, 2]))
        x = random_array(rng, (2, *image, groups), dtype)
        w = random_array(rng, (*kernel, 1, groups * multiplier), dtype)
        bias = random_array(rng, groups * multiplier, dtype)
        expected = np.maximum(conv_reference(x, w, **options, groups=groups) + f64(bias), 0)
        options |= {"groups": groups, "bias": bias, "post": lw.relu}

        def convolved(layout, x, w=w, options=options, rng=rng):
            w = w if layout == "channels_last" else np.moveaxis(w, (-1, -2), (0, 1))
            w = lw.constant(w.copy()) if rng.integers(2) else scrambled(w, rng)
            primitive = lw.conv.prepare(x, w, layout=layout, **options)
            assert primitive.impl.startswith("depthwise")
            return primitive.run()

        assert_close(laid_out(rng, convolved, x), expected, dtype, scale=np.prod(kernel))


def test_a_depthwise_run_loads_each_pixel_once_in_sixteen_bytes():
    x, w = np.zeros((8, 56, 56, 96), BF16), np.zeros((3, 3, 1, 96), BF16)
    with lw.options(target="cuda+sm_80"):
        ptx = lw.conv.prepare(x, w, padding=1, groups=96).asm()
    assert ptx.count("ld.global") == ptx.count("ld.global.v4") == 6 + 3  # for 4 results of 3 taps


@pytest.mark.parametrize("channels", [3, 8])
def test_resizing(gpu, channels):
    x = random_array(np.random.default_rng(0), (2, 5, 4, channels), np.float32)
    both = lambda x: [lw.resize(x, (10, 12), mode=m) for m in ("linear", "nearest")]  # noqa: E731
    linear, nearest = lw.jit(both)(x)
    expected = f64(x)
    for axis, size in ((1, 10), (2, 12)):
        old = x.shape[axis]
        at = (np.arange(size) + 0.5) * old / size - 0.5
        expected = np.apply_along_axis(
            lambda y, at=at: np.interp(at, range(len(y)), y), axis, expected
        )
    assert_close(linear, expected, np.float32)
    np.testing.assert_array_equal(nearest, x.repeat(2, 1).repeat(3, 2))
