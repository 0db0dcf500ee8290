"""The pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import most
from lanewise.graph.geometry import whole_number, window_axes
from lanewise.onnx.operators.convolution import margins, per_axis, spans_of
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, integers
from lanewise.ops import pool
from lanewise.ops.backward.pools import max_pool_indices
from lanewise.ops.creation import positions
from lanewise.ops.take import scatter
from lanewise.ops.widening import widened


def _geometry(
    x: Value, kernel: Any, auto_pad: str, ceil_mode: int, dilations: Any, pads: Any, strides: Any
) -> dict[str, Any]:
    return {
        "stride": strides or 1,
        "padding": margins(x, spans_of(kernel, dilations), strides, pads, auto_pad),
        "dilation": dilations or 1,
        "ceil_mode": bool(ceil_mode) and auto_pad == "NOTSET",
    }


@operator("MaxPool")
def max_pool(
    x: Value,
    /,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
    outputs: list[str],
) -> Value:
    geometry = _geometry(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    y = pool.max_pool(x, kernel_shape, layout="channels_first", **geometry)
    if not any(outputs[1:]):
        return y
    pixel: Value = max_pool_indices(x, kernel_shape, layout="channels_first", **geometry)
    if storage_order:  # the first axis counts fastest
        rest, pixel = pixel, np.zeros_like(pixel)
        for size in reversed(x.shape[2:]):
            rest, pixel = rest // size, pixel * size + rest % size
    planes = positions(x.shape[0] * x.shape[1])
    return y, pixel + planes.reshape(*x.shape[:2], *[1] * (x.ndim - 2)) * math.prod(x.shape[2:])


@operator("AveragePool")
def average_pool(
    x: Value,
    /,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    geometry = _geometry(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    counts = bool(count_include_pad)
    return pool.avg_pool(x, kernel_shape, layout="channels_first", count_padding=counts, **geometry)


@operator("LpPool", since=2)
def lp_pool(
    x: Value,
    /,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    p: int = 2,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    geometry = _geometry(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    # What `ceil_mode` lets overhang becomes padding, so that each mean has the same divisor.
    geometry["padding"] = [
        (a.before, most(a.after, (a.outputs - 1) * a.stride + a.span - a.size - a.before))
        for a in window_axes(x.shape[2:], kernel_shape, **geometry)
    ]
    means = pool.avg_pool(_powers(x, p), kernel_shape, layout="channels_first", **geometry)
    return ((means * math.prod(kernel_shape)) ** (1 / p)).astype(x.dtype)


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Value, /, *, p: int = 2) -> Value:
    sums = np.sum(_powers(x, p), tuple(range(2, x.ndim)), keepdims=True)
    return (sums ** (1 / p)).astype(x.dtype)


def _powers(x: Value, p: int) -> Value:
    return np.abs(widened(x)) ** whole_number(p, "p", 1)


@operator("MaxUnpool", sized="output_shape")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Any = None,
    /,
    *,
    kernel_shape: Sequence[int],
    pads: Any = None,
    strides: Any = None,
) -> Value:
    if indices.shape != x.shape:
        raise ShapeError(f"I has the shape {indices.shape}; expected that of X")
    padding = margins(x, kernel_shape, strides, pads, "NOTSET")
    steps = per_axis(strides, 1, len(kernel_shape), "strides")
    axes = zip(x.shape[2:], steps, kernel_shape, padding, strict=True)
    shape = [*x.shape[:2], *((n - 1) * step + taps - sum(pad) for n, step, taps, pad in axes)]
    shape = shape if output_shape is None else integers(output_shape)
    if len(shape) != x.ndim or any(size < 0 for size in shape):
        raise ShapeError(f"the output has the shape {shape}; expected {x.ndim} sizes")
    zeros: Value = np.zeros_like(x, shape=(math.prod(shape),))
    return scatter(zeros, indices.reshape(-1), x.reshape(-1), 0).reshape(shape)


@operator("GlobalAveragePool")
def global_average_pool(x: Value, /) -> Value:
    return np.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value, /) -> Value:
    return np.max(x, tuple(range(2, x.ndim)), keepdims=True)
