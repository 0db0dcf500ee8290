"""Tables of offsets that a planner hands to its kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.base.sizes import has_sizes
from lanewise.runtime.memory.views import Array, SizeWords, View, dense_strides


def offset_table(steps: Sequence[tuple[Array, int]], others: Sequence[Array]) -> View:
    """Rows of int64s: an offset, which is so many steps of each stride, and the other columns."""
    if not has_sizes([stride for _, stride in steps]):
        offsets = sum(counts * stride for counts, stride in steps)
        return View.stored(np.stack([offsets, *others], axis=1, dtype=np.int64))
    terms = zip(*[[n * stride for n in counts.tolist()] for counts, stride in steps], strict=True)
    rows = list(zip(map(sum, terms), *[column.tolist() for column in others], strict=True))
    shape, dtype = (len(rows), 1 + len(others)), np.dtype(np.int64)
    words = SizeWords([word for row in rows for word in row])
    return View(words, 0, shape, dense_strides(shape, dtype.itemsize), dtype)


def word_table(words: Sequence[int]) -> View:
    """int64s, which may be run-time sizes."""
    dtype = np.dtype(np.int64)
    if has_sizes(words):
        return View(SizeWords(words), 0, (len(words),), (dtype.itemsize,), dtype)
    return View.stored(np.array(words, dtype))
