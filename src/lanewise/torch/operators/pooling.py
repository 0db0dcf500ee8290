"""The pools. An image may come without a batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.sizes import surely_equal
from lanewise.dispatch.vjp import vjp
from lanewise.graph.dtypes import INT32, computed_in
from lanewise.ops import pool
from lanewise.ops.backward.pools import avg_pool_backward, max_pool_backward, max_pool_indices
from lanewise.ops.creation import positions
from lanewise.ops.sampling import resample
from lanewise.ops.widening import widened
from lanewise.torch.operators.indexing import scattered_along
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import (
    Value,
    filled,
    for_each_axis,
    has_empty,
    lacks_floats,
)


def _geometry(
    rank: int, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> dict[str, Any]:
    sizes = {"window": window, "stride": stride or window, "padding": padding, "dilation": dilation}
    listed = {name: for_each_axis(each, rank) for name, each in sizes.items()}
    return listed | {"ceil_mode": ceil_mode, "layout": "channels_first"}


def _in_batch(function: Callable[..., Value], rank: int, *images: Value, **options: Any) -> Value:
    if images[0].ndim == rank + 2:
        return function(*images, **options)
    return function(*[x[None] for x in images], **options)[0]


def _max_pool(rank: int, x: Value, *options: Any, used: list[bool]) -> Value:
    geometry = _geometry(rank, *options)
    indices = _in_batch(max_pool_indices, rank, x, **geometry) if used[1] else None
    return _in_batch(pool.max_pool, rank, x, **geometry), indices


def _max_pool_backward(rank: int, g: Value, x: Value, *options: Any) -> Value:
    return _placed(widened(g), options[-1], x.shape[-rank:], "add")


def _placed(values: Value, indices: Value, image: Sequence[int], function: str = "") -> Value:
    """Images of zeros, but for the values at these positions in each of them."""
    planes = values.shape[: -len(image)]
    zeros = filled(0, values.dtype, (*planes, math.prod(image)))
    indices, values = (each.reshape(*planes, -1) for each in (indices, values))
    return scattered_along(zeros, len(planes), indices, values, function).reshape(*planes, *image)


@operator("lanewise::max_pool_backward")
def _max_pool_backward_from_image(g: Value, x: Value, rank: int, *options: Any) -> Value:
    return _in_batch(max_pool_backward, rank, g, x, **_geometry(rank, *options))


def _avg_pool(rank: int, x: Value, *options: Any) -> Value:
    geometry, factor = _averaging(rank, *options)
    y = _in_batch(pool.avg_pool, rank, x, **geometry)
    return y if factor == 1 else y * factor


def _avg_pool_backward(rank: int, g: Value, x: Value, *options: Any) -> Value:
    geometry, factor = _averaging(rank, *options)
    y = _in_batch(lambda g, x: avg_pool_backward(g, x.shape, **geometry), rank, g, x)
    return y if factor == 1 else y * factor


def _averaging(
    rank: int, window: Any, stride: Any, padding: Any, ceil_mode: bool, counts: bool, divisor: Any
) -> tuple[dict[str, Any], float]:
    """The pool's options, and a factor for its result."""
    geometry = _geometry(rank, window, stride, padding, 1, ceil_mode)
    factor = 1 if divisor is None else math.prod(geometry["window"]) / divisor
    return geometry | {"count_padding": counts or divisor is not None}, factor


def _is_no_mean(x: Any, *options: Any) -> bool:
    """With `ceil_mode` the windows differ in size, so no one factor gives a stated divisor."""
    return lacks_floats(x) or (options[-1] is not None and options[-3])


def _even_windows(image: Sequence[int], outputs: Sequence[int]) -> list[int] | None:
    windows = [size // count for size, count in zip(image, outputs, strict=True)]
    covered = tuple(size * count for size, count in zip(windows, outputs, strict=True))
    return windows if surely_equal(covered, tuple(image)) else None


def _uneven_means(x: Value, outputs: Sequence[int]) -> Value:
    for axis, count in enumerate(outputs, x.ndim - len(outputs)):
        at, size = positions(count), x.shape[axis]
        first, end = at * size // count, ((at + 1) * size + (count - 1)) // count
        places = first + positions(size // count + 2)[:, None]
        places, weights = np.where(places < end, places, -1), 1 / (end - first)[None]
        after = (None,) * (x.ndim - 1 - axis)
        taps = places.astype(INT32)[..., *after], weights.astype(computed_in(x.dtype))[..., *after]
        x = resample(x, *taps, axis)
    return x


def _adaptive_avg_pool(rank: int, x: Value, outputs: Any) -> Value:
    image, outputs = x.shape[-rank:], for_each_axis(outputs, rank)
    if windows := _even_windows(image, outputs):
        return _avg_pool(rank, x, windows, windows, 0, False, True, None)
    return _uneven_means(x, outputs)


def _adaptive_avg_pool_backward(rank: int, g: Value, x: Value) -> Value:
    image, outputs = x.shape[-rank:], g.shape[-rank:]
    if windows := _even_windows(image, outputs):
        return _avg_pool_backward(rank, g, x, windows, windows, 0, False, True, None)
    return vjp(lambda x: _uneven_means(x, outputs))(filled(0, g.dtype, x.shape), g)


def _is_uneven(x: Any, outputs: Sequence[Any]) -> bool:
    pairs = list(zip(x.shape[-len(outputs) :], outputs, strict=True))
    is_static = all(type(size) is type(count) is int for size, count in pairs)
    return has_empty(x) or not all(
        count and size % count == 0 if is_static else type(count) is int and count == 1
        for size, count in pairs
    )


def _adaptive_max_pool(rank: int, x: Value, outputs: Any, *, used: list[bool]) -> Value:
    windows = _even_windows(x.shape[-rank:], for_each_axis(outputs, rank))
    return _max_pool(rank, x, windows, windows, 0, 1, False, used=used)


for _rank in (2, 3):
    _floats: dict[str, Any] = {"unless": lacks_floats}
    operator(f"max_pool{_rank}d_with_indices", unless=has_empty)(partial(_max_pool, _rank))
    operator(
        f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward", **_floats
    )(partial(_max_pool_backward, _rank))
    operator(f"max_unpool{_rank}d", unless=has_empty)(
        lambda x, indices, image, *_: _placed(x, indices, image)
    )
    operator(f"avg_pool{_rank}d", unless=_is_no_mean)(partial(_avg_pool, _rank))
    operator(f"avg_pool{_rank}d_backward", unless=_is_no_mean)(partial(_avg_pool_backward, _rank))
    operator(f"_adaptive_avg_pool{_rank}d", **_floats)(partial(_adaptive_avg_pool, _rank))
    operator(f"_adaptive_avg_pool{_rank}d_backward", **_floats)(
        partial(_adaptive_avg_pool_backward, _rank)
    )
    operator(f"adaptive_max_pool{_rank}d", unless=_is_uneven)(partial(_adaptive_max_pool, _rank))
