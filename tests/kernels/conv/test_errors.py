import numpy as np
import pytest

import lanewise as lw

X, W = np.ones((1, 8, 8, 6), np.float32), np.ones((3, 3, 6, 4), np.float32)


@pytest.mark.parametrize(
    ("x", "w", "options", "kind", "words"),
    [
        (X, W, {"groups": 4}, ValueError, "groups is 4.*6 input channels"),
        (X, W[:, :, :2], {"groups": 3}, ValueError, "groups is 3.*4 output channels"),
        (X, W, {"groups": 2}, ValueError, "6 input channels a group; expected 3"),
        (X[:, :2], W, {}, ValueError, r"\(3, 3\).*\(2, 8\)"),
        (X, W, {"dilation": 5, "padding": 1}, ValueError, r"span \(11, 11\).*\(10, 10\)"),
        (X, W[:0], {}, ValueError, r"\(0, 3\); expected at least 1"),
        (X, W, {"stride": 0}, ValueError, "stride is 0"),
        (X, W, {"stride": (1, 0)}, ValueError, r"stride\[1\] is 0"),
        (X, W, {"stride": (1, 1, 1)}, ValueError, "2 spatial axes"),
        (X, W, {"stride": 1.5}, TypeError, "stride is"),
        (X, W, {"stride": 2**70}, ValueError, "at most"),
        (X, W, {"padding": -1}, ValueError, "padding is -1"),
        (X, W, {"padding": "full"}, ValueError, "'same', 'valid'"),
        (X, W, {"padding": (1, (1, 2, 3))}, ValueError, r"\(before, after\)"),
        (X, W, {"layout": "NCHW"}, ValueError, "layout is 'NCHW'"),
        (X, W.transpose(3, 2, 0, 1), {}, ValueError, r"\(4, 6, 3, 3\).*layout='channels_first'"),
        (X, W, {"layout": "channels_first"}, ValueError, "layout='channels_last'"),
        (X[..., :3], np.ones((16, 3, 3, 3), "f4"), {}, ValueError, "layout='channels_first'"),
        (X[0], W, {}, ValueError, "3, 4 or 5 axes"),
        (X, W, {"bias": np.ones(6, "f4")}, ValueError, r"bias has shape \(6,\); expected \(4,\)"),
        (X, W, {"algorithm": "fft"}, ValueError, "algorithm is 'fft'"),
        (X, W, {"algorithm": "winograd", "stride": 2}, lw.Error, "stride of 1"),
        (X, W[:1, :1], {"algorithm": "winograd"}, lw.Error, "2 to 7 taps"),
        (X.astype("u1"), W.astype("i1"), {"algorithm": "winograd"}, lw.Error, "integers"),
        (X.astype("i4"), W, {}, TypeError, "x is int32"),
    ],
)
def test_bad_input(x, w, options, kind, words):
    with pytest.raises(kind, match=words) as raised:
        lw.conv(x, w, **options)
    assert isinstance(raised.value, lw.Error)


def test_a_scale_along_a_summed_axis():
    x, w = X.astype("u1"), W.astype("i1")
    with pytest.raises(ValueError, match=r"x's scale.*summed axis"):
        lw.conv(lw.quantized(x, np.ones(6, "f4")), w)
    with pytest.raises(ValueError, match=r"w's scale.*summed axis"):
        lw.conv(x, lw.quantized(w, np.ones((6, 1), "f4")))
    with pytest.raises(ValueError, match=r"w's scale.*summed axis"):
        lw.conv_backward_data(x[:, 2:, 2:, :4], lw.quantized(w, np.ones(4, "f4")), x.shape)


def test_a_gradient_of_the_wrong_shape():
    dy = np.ones((1, 8, 8, 4), np.float32)
    with pytest.raises(ValueError, match=r"dy has shape \(1, 8, 8, 4\); expected \(1, 6, 6, 4\)"):
        lw.conv_backward_data(dy, W, X.shape)
    with pytest.raises(ValueError, match=r"expected \(1, 6, 6, 4\)"):
        lw.conv_backward_weights(X, dy, W.shape)
    with pytest.raises(TypeError, match="w_shape is 3"):
        lw.conv_backward_weights(X, dy, 3)
