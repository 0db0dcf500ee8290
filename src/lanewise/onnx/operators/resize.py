"""Resize, one axis after another. Which pixels each output reads, and with what weights, depends
only on shapes, and so is worked out by NumPy."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.frozen import dataclass
from lanewise.base.sizes import is_size, plain
from lanewise.graph.dtypes import FLOAT32, FLOAT64, is_float
from lanewise.graph.nodes import DType
from lanewise.onnx.operators.indexing import gather
from lanewise.onnx.operators.table import operator
from lanewise.onnx.size_arrays import pinned
from lanewise.onnx.values import Value, axes_of, on_axis, one_of, traced
from lanewise.ops.host_tables import host_table
from lanewise.ops.tensor import elementwise
from lanewise.runtime.memory.views import Array

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_CROP = "tf_crop_and_resize"
_EXACT = 1 << 23  # below this f32 holds halves, so a tie beside an integer rounds to the integer


@dataclass(frozen=True)
class _Axis:
    size: int
    outputs: int
    stated_scale: float | None
    region: tuple[float, ...]  # its start and its end

    @property
    def scale(self) -> float:
        if self.stated_scale is None:
            return self.outputs / self.size if self.size else 1.0
        return self.stated_scale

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


def _nearest(axis: _Axis, mode: str, rounding: str) -> Array:
    at: Array = _ROUNDINGS[rounding](_snapped(axis.sources(mode), axis.scale))
    return at.astype(np.int64).clip(0, axis.size - 1)


def _tap_positions(*arguments: Any) -> Array:
    return _taps(*arguments)[0]


def _tap_weights(dtype: DType, *arguments: Any) -> Array:
    return _taps(*arguments)[1].astype(dtype)


def _taps(
    axis: _Axis, mode: str, cubic: float | None, antialias: int, exclude_outside: int
) -> tuple[Array, Array]:
    """Positions and weights, `[tap, output]`. `cubic` is that filter's coefficient. An axis that
    stays as it is has no taps."""
    sources = axis.sources(mode)
    if np.array_equal(sources, np.arange(axis.size)):
        return np.empty((0, axis.outputs), np.int64), np.empty((0, axis.outputs))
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


def _scaled(size: int, scale: Any) -> int:
    """The product in f32, rounded down. A run-time size stays one."""
    if not is_size(size) or not 2**-12 <= scale <= 2**12 or size >= _EXACT // math.ceil(scale):
        return int(np.float32(int(size)) * scale)
    numerator, denominator = scale.item().as_integer_ratio()
    product: int = size * numerator
    gap = denominator - product % denominator
    # Within half of f32's last place, it rounds up to the next integer. The first test follows
    # from the second, and spares most sizes a condition on their magnitude.
    rounds_up = gap << 24 <= product and gap << 25 <= 1 << product.bit_length()
    return product // denominator + rounds_up  # type: ignore[no-any-return]


def _planned_axes(shape: list[int], roi: Any, scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    has_sizes = sizes is not None and sizes.size > 0
    given = sizes if has_sizes else scales
    numbers = None if given is None or given.shape != (len(shape),) else given.tolist()
    # An empty axis may be given the size 0.
    if numbers is None or not all(n > 0 or old == 0 for n, old in zip(numbers, shape, strict=True)):
        raise ArgumentError(
            f"scales or sizes is {pinned(given)}; expected {len(shape)} positive numbers"
        )
    factors: list[Any] = numbers
    if not has_sizes:
        outputs = list(map(_scaled, shape, scales))
    elif one_of(policy, "the policy", "stretch", "not_larger", "not_smaller") == "stretch":
        outputs, factors = numbers, [None] * len(shape)
    else:
        factors = [new / old if old else 1.0 for new, old in zip(numbers, shape, strict=True)]
        factors = [min(factors) if policy == "not_larger" else max(factors)] * len(shape)
        outputs = [math.floor(size * factors[0] + 0.5) for size in shape]
    has_region = roi is not None and roi.size > 0
    regions = roi.reshape(2, len(shape)).T.tolist() if has_region else [(0, 1)] * len(shape)
    return [_Axis(*each) for each in zip(shape, outputs, factors, map(tuple, regions), strict=True)]


@operator("Resize", known="roi scales", sized="sizes", since=11)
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
    one_of(nearest_mode, "nearest_mode", *_ROUNDINGS)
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
        table = partial(host_table, length=axis.outputs)
        if coordinate_transformation_mode == _CROP:
            sources = plain(axis).sources(_CROP)
            is_outside = is_outside | on_axis(
                (sources < 0) | (sources > axis.size - 1), index, y.ndim
            )
        if mode == "nearest":
            nearest = table(_nearest, axis, coordinate_transformation_mode, nearest_mode)
            y = gather(y, traced(nearest), axis=index)
            continue
        cubic = cubic_coeff_a if mode == "cubic" else None
        filtering = axis, coordinate_transformation_mode, cubic, antialias, exclude_outside
        taps = table(_tap_positions, *filtering), table(_tap_weights, real, *filtering)
        terms = [
            gather(y, traced(at), axis=index) * on_axis(weights, index, y.ndim)
            for at, weights in zip(*taps, strict=True)
        ]
        y = sum(terms[1:], terms[0]) if terms else y
    if is_outside.any():
        fill = traced(np.array(extrapolation_value, real))
        if not is_float(y.dtype):  # which must not pass through floats
            fill = elementwise("saturating_cast", fill, dtype=y.dtype)
        y = np.where(is_outside, fill, y)
    if is_float(y.dtype) and not is_float(x.dtype):
        y = elementwise("saturating_cast", y, dtype=x.dtype)
    return y.astype(x.dtype).transpose([order.index(i) for i in range(x.ndim)])
