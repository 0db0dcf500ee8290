"""Embeddings, and bags of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph.dtypes import INT64
from lanewise.ops.checks import require
from lanewise.ops.creation import positions
from lanewise.ops.searching import searchsorted
from lanewise.ops.take import scatter, take, take_backward
from lanewise.ops.widening import widened
from lanewise.torch.operators.indexing import from_start
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, filled, is_empty, lacks_floats, spread

_MEAN, _MAX = 1, 2  # PyTorch's numbers for a bag's modes


@operator("embedding")
def _embedding(table: Value, index: Value, *_: Any) -> Value:
    return take(table, from_start(index), 0)


@operator("embedding_dense_backward")
def _embedding_backward(
    g: Value, index: Value, count: int, padding: int, by_frequency: bool
) -> Value:
    index = index.reshape(-1)
    rows, places = widened(g).reshape(index.size, g.shape[-1]), from_start(index)
    if by_frequency:
        counts = take_backward(filled(1, rows.dtype, index.shape), places, (count,))
        rows = rows / take(counts, places)[:, None]
    total = take_backward(rows, places, (count, g.shape[-1]))
    if padding < 0:
        return total
    return scatter(total, filled(padding, INT64, ()), filled(0, rows.dtype, g.shape[-1:]), 0)


@operator("_embedding_bag", unless=lacks_floats)
def _embedding_bag(
    table: Value, index: Value, offsets: Value, *options: Any, results: Any
) -> Value:
    """The other results are what PyTorch's gradient reads: each entry's bag, the bags' sizes, and
    the rows that gave the maxima."""
    _, mode, _, weights, has_end, padding = options
    count = offsets.size - has_end
    is_valid = (offsets[0] == 0) & (offsets[-1] <= index.size) & np.all(offsets[1:] >= offsets[:-1])
    require(is_valid, "offsets are out of order; expected them to rise from 0, within the input")
    found = searchsorted(offsets, positions(index.size), "right") - 1
    bags, counts = np.clip(found, 0, count - 1), (found < count) & (index != padding)
    rows: Value = widened(take(table, from_start(index)))
    rows = rows if weights is None else rows * weights[:, None]
    sizes, shape = take_backward(counts.astype(INT64), bags, (count,)), (count, table.shape[1])
    if mode == _MAX:
        y, winners = _maxima(np.where(counts[:, None], rows, -math.inf), bags, shape)
        y, winners = (np.where(sizes[:, None] > 0, each, 0) for each in (y, take(index, winners)))
    else:
        rows = np.where(counts[:, None], rows, 0)
        y, winners = take_backward(rows, bags, shape), sizes
        y = y / np.maximum(sizes, 1).astype(y.dtype)[:, None] if mode == _MEAN else y
    return y, bags[:0] if is_empty(results[1]) else bags, sizes, winners


@operator("_embedding_bag_forward_only", unless=lacks_floats)
def _embedding_bag_alone(
    table: Value, index: Value, offsets: Value, *options: Any, results: Any
) -> Value:
    """Here there is a size for each offset."""
    y, bags, sizes, winners = _embedding_bag(table, index, offsets, *options, results=results)
    return y, bags, np.pad(sizes, (0, offsets.size - sizes.size)), winners


def _maxima(rows: Value, bags: Value, shape: tuple[int, int]) -> tuple[Value, Value]:
    """For each bag and column, the greatest entry and the first row that has it."""
    best = scatter(filled(-math.inf, rows.dtype, shape), bags, rows, 0, "maximum")
    last = filled(rows.shape[0] - 1, INT64, ())
    places: Value = np.where(rows == take(best, bags), positions(rows.shape[0])[:, None], last)
    return best, scatter(spread(last, shape), bags, places, 0, "minimum")
