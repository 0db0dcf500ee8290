"""What `strict_floats` spares a convolution, and the bound on Winograd's error without it."""

import numpy as np
import pytest

import lanewise as lw


def convolved(x, w, stride=1):
    """In f64, without padding."""
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), w.shape[:2], (1, 2))
    return np.tensordot(
        windows[:, ::stride, ::stride], w.astype(np.float64), ([4, 5, 3], [0, 1, 2])
    )


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("size", "taps", "channels", "stride"), [(30, 3, 64, 1), (59, 5, 64, 2), (112, 7, 3, 2)]
)
def test_whole_numbers_stay_exact(size, taps, channels, stride):
    x, w = whole_numbers(1, size, size, channels), whole_numbers(taps, taps, channels, 64)
    weights, image, exact = lw.constant(w), lw.constant(x), convolved(x, w, stride)
    folded = lw.jit(lambda zero: lw.conv(image, weights, stride=stride) + zero)
    folded(np.float32([0]))
    with lw.options(strict_floats=True):
        np.testing.assert_array_equal(lw.conv(x, weights, stride=stride), exact)
        np.testing.assert_array_equal(folded(np.float32([0])), exact)


def test_the_gradients_of_whole_numbers_stay_exact():
    x, dy, w = (
        whole_numbers(1, 30, 30, 64),
        whole_numbers(1, 28, 28, 64),
        whole_numbers(3, 3, 64, 64),
    )
    padded = np.pad(dy, ((0, 0), (2, 2), (2, 2), (0, 0)))
    with lw.options(strict_floats=True):
        dx = lw.conv_backward_data(dy, lw.constant(w), x.shape)
        dw = lw.conv_backward_weights(x, dy, w.shape)
    np.testing.assert_array_equal(dx, convolved(padded, w[::-1, ::-1].swapaxes(2, 3)))
    by_channel = convolved(x.swapaxes(0, 3), dy.transpose(1, 2, 0, 3))
    np.testing.assert_array_equal(dw, by_channel.transpose(1, 2, 0, 3))


def test_winograd_is_still_there_for_the_asking():
    x, w = whole_numbers(1, 30, 30, 64), lw.constant(whole_numbers(3, 3, 64, 64))
    with lw.options(strict_floats=True):
        assert lw.conv.prepare(x, w, algorithm="winograd").impl.startswith("winograd")
        assert not lw.conv.prepare(x, w).impl.startswith("winograd")


@pytest.mark.parametrize("taps", [2, 3, 5, 7])
@pytest.mark.parametrize("channels", [1, 64])
def test_the_documented_bound_on_winograds_error(taps, channels):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 30, 30, channels))
    w = rng.standard_normal((taps, taps, channels, 16))
    sparse = w[:, :, :1] * (rng.random((taps, taps, 1, 16)) < 2 / taps**2)
    ordinary, cancelling = (x, w), (1000 + x / 1000, w - w.mean((0, 1)))
    errors_add_up = np.sign(x[..., :1]) * np.full(channels, 0.977), sparse * np.ones((channels, 1))
    limit = 1.1e-5 * (channels + 70)
    for arrays, factor in ((ordinary, 1e-6), (cancelling, 1e-6), (errors_add_up, limit)):
        x, w = (array.astype(np.float32) for array in arrays)
        error = abs(lw.conv(x, lw.constant(w), algorithm="winograd") - convolved(x, w))
        assert (error <= factor * abs(x).max() * abs(w).sum((0, 1, 2))).all()
