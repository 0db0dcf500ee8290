"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import INT32
from lanewise.graph.geometry import whole_number
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axis_of
from lanewise.ops.axes import along
from lanewise.ops.counts import count_operand
from lanewise.ops.fourier import LONGEST_TRANSFORM, checked_length, real_inverse, transform
from lanewise.ops.widening import widened
from lanewise.runtime.memory.views import Array


def _check_parts(x: Value, allowed: Sequence[int]) -> None:
    if x.ndim < 2 or x.shape[-1] not in allowed:
        sizes = " or ".join(map(str, allowed))
        raise ShapeError(f"the signal has the shape {x.shape}; expected a last axis of {sizes}")


def _fitted(x: Value, length: int) -> Value:
    """Cut, or padded with zeros, along the last axis but one."""
    if x.shape[-2] >= length:
        return along(x, x.ndim - 2, slice(length))
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, length - x.shape[-2]), (0, 0)])


@operator("DFT", known="dft_length axis")
def dft(
    x: Value,
    dft_length: Any = None,
    /,
    axis: Any = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    _check_parts(x, [2 if inverse else 1] if onesided else [1, 2])
    axis = axis_of((1 if opset < 20 else -2) if axis is None else axis, x.ndim)
    if axis == x.ndim - 1:
        raise ShapeError("the axis is the last; expected another, since that one holds the parts")
    size, signal = x.shape[axis], np.moveaxis(widened(x), axis, -2)
    default = 2 * (size - 1) if inverse and onesided else size
    length = checked_length(default if dft_length is None else dft_length.item())
    bins = length // 2 + 1 if onesided else length
    if inverse and onesided:
        y = real_inverse(_fitted(signal, bins), length)[..., None]
    else:
        y = transform(_fitted(signal, length), bins, inverse=bool(inverse))
        y = y / count_operand(length, y.dtype) if inverse else y
    return np.moveaxis(y, -2, axis).astype(x.dtype)


@operator("STFT", known="frame_step frame_length")
def stft(
    signal: Value,
    frame_step: Array,
    window: Value = None,
    frame_length: Any = None,
    /,
    *,
    onesided: int = 1,
) -> Value:
    x = signal[..., None] if signal.ndim == 2 else signal  # as PyTorch exports real signals
    _check_parts(x, [1, 2])
    default = x.shape[1] if window is None else window.size
    length = checked_length(default if frame_length is None else frame_length.item())
    step = whole_number(frame_step.item(), "frame_step", 1)
    if x.ndim != 3 or x.shape[1] < length or (window is not None and window.shape != (length,)):
        raise ShapeError(
            f"a frame has {length} samples; expected a batch of signals with at least as many, "
            "and a window with just as many"
        )
    frames = widened(sliding_window_view(x, length, 1)[:, ::step].swapaxes(2, 3))
    frames = frames if window is None else frames * widened(window)[:, None]
    return transform(frames, length // 2 + 1 if onesided else length).astype(signal.dtype)


def _cosine_window(size: Array, periodic: int, code: int, *terms: float) -> Array:
    count = size.item()
    if not 0 <= count <= LONGEST_TRANSFORM:
        raise ShapeError(f"size is {count}; expected 0 to {LONGEST_TRANSFORM:,}")
    with np.errstate(invalid="ignore"):
        angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    window = np.sum([term * np.cos(k * angles) for k, term in enumerate(terms)], 0)
    return window.astype(dtype_of(code))  # type: ignore[no-any-return]


@operator("HannWindow", known="size", folds=True)
def hann_window(size: Array, /, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("BlackmanWindow", known="size", folds=True)
def blackman_window(size: Array, /, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("HammingWindow", known="size", folds=True)
def hamming_window(
    size: Array,
    /,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
    opset: int,
) -> Array:
    terms = (25 / 46, -21 / 46) if opset < 29 else (alpha, -beta)
    return _cosine_window(size, periodic, output_datatype, *terms)


@operator("MelWeightMatrix", known="bands dft_length sample_rate lowest highest", folds=True)
def mel_weights(
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    lowest: Array,
    highest: Array,
    /,
    *,
    output_datatype: int = 1,
) -> Array:
    """A triangle for each band, whose corners are bins, evenly spaced on the mel scale."""
    count, length = whole_number(bands.item(), "num_mel_bins", 0), checked_length(dft_length.item())
    rate, bins = whole_number(sample_rate.item(), "sample_rate", 1), length // 2 + 1
    if count * bins > LONGEST_TRANSFORM:
        raise ShapeError(f"there are {bins} by {count} weights; expected {LONGEST_TRANSFORM:,}")
    edges = np.array([lowest.item(), highest.item()], float)
    if not 0 <= edges[0] <= edges[1] or (length + 1) * edges[1] // rate > bins:
        raise ArgumentError(f"the edges are {edges} Hz; expected a range in 0 to {rate / 2}")
    low, high = np.log1p(edges / 700)
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    hertz[0] = edges[0]
    corners, at = ((length + 1) * hertz // rate).astype(INT32), np.arange(bins)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (at - left) / (peak - left).clip(1), (right - at) / (right - peak).clip(1)
    weights = np.where(at == peak, 1, np.where(at < peak, rising, falling).clip(0))
    return weights.astype(dtype_of(output_datatype))
