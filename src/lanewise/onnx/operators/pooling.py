"""The pools."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.geometry import window_axes
from lanewise.onnx.operators.convolution import margins, spans_of
from lanewise.onnx.operators.indexing import gather_elements
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, traced
from lanewise.ops import pool
from lanewise.ops.take import take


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
    return y, _max_positions(x, kernel_shape, geometry, "F" if storage_order else "C").reshape(
        y.shape
    )


def _max_positions(x: Value, kernel: Sequence[int], geometry: dict[str, Any], order: Any) -> Value:
    """The flat position in `x` of each window's first greatest element."""
    image, planes = x.shape[2:], x.shape[0] * x.shape[1]
    taps = []  # for each axis, [tap, output]
    for axis in window_axes(image, kernel, **geometry):
        starts = np.arange(axis.outputs) * axis.stride - axis.before
        wanted = starts + np.arange(axis.kernel)[:, None] * axis.dilation
        # A tap in the padding repeats the nearest one inside, which changes no winner.
        first = np.where(wanted >= 0, wanted, axis.size - 1).min(0)
        last = np.where(wanted < axis.size, wanted, 0).max(0)
        taps.append(np.clip(wanted, first, last))
    grids = [np.ix_(*rows) for rows in itertools.product(*taps)]
    read, reported = (
        np.stack([np.ravel_multi_index(grid, image, "clip", each).ravel() for grid in grids])
        for each in ("C", order)
    )
    pixels = math.prod(image)
    best = np.argmax(take(x.reshape(planes, pixels), read, 1), 1)
    return gather_elements(traced(reported), best) + np.arange(planes)[:, None] * pixels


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


@operator("GlobalAveragePool")
def global_average_pool(x: Value, /) -> Value:
    return np.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value, /) -> Value:
    return np.max(x, tuple(range(2, x.ndim)), keepdims=True)
