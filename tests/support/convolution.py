"""Convolution and its gradients in NumPy, a tap at a time, in f64 or int64.

Arrays are channels-last. `stride` and `dilation` have an integer for each spatial axis, and
`padding` a pair.
"""

import numpy as np


def _wide(array):
    array = np.asarray(array)
    return array.astype(np.int64 if array.dtype.kind in "iu" else np.float64)


def _padded(x, padding):
    return np.pad(_wide(x), [(0, 0), *padding, (0, 0)])


def _windows(padded_shape, kernel, stride, dilation):
    """For each tap, its index and the pixels of the padded image that it reads."""
    sizes = zip(padded_shape[1:-1], kernel, stride, dilation, strict=True)
    outputs = [(size - (k - 1) * d - 1) // s + 1 for size, k, s, d in sizes]
    for tap in np.ndindex(*kernel):
        steps = zip(tap, outputs, stride, dilation, strict=True)
        yield (
            tap,
            (slice(None), *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in steps)),
        )


def _by_group(array, groups):
    """[..., groups * channels] as [groups, the other axes together, channels]."""
    rows = int(np.prod(array.shape[:-1]))
    return array.reshape(rows, groups, array.shape[-1] // groups).transpose(1, 0, 2)


def _ungrouped(array, shape):
    return array.transpose(1, 0, 2).reshape(shape)


def conv_reference(x, w, stride, padding, dilation, groups=1):
    x, w, y = _padded(x, padding), _wide(w), 0
    for tap, window in _windows(x.shape, w.shape[:-2], stride, dilation):
        product = _by_group(x[window], groups) @ _by_group(w[tap], groups)
        y = y + _ungrouped(product, (*x[window].shape[:-1], w.shape[-1]))
    return y


def backward_data_reference(dy, w, x_shape, stride, padding, dilation, groups=1):
    dy, w = _wide(dy), _wide(w)
    dx = _padded(np.zeros(x_shape, np.result_type(dy, w)), padding)
    for tap, window in _windows(dx.shape, w.shape[:-2], stride, dilation):
        product = _by_group(dy, groups) @ _by_group(w[tap], groups).transpose(0, 2, 1)
        dx[window] += _ungrouped(product, dx[window].shape)
    inside = (slice(low, low + n) for (low, _), n in zip(padding, x_shape[1:-1], strict=True))
    return dx[(slice(None), *inside)]


def backward_weights_reference(x, dy, w_shape, stride, padding, dilation, groups=1):
    x, dy = _padded(x, padding), _wide(dy)
    dw = np.zeros(w_shape, np.result_type(x, dy))
    for tap, window in _windows(x.shape, w_shape[:-2], stride, dilation):
        product = _by_group(x[window], groups).transpose(0, 2, 1) @ _by_group(dy, groups)
        dw[tap] = _ungrouped(product, w_shape[-2:])
    return dw
