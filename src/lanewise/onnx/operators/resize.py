"""Resize, and Upsample before it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.sizes import is_size, plain
from lanewise.graph.dtypes import FLOAT32, FLOAT64
from lanewise.onnx.operators.table import operator
from lanewise.onnx.size_arrays import pinned
from lanewise.onnx.values import Value, axes_of, one_of, traced
from lanewise.ops.axes import on_axis
from lanewise.ops.resize import ROUNDINGS, ResizedAxis, filtered_pixels, in_type_of, nearest_pixels
from lanewise.runtime.memory.views import Array

_CROP = "tf_crop_and_resize"
_EXACT = 1 << 23  # below this f32 holds halves, so a tie beside an integer rounds to the integer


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


def _planned_axes(
    shape: list[int], roi: Any, scales: Any, sizes: Any, policy: str
) -> list[ResizedAxis]:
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
    return [
        ResizedAxis(*each)
        for each in zip(shape, outputs, factors, map(tuple, regions), strict=True)
    ]


@operator("Resize", known="roi scales", sized="sizes", since=10)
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
    opset: int,
) -> Value:
    if opset < 11:  # whose second input is the scales
        return upsample(x, roi, mode=mode)
    one_of(mode, "mode", "nearest", "linear", "cubic")
    one_of(nearest_mode, "nearest_mode", *ROUNDINGS)
    chosen = axes_of(range(x.ndim) if axes is None else axes, x.ndim)
    planned = _planned_axes(
        [x.shape[i] for i in chosen], roi, scales, sizes, keep_aspect_ratio_policy
    )
    if any(axis.outputs and not axis.size for axis in planned):
        raise ShapeError(f"X has the shape {x.shape}; expected pixels to resize")
    by_index, coordinates = dict(zip(chosen, planned, strict=True)), coordinate_transformation_mode
    if mode == "nearest":
        y: Value = nearest_pixels(x, by_index, coordinates, nearest_mode)
    else:
        cubic = cubic_coeff_a if mode == "cubic" else None
        y = filtered_pixels(x, by_index, coordinates, cubic, bool(antialias), bool(exclude_outside))
    is_outside: Any = np.False_
    for index, axis in by_index.items() if coordinates == _CROP else ():
        sources = plain(axis).sources(_CROP)
        is_outside = is_outside | on_axis((sources < 0) | (sources > axis.size - 1), index, y.ndim)
    if is_outside.any():
        fill = traced(np.array(extrapolation_value, FLOAT64 if x.dtype == FLOAT64 else FLOAT32))
        y = np.where(is_outside, in_type_of(fill, y), y)
    return in_type_of(y, x)


@operator("Upsample", known="scales", since=7)
def upsample(x: Value, /, scales: Any, *, mode: str = "nearest") -> Value:
    given = None if scales is None else np.asarray(scales, FLOAT32)
    axes = dict(enumerate(_planned_axes(list(x.shape), None, given, None, "stretch")))
    if one_of(mode, "mode", "nearest", "linear", "bilinear") != "nearest":
        return in_type_of(filtered_pixels(x, axes, "asymmetric", None, False, False), x)
    return nearest_pixels(x, axes, "asymmetric", "by_direction")
