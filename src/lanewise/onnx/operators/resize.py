"""Resize, one axis after another. Which pixels each output reads, and with what weights, depends
only on shapes, and so is worked out while planning."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import FLOAT32, FLOAT64, is_float
from lanewise.onnx.operators.indexing import gather
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axes_of, on_axis, one_of, traced
from lanewise.ops.tensor import elementwise
from lanewise.runtime.memory.views import Array

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class _Axis:
    size: int
    outputs: int
    scale: float
    region: tuple[float, float]

    def sources(self, mode: str) -> Array:
        """Where each output lies among the input's pixels."""
        at, last = np.arange(self.outputs), self.size - 1
        centres = (at + 0.5) / self.scale - 0.5
        match mode:
            case "half_pixel":
                return centres
            case "half_pixel_symmetric":
                return centres + (self.size - self.outputs / self.scale) / 2
            case "pytorch_half_pixel":
                return centres if self.outputs > 1 else np.zeros(self.outputs)
            case "tf_half_pixel_for_nn":
                return centres + 0.5
            case "asymmetric":
                return at / self.scale
            case "align_corners":
                return at * last / max(self.outputs - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.region
                if self.outputs == 1:
                    return np.full(1, (start + end) * last / 2)
                return start * last + at * (end - start) * last / (self.outputs - 1)
        raise ArgumentError(f"coordinate_transformation_mode is {mode!r}; expected one of ONNX's")


def _snapped(sources: Array, scale: float) -> Array:
    """Rounds to a multiple of 0.5 what misses it only as the scale is f32: 1 / float32(1 / 3)."""
    is_rounded_f32 = float(np.float32(scale)) == scale and scale * 1024 % 1 != 0
    halves = np.round(2 * sources) / 2
    slack = (abs(sources) + 1) * (2.0**-24 if is_rounded_f32 else 2.0**-50)
    return np.where(abs(sources - halves) <= slack, halves, sources)


def _taps(
    axis: _Axis, sources: Array, cubic: float | None, antialias: int, exclude_outside: int
) -> tuple[Array, Array]:
    """Positions and weights, `[tap, output]`. `cubic` is that filter's coefficient."""
    squeeze = min(axis.scale, 1.0) if antialias else 1.0
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    positions = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    gap = np.abs(positions - sources) * squeeze
    if cubic is None:
        weights = np.maximum(1 - gap, 0)
    else:
        near = ((cubic + 2) * gap - (cubic + 3)) * gap * gap + 1
        weights = np.where(gap <= 1, near, cubic * (gap - 1) * (gap - 2) ** 2 * (gap < 2))
    if exclude_outside:
        weights = weights * ((positions >= 0) & (positions < axis.size))
    total = weights.sum(0)
    used = weights.any(1)
    return positions[used].clip(0, axis.size - 1), weights[used] / np.where(total, total, 1)


def _planned_axes(shape: list[int], roi: Any, scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    has_sizes = sizes is not None and sizes.size > 0
    given = sizes if has_sizes else scales
    is_empty = np.equal(shape, 0)  # such an axis may be given the size 0
    if given is None or given.shape != (len(shape),) or not ((given > 0) | is_empty).all():
        raise ArgumentError(f"scales or sizes is {given}; expected {len(shape)} positive numbers")
    if has_sizes:
        outputs = sizes.tolist()
        factors = [new / old if old else 1.0 for new, old in zip(outputs, shape, strict=True)]
        if one_of(policy, "the policy", "stretch", "not_larger", "not_smaller") != "stretch":
            factors = [min(factors) if policy == "not_larger" else max(factors)] * len(shape)
            outputs = [math.floor(size * factors[0] + 0.5) for size in shape]
    else:
        factors = scales.tolist()
        outputs = (np.array(shape, np.float32) * scales).astype(np.int64).tolist()
    has_region = roi is not None and roi.size > 0
    regions = roi.reshape(2, len(shape)).T.tolist() if has_region else [(0, 1)] * len(shape)
    return [_Axis(*each) for each in zip(shape, outputs, factors, regions, strict=True)]


@operator("Resize", known="roi scales sizes", since=11)
def resize(
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    /,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    one_of(mode, "mode", "nearest", "linear", "cubic")
    rounded = _ROUNDINGS[one_of(nearest_mode, "nearest_mode", *_ROUNDINGS)]
    chosen = axes_of(range(x.ndim) if axes is None else axes, x.ndim)
    planned = _planned_axes(
        [x.shape[i] for i in chosen], roi, scales, sizes, keep_aspect_ratio_policy
    )
    if any(axis.outputs and not axis.size for axis in planned):
        raise ShapeError(f"X has the shape {x.shape}; expected pixels to resize")
    real = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    # Gathers give C order, so an image is resized with its channels last.
    order = [0, *range(2, x.ndim), 1] if x.ndim > 3 else list(range(x.ndim))
    y, is_outside = x.transpose(order), np.False_
    for index, axis in sorted(zip(map(order.index, chosen), planned, strict=True), reverse=True):
        sources = axis.sources(coordinate_transformation_mode)
        if coordinate_transformation_mode == _CROP:
            is_outside = is_outside | on_axis(
                (sources < 0) | (sources > axis.size - 1), index, y.ndim
            )
        if mode == "nearest":
            nearest = rounded(_snapped(sources, axis.scale)).astype(np.int64).clip(0, axis.size - 1)
            y = gather(y, traced(nearest), axis=index)
        elif not np.array_equal(sources, np.arange(axis.size)):
            cubic = cubic_coeff_a if mode == "cubic" else None
            taps = zip(*_taps(axis, sources, cubic, antialias, exclude_outside), strict=True)
            terms = [
                gather(y, traced(at), axis=index) * on_axis(weights.astype(real), index, y.ndim)
                for at, weights in taps
            ]
            y = sum(terms[1:], terms[0])
    if is_outside.any():
        fill = traced(np.array(extrapolation_value, real))
        if not is_float(y.dtype):  # which must not pass through floats
            fill = elementwise("saturating_cast", fill, dtype=y.dtype)
        y = np.where(is_outside, fill, y)
    if is_float(y.dtype) and not is_float(x.dtype):
        y = elementwise("saturating_cast", y, dtype=x.dtype)
    return y.astype(x.dtype).transpose([order.index(i) for i in range(x.ndim)])
