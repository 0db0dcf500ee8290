"""Reading an image between its pixels. A tap is a position in the flat image, and a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32
from lanewise.graph.records import Resample
from lanewise.graph.shaping import broadcast_shapes
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.rules import Addition, apply, gradient
from lanewise.ops.take import gather, scattered
from lanewise.ops.tensor import Tensor, as_tensor

Taps: TypeAlias = tuple[Any, Any]  # positions and weights, whose first axis counts the taps

MOST_PIXELS = (1 << 31) - 1


def resample(x: Tensor, places: Any, weights: Any, axis: int, fold: str = "sum") -> Tensor:
    """As `Resample` describes."""
    if x.shape[axis] > MOST_PIXELS:
        raise ShapeError(f"an image has {x.shape[axis]} pixels; expected at most {MOST_PIXELS:,}")
    tables = broadcast_shapes(places.shape, weights.shape)
    shape = broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), tables[1:])
    spread = [np.broadcast_to(t, (tables[0], *t.shape[1:])) for t in (places, weights)]
    spread = [np.expand_dims(t, tuple(range(1, len(shape) + 2 - t.ndim))) for t in spread]
    return apply(Resample(shape, weights.dtype, axis, fold), x, *spread)


@gradient(Resample)
def _gradient(node: Resample, g: Any, y: Any, x: Any, places: Any, weights: Any) -> Any:
    axis, shape = node.axis, (places.shape[0], *node.shape)
    size = count_operand(x.shape[axis], INT32)
    counts, nearest = (places >= 0) & (places < size), np.clip(places, 0, size - 1)
    lines: Any = np.expand_dims(np.moveaxis(x, axis, 0), axis + 1)
    pixels: Any = gather(lines, [nearest], shape)
    if node.fold == "max" and shape[0] > 1:  # equal taps share the gradient
        counts = counts & (pixels * weights == y)
        g = g / np.sum(counts, 0, g.dtype)
    shares = as_tensor(np.broadcast_to(np.where(counts, g * weights, 0), shape), "a gradient")
    own = [None if i == axis else i + 1 for i in range(x.ndim)]

    def onto(total: Tensor) -> Tensor:
        return Tensor(scattered(total.node, {axis: nearest}, own, shares.node, "add"))

    return Addition(onto), None, np.where(counts, g * pixels, 0)


def leading(count: int, like: Any) -> Any:
    """0, 1, 2, ... along a new first axis, in the type of `like`."""
    return positions(count, INT32).astype(like.dtype).reshape((count,) + (1,) * like.ndim)


def linear_taps(at: Any) -> Taps:
    """Along one axis. The positions are still floats, and may lie outside the image."""
    below, tap = np.floor(at), leading(2, at)
    return below + tap, np.where(tap == 0, 1 - (at - below), at - below)


def cubic_taps(at: Any, coefficient: float = -0.75) -> Taps:
    below, tap = np.floor(at), leading(4, at) - 1
    gap = np.abs(at - below - tap)
    near = ((coefficient + 2) * gap - (coefficient + 3)) * gap * gap + 1
    return below + tap, np.where(gap <= 1, near, coefficient * (gap - 1) * (gap - 2) * (gap - 2))


def joined(axes: Sequence[Taps], image: Sequence[int]) -> Taps:
    """Each combination of the axes' taps. One outside the image, or at NaN, has the position -1."""
    flat: Any = None
    for (at, weight), size in zip(axes, image, strict=True):
        is_inside = (at >= 0) & (at < count_operand(size, at.dtype))
        own = np.where(is_inside, at, -1).astype(INT32)
        if flat is None:
            flat, weights = own, weight
            continue
        both = flat[:, None] * count_operand(size, INT32) + own
        flat = _merged(np.where((flat[:, None] | own) < 0, -1, both))
        weights = _merged(weights[:, None] * weight)
    return flat, weights


def _merged(pairs: Any) -> Any:
    return pairs.reshape(pairs.shape[0] * pairs.shape[1], *pairs.shape[2:])


def sampled_at_grid(x: Any, grid: Any, mode: str, padding: str, align_corners: bool) -> Any:
    """`x[N, C, *image]` at the points `grid[N, *goal, rank]`, whose coordinates run from -1 to 1,
    the last axis first. `mode` is nearest, linear or cubic, and `padding` is zeros, border or
    reflection."""
    image, goal = x.shape[2:], grid.shape[1:-1]
    is_wide = x.dtype.kind in "iu" and x.itemsize >= 4 and mode != "nearest"  # for f32's 24 bits
    real = FLOAT64 if is_wide or FLOAT64 in (x.dtype, grid.dtype) else FLOAT32
    points = grid.astype(real).reshape(x.shape[0], 1, math.prod(goal), len(image))
    axes = [
        _grid_taps(points[..., -1 - i], size, mode, padding, align_corners)
        for i, size in enumerate(image)
    ]
    places, weights = joined(axes, image)
    planes = x.reshape(*x.shape[:2], math.prod(image))
    if mode == "nearest" and x.dtype.kind in "iub":  # which must not pass through floats
        y: Any = np.take_along_axis(planes, np.maximum(places[0], 0), 2)
        y = np.where(places[0] < 0, np.zeros_like(y), y)
    else:
        y = resample(planes, places, weights, 2)
    return y.astype(x.dtype).reshape(*x.shape[:2], *goal)


def _reflected(at: Any, size: int, align_corners: bool) -> Any:
    """Mirrored at the outer pixels' centres, or else at their edges, until it is inside."""
    edge = 0 if align_corners else 0.5
    span = count_operand(size - 1 if align_corners else size, at.dtype)
    distance = np.abs(at + edge)
    folded = distance - 2 * span * np.floor(distance / (2 * span))
    return np.where(span == 0, 0, np.minimum(folded, 2 * span - folded) - edge)


def _grid_taps(grid: Any, size: int, mode: str, padding: str, align_corners: bool) -> Taps:
    last = count_operand(size - 1, grid.dtype)
    at = (grid + 1) / 2 * last if align_corners else ((grid + 1) * (last + 1) - 1) / 2

    def inside(place: Any) -> Any:
        place = _reflected(place, size, align_corners) if padding == "reflection" else place
        if padding == "zeros":
            return place
        # Unlike a clip, this has no gradient on the edge itself, as in PyTorch.
        return np.where(place <= 0, 0, np.where(place >= last, last, place))

    if mode == "cubic":
        places, weights = cubic_taps(at)
        return inside(places), weights
    if mode == "linear":
        return linear_taps(inside(at))
    return np.rint(inside(at))[None], np.ones_like(at)[None]
