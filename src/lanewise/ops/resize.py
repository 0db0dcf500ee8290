"""Resizing, one axis after another. Which pixels each output reads, and with what weights, depends
only on shapes, and so is worked out by NumPy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.frozen import dataclass
from lanewise.base.sizes import present, surely_equal
from lanewise.graph.dtypes import BOOL, FLOAT32, INT32, is_float
from lanewise.graph.geometry import is_channels_first, per_axis
from lanewise.graph.records import Enlarge
from lanewise.ops.counts import count_operand
from lanewise.ops.public import operation
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.sampling import MOST_PIXELS, resample
from lanewise.ops.separable import AxisFilter, filtered, real_type, shaped_taps, table_of
from lanewise.ops.take import take
from lanewise.ops.tensor import Tensor, as_tensor, elementwise
from lanewise.runtime.memory.views import Array

__all__ = ["resize"]

LONGEST_AXIS = 1 << 26  # since its tables are made first
_MOST_REPEATS = 64
ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class ResizedAxis:
    size: int
    outputs: int
    stated_scale: float | None = None
    region: tuple[float, ...] = (0, 1)  # its start and its end

    @property
    def scale(self) -> float:
        if self.stated_scale is None:
            return self.outputs / self.size if self.size else 1.0
        return self.stated_scale

    @property
    def shrinks(self) -> bool:
        return self.outputs < self.size if self.stated_scale is None else self.stated_scale < 1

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
            case "floor_in_f32" | "centre_in_f32":  # PyTorch's nearest pixels, with its roundings
                places = (at + 0.5 * (mode == "centre_in_f32")).astype(FLOAT32)
                scale = np.float32(self.size) / np.float32(self.outputs)
                return np.array(np.floor(places * scale))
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


def _nearest(axis: ResizedAxis, mode: str, rounding: str) -> Array:
    if rounding == "by_direction":  # before ONNX's opset 11
        rounding = "ceil" if axis.shrinks else "floor"
    at: Array = ROUNDINGS[rounding](_snapped(axis.sources(mode), axis.scale))
    return at.clip(0, axis.size - 1).astype(INT32)


@dataclass(frozen=True)
class _NearestFilter(AxisFilter):
    axis: ResizedAxis
    coordinates: str
    rounding: str

    @property
    def sizes(self) -> tuple[int, int]:
        return self.axis.size, self.axis.outputs

    def taps(self) -> tuple[Array, Array]:
        positions = _nearest(self.axis, self.coordinates, self.rounding)[None]
        return positions, np.ones(positions.shape)


@dataclass(frozen=True)
class _SmoothFilter(AxisFilter):
    axis: ResizedAxis
    options: tuple[str, float | None, bool, bool]  # of `_taps`

    @property
    def sizes(self) -> tuple[int, int]:
        return self.axis.size, self.axis.outputs

    def taps(self) -> tuple[Array, Array]:
        return _taps(self.axis, *self.options)


def _taps(
    axis: ResizedAxis, mode: str, cubic: float | None, antialias: int, exclude_outside: int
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
    if mode == "half_pixel" and axis.stated_scale is None:
        # In integers, since a position far along the axis has few digits left for its fraction.
        centres = (2 * np.arange(axis.outputs) + 1) * axis.size
        gap = np.abs((2 * positions + 1) * axis.outputs - centres) / (2 * axis.outputs) * squeeze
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


def _check_lengths(axes: Mapping[int, ResizedAxis]) -> None:
    for axis in axes.values():
        if axis.outputs > LONGEST_AXIS or axis.size > LONGEST_AXIS:
            raise ShapeError(
                f"{axis.size} pixels are to become {axis.outputs}; "
                f"expected at most {LONGEST_AXIS:,}"
            )


def nearest_pixels(
    x: Tensor, axes: Mapping[int, ResizedAxis], coordinates: str, rounding: str
) -> Tensor:
    repeats = {index: _repeats(axis, coordinates, rounding) for index, axis in axes.items()}
    changed = {index: axis for index, axis in axes.items() if not repeats[index]}
    _check_lengths(changed)
    if _fits_floats(x) and not all(axis.shrinks for axis in changed.values()):
        moved = {index: axis for index, axis in axes.items() if repeats[index] != 1}
        picks = [(i, _NearestFilter(a, coordinates, rounding)) for i, a in _cheapest_first(moved)]
        return filtered(x, picks, "max").astype(x.dtype)
    places = {
        index: table_of(_nearest, axis, coordinates, rounding, length=axis.outputs)
        for index, axis in _cheapest_first(changed)
    }
    # Neighbouring axes that shrink are one pass, which reads only the pixels that stay.
    first = next((i for i in changed if all(_shrinks(changed.get(n)) for n in (i, i + 1))), None)
    if first is not None and x.shape[first] * x.shape[first + 1] <= MOST_PIXELS:
        before, (height, width), after = (
            x.shape[:first],
            x.shape[first : first + 2],
            x.shape[first + 2 :],
        )
        flat = places.pop(first)[:, None] * count_operand(width, INT32) + places.pop(first + 1)
        x = _picked(x.reshape(*before, height * width, *after), flat.reshape(flat.size), first)
        x = x.reshape(*before, *flat.shape, *after)
    for index, table in places.items():
        x = _picked(x, table, index)
    factors = tuple(repeats.get(index) or 1 for index in range(x.ndim))
    shape = tuple(size * factor for size, factor in zip(x.shape, factors, strict=True))
    return apply(Enlarge(shape, x.dtype, factors), x) if max(factors, default=1) > 1 else x


@decomposition(Enlarge)
def _enlarge(enlarge: Enlarge, x: Any) -> Any:
    for axis, factor in enumerate(enlarge.factors):
        x = np.repeat(x, factor, axis)
    return x


@gradient(Enlarge)
def _enlarge_gradient(enlarge: Enlarge, g: Tensor, y: Tensor, x: Tensor) -> Any:
    from lanewise.ops.backward.pools import enlarge_gradient  # which only gradients need

    return [enlarge_gradient(g, x.shape, enlarge.factors)]


def _shrinks(axis: ResizedAxis | None) -> bool:
    return axis is not None and axis.shrinks


def _picked(x: Tensor, places: Tensor, index: int) -> Tensor:
    """Unlike a gather, resampling keeps the order of axes. The greatest of one tap is that tap."""
    if not _fits_floats(x):
        return take(x, places, index)  # type: ignore[no-any-return]
    one = np.ones_like(x, real_type(x), shape=(1,) * (x.ndim + 1))
    return resample(x, shaped_taps(places[None], index, x), one, index, "max").astype(x.dtype)


def _fits_floats(x: Tensor) -> bool:
    return is_float(x.dtype) or (x.dtype.kind in "iu" and x.dtype.itemsize <= 2)


def _repeats(axis: ResizedAxis, coordinates: str, rounding: str) -> int:
    """How often each pixel is repeated, if that is all that happens to the axis, or else 0.
    A wrong 0 only costs time."""
    factor = present(axis.outputs) // max(present(axis.size), 1)
    if not 1 <= factor <= _MOST_REPEATS or axis.stated_scale not in (None, factor):
        return 0
    if coordinates == "tf_crop_and_resize" or (coordinates == "align_corners" and factor > 1):
        return 0
    # The other transformations treat all pixels alike, so a few show what they do.
    sample = _nearest(ResizedAxis(3, 3 * factor), coordinates, rounding)
    is_repetition = np.array_equal(sample, np.arange(3).repeat(factor))
    return factor if is_repetition and surely_equal([axis.outputs], [axis.size * factor]) else 0


def filtered_pixels(
    x: Tensor,
    axes: Mapping[int, ResizedAxis],
    coordinates: str,
    cubic: float | None,
    antialias: bool,
    exclude_outside: bool,
) -> Tensor:
    """In f32 or f64, unless no axis changes. `cubic` is that filter's coefficient."""
    _check_lengths(axes)
    options, ordered = (coordinates, cubic, antialias, exclude_outside), _cheapest_first(axes)
    for _, alike in groupby(ordered, lambda each: each[1].shrinks):
        x = filtered(x, [(index, _SmoothFilter(axis, options)) for index, axis in alike])
    return x


def _cheapest_first(axes: Mapping[int, ResizedAxis]) -> list[tuple[int, ResizedAxis]]:
    """Outer axes move whole rows, which is fast, so they get the passes over the larger images."""
    return sorted(axes.items(), key=lambda it: it[0] - 100 if it[1].shrinks else -it[0])


def in_type_of(y: Tensor, x: Tensor) -> Tensor:
    is_rounded = is_float(y.dtype) and not is_float(x.dtype)
    return elementwise("saturating_cast", y, dtype=x.dtype) if is_rounded else y.astype(x.dtype)


@operation
def resize(
    x: Any,
    size: Any,
    *,
    mode: str = "linear",
    antialias: bool = False,
    layout: str = "channels_last",
) -> Tensor:
    """A batch of 1-D to 3-D images at another `size`, with half-pixel centres.

    `mode` is "nearest", "linear" or "cubic". With `antialias`, the filter widens as the image
    shrinks. Integers are rounded to the nearest, and saturate.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.resize(x, (2,)).ravel()
    array([0.5, 2.5])
    """
    x, first = as_tensor(x, "x"), 2 if is_channels_first(layout) else 1
    if mode not in ("nearest", "linear", "cubic"):
        raise ArgumentError(f"mode is {mode!r}; expected 'nearest', 'linear' or 'cubic'")
    if not 3 <= x.ndim <= 5 or 0 in x.shape[first : first + x.ndim - 2]:
        raise ShapeError(
            f"x has the shape {x.shape}; expected a batch, channels and 1 to 3 spatial axes "
            "with pixels"
        )
    sizes = enumerate(per_axis(size, "size", x.ndim - 2), first)
    axes = {index: ResizedAxis(x.shape[index], outputs) for index, outputs in sizes}
    if x.dtype.kind == "c":
        raise DTypeError(f"x has the element type {x.dtype}; expected real numbers")
    if mode == "nearest":
        if antialias:
            raise ArgumentError("antialias is true; expected the mode 'linear' or 'cubic' with it")
        return nearest_pixels(x, axes, "half_pixel", "round_prefer_ceil")
    if x.dtype == BOOL:
        raise DTypeError(f"x has the element type {x.dtype}; expected floats or integers")
    # PyTorch's two coefficients; with antialiasing it follows Pillow.
    cubic = None if mode == "linear" else -0.5 if antialias else -0.75
    y = filtered_pixels(x, axes, "half_pixel", cubic, bool(antialias), bool(antialias))
    return in_type_of(y, x)
