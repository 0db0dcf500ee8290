"""Tells whether a large array has changed, at the speed of memory and without a copy of it."""

from __future__ import annotations

import os
from contextvars import Context
from typing import Any

import numpy as np

from lanewise.ops import reduce
from lanewise.ops.public import operation
from lanewise.runtime.memory.views import Array, axis_order
from lanewise.targets.options import current_options, options

_ROW_WORDS = 2048
# No key is 0, so a change of one word in a row always shows. Any other change escapes with a
# chance of 2**-31 at most, since the keys are random.
_KEYS = np.frombuffer(os.urandom(4 * _ROW_WORDS), np.uint32) | np.uint32(1)


@operation
def _weighted_sums(rows: Any, keys: Any) -> Any:
    return reduce.sum(rows.astype(np.uint64) * keys.astype(np.uint64), 1)


def checksum(array: Array) -> bytes:
    """Comparable only within this process, and between arrays of one layout."""
    data = _bytes_of(array)
    whole = data.size - data.size % _KEYS.nbytes
    rows = data[:whole].view(np.uint32).reshape(-1, _ROW_WORDS)
    # An empty context has no active trace, which would record the call and not run it.
    sums = Context().run(_on_the_host, rows, current_options().threads)
    return sums + data[whole:].tobytes()


def _bytes_of(array: Array) -> Array:
    """Each element once, in the order of memory. Only an array with gaps is copied."""
    walks = [
        slice(None, None if stride else 1, -1 if stride < 0 else 1) for stride in array.strides
    ]
    distinct = array[tuple(walks)]
    steps = zip(distinct.shape, distinct.strides, strict=True)
    span = sum((size - 1) * stride for size, stride in steps) + array.itemsize
    if span < distinct.nbytes:  # overlapping windows, which a copy would spell out
        first = distinct[(slice(1),) * distinct.ndim].reshape(1).view(np.uint8)
        return np.lib.stride_tricks.as_strided(first, (span,), (1,), writeable=False)
    return distinct.transpose(axis_order(distinct.shape, distinct.strides)).ravel().view(np.uint8)


def _on_the_host(rows: Array, threads: int) -> bytes:
    with options(threads=threads, target="host", impl=(), skip_impl=()):
        sums: Array = _weighted_sums(rows, _KEYS)
    return sums.tobytes()
