"""TfIdfVectorizer, for integer tokens."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import FLOAT32, INT64
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, one_of, traced
from lanewise.ops.counts import count_operand
from lanewise.ops.creation import positions
from lanewise.ops.take import scatter, take
from lanewise.runtime.memory.views import Array

_LONGEST_TABLE = 1 << 20


def _ranks(values: Value, known: Array) -> tuple[Value, Array, int]:
    """The ranks of `values`, and of `known`, among the distinct known ones; and their count, which
    is also the rank of all others."""
    distinct, own = np.unique(known, return_inverse=True)
    own, low, high = own.reshape(known.shape), int(distinct[0]) - 1, int(distinct[-1]) + 1
    if low >= -1 and high < _LONGEST_TABLE:  # a look-up is faster than a search
        table = np.full(high - low + 1, len(distinct), np.int32)
        table[distinct - low] = np.arange(len(distinct))
        return (
            take(traced(table), np.clip(values, low, high) - low).astype(INT64),
            own,
            len(distinct),
        )
    at = np.minimum(np.searchsorted(traced(distinct), values), len(distinct) - 1)
    ranks = np.where(take(traced(distinct), at) == values, at, len(distinct))
    return ranks, own, len(distinct)


def _columns(tokens: Value, grams: Array, columns: Array, gap: int, spare: int) -> Value:
    """The column of the n-gram that starts at each token, or `spare`. Prefixes are numbered one
    length after another, so no key overflows."""
    codes, known, words = _ranks(tokens, grams)
    starts = tokens.shape[1] - (grams.shape[1] - 1) * gap
    prefix, own, count = codes[:, :starts], known[:, 0], words
    for i in range(1, grams.shape[1]):
        longer = prefix * (words + 1) + codes[:, i * gap : i * gap + starts]
        prefix, own, count = _ranks(longer, own * (words + 1) + known[:, i])
    table = np.full(count + 1, spare)
    table[own] = columns
    return take(traced(table), prefix)


@operator("TfIdfVectorizer")
def count_ngrams(
    x: Value,
    /,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Any = None,
) -> Value:
    if x.ndim not in (1, 2):
        raise ShapeError(f"X has the shape {x.shape}; expected one or two axes")
    if min(ngram_indexes) < 0:
        raise ArgumentError(f"ngram_indexes holds {min(ngram_indexes)}; expected columns")
    tokens, width, seen = np.atleast_2d(x).astype(INT64), max(ngram_indexes) + 1, 0
    rows = positions(tokens.shape[0])[:, None] * count_operand(width + 1, INT64)
    counts: Value = np.zeros_like(x, FLOAT32, shape=(tokens.shape[0] * (width + 1),))
    for length, (first, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[first:end], INT64).reshape(-1, length)
        columns, seen = np.array(ngram_indexes[seen : seen + len(grams)]), seen + len(grams)
        if not len(grams) or not min_gram_length <= length <= max_gram_length:
            continue
        for gap in range(1, max_skip_count + 2 if length > 1 else 2):
            if (length - 1) * gap >= tokens.shape[1]:
                break
            found = rows + _columns(tokens, grams, columns, gap, width)
            ones: Value = np.ones_like(found, FLOAT32)
            counts = scatter(counts, found, ones, 0, "add")
    y = counts.reshape(tokens.shape[0], width + 1)[:, :width].reshape(*x.shape[:-1], width)
    if one_of(mode, "mode", "TF", "IDF", "TFIDF") == "IDF":
        y = np.minimum(y, 1)
    if not weights or mode == "TF":
        return y
    by_column = np.ones(width, FLOAT32)
    by_column[list(ngram_indexes)] = weights
    return y * traced(by_column)
