"""Counts and sums by bin: `bincount` and the histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import plain
from lanewise.graph.dtypes import BOOL, FLOAT64, INT32, INT64, is_float
from lanewise.graph.formula import Formula
from lanewise.graph.indexing import Bincount
from lanewise.graph.nodes import NodeKind, refusal, users_line
from lanewise.graph.numbers import concrete
from lanewise.graph.spans import as_index
from lanewise.ops.arguments import as_array
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.searching import as_vector, searchsorted
from lanewise.ops.take import scattered, take
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import run_time_size

_LEAST_PIECE = 256
_MANY_BYTES = 4096  # from here on, bytes are counted by value, and the values then put into bins


def tally(indices: Any, bins: int, weights: Any = None) -> Any:
    """For each bin, how often a vector names it, or the sum of the weights there, as f64."""
    inputs = [indices] if weights is None else [indices, weights.astype(FLOAT64)]
    dtype = INT64 if weights is None else FLOAT64
    if not indices.size:
        return np.zeros_like(indices, dtype, shape=(bins,))
    node = indices.node
    while weights is None and node.kind is NodeKind.RESHAPE:  # counts have no order
        inputs = [Tensor(node := node.inputs[0])]
    shape, count = node.shape, len(inputs)
    pre = Formula(tuple([each.dtype for each in inputs]), (), tuple(range(count)))
    return apply(Bincount((bins,), dtype, shape, pre, (tuple(range(len(shape))),) * count), *inputs)


@decomposition(Bincount)
def _by_scatter(op: Bincount, indices: Any, weights: Any = None) -> Any:
    """Each piece of the input has a row of bins, since one bin's terms are added in turn."""
    (bins,), indices = op.shape, _bin_numbers(op, indices).reshape(-1)
    terms: Any = np.ones_like(indices, INT64) if weights is None else weights
    pieces = max(indices.size // max(bins, _LEAST_PIECE), 1)
    length = ceil_div(indices.size, pieces)
    indices, terms = (
        np.pad(each, (0, pieces * length - each.size)).reshape(pieces, length)
        for each in (indices, terms)
    )
    totals: Any = np.zeros_like(terms, shape=(pieces, bins))
    return np.sum(Tensor(scattered(totals.node, {1: indices}, [0, None], terms.node, "add")), 0)


@gradient(Bincount)
def _bincount_gradient(op: Bincount, g: Tensor, y: Tensor, indices: Tensor, weights: Tensor) -> Any:
    return None, take(g, _bin_numbers(op, indices))


def _bin_numbers(op: Bincount, indices: Any) -> Any:
    return np.clip(indices.astype(INT64), 0, count_operand(op.shape[0] - 1, INT64))


def _weights(weights: Any, like: Tensor) -> Any:
    if weights is None:
        return None
    weights = as_array(weights, "histogram")
    if weights.shape != like.shape:
        raise ShapeError(
            f"weights has the shape {weights.shape}; expected {like.shape}{users_line()}"
        )
    return weights.reshape(-1)


@numpy_name("bincount")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, length = as_vector(x, "x"), as_index(minlength)
    if x.dtype.kind not in "biu":
        raise DTypeError(f"x has the element type {x.dtype}; expected integers{users_line()}")
    if length < 0:
        raise ArgumentError(f"minlength is {length}; expected at least 0{users_line()}")
    weights, possible = _weights(weights, x), 2 if x.dtype == BOOL else 1 << 8 * x.itemsize
    if not x.size:
        return np.zeros_like(x, INT64, shape=(length,))
    if x.dtype.kind == "i" or x.dtype.itemsize == 8:
        signed = x if x.dtype.kind == "i" else x.view(INT64)
        require(signed.min() >= 0, "np.bincount got a negative element; expected none")
    if x.dtype.kind == "i" or length < min(possible, 1 << 62):
        highest = np.clip(x.max().astype(INT64), 0, 1 << 62)
        length = run_time_size(np.maximum(highest + 1, count_operand(length, INT64)))
    return tally(x.astype(np.uint8) if x.dtype == BOOL else x, length, weights)


def _edges(x: Any, bins: Any, limits: Any, keeps_type: bool) -> tuple[Any, bool]:
    """The edges of the bins, and whether those are of one width. NumPy makes them where they do
    not depend on traced values. If it `keeps_type`, x has a say in their type."""
    if isinstance(bins, str):
        raise refusal(f"a histogram with bins={bins!r} cannot be traced; expected a count or edges")
    if type(bins) in (list, tuple, range) or np.ndim(bins):
        edges = as_vector(bins, "bins")
        require(~(edges[:-1] > edges[1:]), "the edges of the bins fall; expected them to increase")
        return edges.copy(), False
    if limits is None and x.size:
        limits = x.min(), x.max()
    if limits is None or not any(type(each) is Tensor for each in limits):
        given = None if limits is None else tuple(map(concrete, plain(tuple(limits))))
        example = np.empty(0, x.dtype if keeps_type else np.uint8)
        return as_array(np.histogram_bin_edges(example, plain(bins), given), "bins"), True
    if as_index(bins) < 1:
        raise ArgumentError(f"bins is {bins}; expected at least 1{users_line()}")
    low, high = (
        np.where(as_array(True, "histogram"), *ends) for ends in (limits, limits[::-1])
    )  # of one type
    edges = _evenly_spaced(low, high, as_index(bins))
    if keeps_type:
        dtype = np.result_type(low.dtype, x.dtype)
        edges = edges.astype(dtype if is_float(dtype) else FLOAT64)
        require(edges[:-1] < edges[1:], "the range is too narrow for so many bins; expected fewer")
    return edges, True


def _evenly_spaced(low: Any, high: Any, bins: int) -> Any:
    """The bits of `np.linspace`, since data often lies right on an edge."""

    def rounded(value: Any) -> Any:
        return value.view(f"i{value.itemsize}").view(value.dtype)  # which keeps it from being fused

    dtype = low.dtype if is_float(low.dtype) else FLOAT64
    low, high = low.astype(dtype), high.astype(dtype)
    is_range = np.isfinite(low) & np.isfinite(high) & (low <= high)
    require(is_range, "the range of a histogram is not finite, or falls; expected one that rises")
    low, high = (
        rounded(np.where(low == high, end + side, end)) for end, side in ((low, -0.5), (high, 0.5))
    )
    step, numbers = rounded(rounded(high - low) / count_operand(bins, dtype)), positions(bins + 1)
    edges = rounded(rounded(numbers.astype(dtype) * step) + low)
    return np.where(numbers == count_operand(bins, INT64), high, edges)


def _bins_of(x: Any, edges: Any, is_even: bool) -> tuple[Any, Any]:
    """Each element's bin, and whether it has one. Only the last bin holds its upper edge."""
    bins = edges.size - 1
    last = count_operand(bins - 1, INT32 if bins < 1 << 31 else INT64)
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    if not is_even:
        return np.minimum(searchsorted(edges[1:], x, "right"), last), is_inside
    low, high = edges[0].astype(FLOAT64), edges[-1].astype(FLOAT64)
    scaled = (x.astype(FLOAT64) - low) / (high - low) * count_operand(bins, FLOAT64)
    guess = np.clip(np.where(is_inside, scaled, 0).astype(last.dtype), 0, last)
    found = guess - (x < take(edges[:-1], guess)) + (x >= take(edges[1:], guess))
    return np.minimum(found, last), is_inside


def _counts(columns: Sequence[Any], edges: Sequence[tuple[Any, bool]], weights: Any) -> Any:
    shape = [max(each.size - 1, 0) for each, _ in edges]
    total = math.prod(shape)
    if not total:
        return np.zeros_like(columns[0], INT64, shape=shape)
    word = INT32 if total < 1 << 31 else INT64
    flat: Any = 0
    is_inside: Any = True
    for x, (own, is_even), bins in zip(columns, edges, shape, strict=True):
        places, has_bin = _bins_of(x, own, is_even)
        flat = flat * count_operand(bins, word) + places.astype(word)
        is_inside = is_inside & has_bin
    flat = np.where(is_inside, flat, count_operand(total, word))
    return tally(flat, total + 1, weights)[:total].reshape(shape).copy()


def _samples(a: Any) -> Any:
    x = as_array(a, "histogram").reshape(-1)
    return x.astype(np.uint8) if x.dtype == BOOL else x


@numpy_name("histogram_bin_edges")
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _edges(_samples(a), bins, range, keeps_type=True)[0]


@numpy_name("histogram")
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x, weights = _samples(a), _weights(weights, as_array(a, "histogram"))
    edges, is_even = _edges(x, bins, range, keeps_type=True)
    if weights is None and x.dtype.kind in "iu" and x.itemsize == 1 and x.size >= _MANY_BYTES:
        values = as_array(np.arange(256, dtype=np.uint8).view(x.dtype), "histogram")
        codes = x if x.dtype.kind == "u" else x.view(np.uint8)
        counts = _counts([values], [(edges, is_even)], tally(codes, 256)).astype(INT64)
    else:
        counts = _counts([x], [(edges, is_even)], weights)
    if weights is not None:
        counts = counts.astype(weights.dtype)
    return counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts, edges


@numpy_name("histogramdd")
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if type(sample) in (list, tuple) and all(np.ndim(each) for each in sample):
        columns = [as_vector(each, "a coordinate") for each in sample]
        dtype = np.result_type(*[x.dtype for x in columns])
        columns = [x.astype(dtype) for x in columns]
    else:
        table = as_array(sample, "histogramdd")
        columns = [table] if table.ndim == 1 else [as_vector(x, "a coordinate") for x in table.T]
    rank, is_listed = len(columns), type(bins) in (list, tuple) or np.ndim(bins)
    counts, limits = (
        list(bins) if is_listed else [bins] * rank,
        [None] * rank if range is None else range,
    )
    if not rank == len(counts) == len(limits) or any(x.shape != columns[0].shape for x in columns):
        raise ShapeError(
            f"the sample has {rank} coordinates; expected them to be equally long, "
            f"and an entry for each in bins and range{users_line()}"
        )
    edges = [_edges(*each, keeps_type=False) for each in zip(columns, counts, limits, strict=True)]
    result = _counts(columns, edges, _weights(weights, columns[0])).astype(FLOAT64)
    if density:
        total = result.sum()
        for axis, (each, _) in enumerate(edges):
            result = result / np.diff(each).reshape(-1, *[1] * (rank - 1 - axis))
        result = result / total
    return result, [each for each, _ in edges]


@numpy_name("histogram2d")
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if (type(bins) in (list, tuple) or np.ndim(bins)) and len(bins) > 2:
        bins = [bins, bins]
    counts, edges = _histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
