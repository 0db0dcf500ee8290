"""Sorting and partitioning, of values and of their positions. NaNs come last."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lanewise.graph.dtypes import FLOAT32, INT32, INT64, is_float
from lanewise.graph.known import known_array
from lanewise.graph.nodes import DType, refusal, users_line
from lanewise.graph.selection import Partition, Sort
from lanewise.graph.spans import as_index
from lanewise.ops.arguments import as_array
from lanewise.ops.checks import checked_axis, require
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.public import operation
from lanewise.ops.rules import apply, gradient
from lanewise.ops.take import reordered, scattered
from lanewise.ops.tensor import Tensor, as_tensor

__all__ = ["top_k"]

_CHUNK = 32  # values of a long line that `top_k` rules out together

_INDEX_BITS = 16, 24, 31  # few choices, so that sizes share kernels and traces
_MOST_RANKS = 64  # for more, it is quicker to sort
_MOST_THRESHOLDS = 4


def sortable_type(dtype: DType) -> DType:
    """The type, with 32 or 64 bits, in which the kernels order such elements."""
    if dtype.kind == "c":
        raise refusal("the order of complex numbers cannot be traced; order a real key instead")
    return dtype if dtype.itemsize >= 4 else FLOAT32 if is_float(dtype) else INT32


def sorted_lines(x: Tensor, ranks: Any = None) -> Tensor:
    """Sorted along the last axis, or only at these int64 ranks, which broadcast to the lines."""
    wide = x.astype(sortable_type(x.dtype))
    if ranks is None or ranks.shape[-1] > _MOST_RANKS:
        return apply(Sort(), wide).astype(x.dtype)
    ranks = np.broadcast_to(as_tensor(ranks, "ranks"), (*x.shape[:-1], ranks.shape[-1]))
    return apply(Partition(), wide, ranks).astype(x.dtype) if ranks.shape[-1] else x.copy()


@gradient(Sort)
@gradient(Partition)
def _gradient(node: Sort, g: Tensor, y: Tensor, x: Tensor, *ranks: Tensor) -> Any:
    """Equal elements are taken to keep their order."""
    by_rank = reordered(g, argsorted_lines(y)) if ranks else g
    last, zeros = x.ndim - 1, as_tensor(np.zeros_like(g), "a gradient")
    order = {last: argsorted_lines(x)}
    dx = scattered(zeros.node, order, [*range(last), None], by_rank.node, "add")
    return Tensor(dx), *[None] * len(ranks)


def _keys(x: Any) -> Any:
    """Signed integers of x's width, in its order. Both zeros are one key, and all NaNs another."""
    sortable_type(x.dtype)
    signed = np.dtype(f"i{x.itemsize}")
    limits = np.iinfo(signed)
    if x.dtype.kind in "bi":
        return x.astype(signed)
    bits = x.view(signed)
    if x.dtype.kind == "u":
        return bits ^ limits.min
    magnitude, infinity = bits & limits.max, int(np.array(math.inf, x.dtype).view(signed))
    return np.where(magnitude > infinity, limits.max, np.where(bits < 0, -magnitude, magnitude))


def _index_bits(length: int) -> int:
    for bits in _INDEX_BITS:
        if length <= 1 << bits:
            return bits
    raise UnsupportedError(f"the axis has {length:,} elements; expected at most 2**31 to order")


def _order(keys: Any, ranks: Any = None) -> Any:
    """The positions in the order of their keys, and of themselves where those are equal.

    A key and its position become one integer, and those are sorted, or partitioned at `ranks`.
    """
    length, bits = keys.shape[-1], _index_bits(keys.shape[-1])
    if keys.size == 0:
        return np.zeros_like(keys, INT64)
    if keys.itemsize < 8:
        word = INT32 if 8 * keys.itemsize + bits <= 32 else INT64
        packed = sorted_lines(keys.astype(word) << bits | positions(length, word), ranks)
        return (packed & (1 << bits) - 1).astype(INT64)
    if ranks is not None and 0 < ranks.shape[-1] <= _MOST_THRESHOLDS:
        # It matters only where each key lies among those at the ranks.
        found = np.take(sorted_lines(keys, ranks), ranks, -1)
        limits = [found[..., i : i + 1] for i in range(ranks.shape[-1])]
        classes = sum((keys > each).astype(np.int8) + (keys >= each) for each in limits)
        return _order(classes, ranks)
    packed = keys & -(1 << bits) | positions(length)
    return apply(Sort(bits), packed, keys) & (1 << bits) - 1


def argsorted_lines(x: Any) -> Any:
    """A stable order along the last axis."""
    keys, bits = _keys(x), _index_bits(x.shape[-1])
    if x.dtype.kind in "iu" and x.itemsize == 8 and x.size:
        # The high bits of small integers are all alike, and would leave every element tied.
        above = (keys - keys.min(-1, keepdims=True)).view(np.uint64)
        is_narrow = above.max(-1, keepdims=True) < 1 << 63 - bits
        keys = np.where(is_narrow, above.view(INT64) << bits, keys)
    return _order(keys)


def _along(a: Any, axis: Any, on_lines: Callable[[Tensor], Any]) -> Any:
    x: Any = as_array(a, "sort")
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = checked_axis(x, axis)
    lines: Any = np.moveaxis(x, axis, -1)
    return np.moveaxis(on_lines(lines), -1, axis).copy("K")


def _is_stable(kind: Any, order: Any, stable: Any) -> bool:
    options = {} if stable is None else {"stable": stable}
    np.empty(0).sort(kind=kind, order=order, **options)  # NumPy rejects wrong ones
    return bool(stable) or (kind is not None and kind[0] in "smSM")


@numpy_name("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    """Only the order of 0.0 and -0.0 shows whether a sort of values is stable."""
    if _is_stable(kind, order, stable) and is_float(a.dtype):
        return _along(a, axis, lambda x: reordered(x, argsorted_lines(x)))
    return _along(a, axis, sorted_lines)


@numpy_name("argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    _is_stable(kind, order, stable)
    return _along(a if a.ndim else a.reshape(1), axis, argsorted_lines)


@numpy_name("lexsort")
def _lexsort(keys: Any, axis: int = -1) -> Any:
    if not len(keys):
        raise DTypeError(f"np.lexsort got no keys; expected at least one{users_line()}")
    first, *others = columns = [as_array(key, "lexsort") for key in keys]
    if any(key.shape != first.shape for key in others):
        shapes = ", ".join(str(key.shape) for key in columns)
        raise ShapeError(f"the keys have the shapes {shapes}; expected one shape{users_line()}")
    order = argsort(first, axis)
    for key in others:
        order = reordered(order, argsort(reordered(key, order, axis), axis), axis)
    return order


def _ranks(kth: Any, x: Tensor, kind: Any, order: Any) -> Any:
    np.empty(1).partition(0, kind=kind, order=order)  # NumPy rejects wrong ones
    given, length = as_array(kth, "partition"), x.shape[-1]
    if given.dtype.kind not in "iu" and given.size:
        raise DTypeError(f"kth has the element type {given.dtype}; expected integers{users_line()}")
    if given.ndim > 1:
        raise ShapeError(
            f"kth has the shape {given.shape}; expected at most one axis{users_line()}"
        )
    known = known_array(given.node)
    if (
        known is not None
        and x.size
        and not all(-length <= k < length for k in known.ravel().tolist())
    ):
        raise ArgumentError(f"kth is {kth}; expected places in an axis of {length}{users_line()}")
    if known is not None and (known >= 0).all():
        return known.astype(INT64).reshape(-1)
    ranks, size = given.astype(INT64).reshape(-1), count_operand(length, INT64)
    if known is None and x.size:
        require(
            (ranks >= -size) & (ranks < size), "kth is out of bounds; expected places in the axis"
        )
    return np.clip(np.where(ranks < 0, ranks + size, ranks), 0, size - 1)


@numpy_name("partition")
def _partition(
    a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> Any:
    return _along(a, axis, lambda x: sorted_lines(x, _ranks(kth, x, kind, order)))


@numpy_name("argpartition")
def _argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> Any:
    return _along(a, axis, lambda x: _order(_keys(x), _ranks(kth, x, kind, order)))


@numpy_name("ndarray.sort")
def _sort_in_place(a: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
    a.receive(np.sort(a, as_index(axis), *args, **kwargs))


@numpy_name("ndarray.partition")
def _partition_in_place(a: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
    a.receive(np.partition(a, kth, as_index(axis), *args, **kwargs))


@operation
def top_k(x: Any, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values along `axis`, the most extreme first, and their indices.

    Of equal values the lower index comes first. NaN counts as the largest value.

    >>> lw.top_k(np.array([3, 9, 1, 7]), 2)
    (array([9, 7]), array([1, 3]))
    """
    x = as_tensor(x, "x")
    axis = checked_axis(x, axis)
    try:
        k = as_index(k)
    except TypeError:
        raise DTypeError(f"k is {k!r}; expected an integer") from None
    if not 0 <= k <= x.shape[axis]:
        raise ArgumentError(f"k is {k}; expected 0 to {x.shape[axis]}, the size of the axis")

    indices = _along(x, axis, lambda lines: _leading(lines, k, largest))
    return reordered(x, indices, axis), indices


def _leading(lines: Any, k: int, largest: bool) -> Any:
    """The positions of each line's `k` most extreme values."""
    if k and lines.shape[-1] >= 4 * k * _CHUNK:
        places = _candidates(lines, k, largest)
        return reordered(places, _leading(reordered(lines, places), k, largest))
    keys = ~_keys(lines) if largest else _keys(lines)
    if k == 0 or 2 * k >= lines.shape[-1]:
        return _order(keys)[..., :k]
    best = sorted_lines(_order(keys, count_operand(k - 1, INT64).reshape(1))[..., :k])
    return reordered(best, _order(reordered(keys, best)))


def _candidates(lines: Any, k: int, largest: bool) -> Any:
    """The `k` most extreme values lie in the `k` chunks with the most extreme ones, or behind the
    last whole chunk. These are their positions, ascending."""
    batch, (chunks, left) = lines.shape[:-1], divmod(lines.shape[-1], _CHUNK)
    whole = lines[..., : chunks * _CHUNK].reshape(*batch, chunks, _CHUNK)
    extremes = np.max(whole, -1) if largest else np.min(_keys(whole), -1)  # NaN is the largest
    starts = sorted_lines(_leading(extremes, k, largest)) * _CHUNK
    inside = (starts[..., None] + positions(_CHUNK)).reshape(*batch, k * _CHUNK)
    behind = positions(left) + count_operand(chunks * _CHUNK, INT64)
    return np.concatenate([inside, np.broadcast_to(behind, (*batch, left))], -1)
