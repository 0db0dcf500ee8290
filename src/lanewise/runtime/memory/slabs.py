"""Memory on huge pages for weights, which are streamed up to a fifth faster from those.

NumPy asks for huge pages only for large arrays, so smaller ones share a slab. That is freed with
the last of them, and what nothing has written to takes no memory.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from lanewise.base.integers import round_up
from lanewise.runtime.memory.views import CACHE_LINE, Array, Shape, aligned_empty
from lanewise.runtime.system.locks import compile_lock

_HUGE_PAGE, _SLAB_BYTES = 1 << 21, 1 << 25
SHARED_SIZES = range(1 << 16, _SLAB_BYTES // 4)
_PACKED_SIZES = range(1 << 19, 1 << 22)  # NumPy gives larger ones huge pages of their own
_BYTE = np.dtype(np.uint8)


class _Slabs:
    def __init__(self, size: int) -> None:
        self._size = size
        self._latest: weakref.ref[Array] | None = None
        self._position = 0

    def take(self, size: int) -> Array:
        slab = None if self._latest is None else self._latest()
        if slab is None or self._position + size > slab.size:
            slab = aligned_empty((self._size,), _BYTE).base
            assert isinstance(slab, np.ndarray)
            self._latest, self._position = weakref.ref(slab), -slab.ctypes.data % _HUGE_PAGE
        start = self._position
        self._position += round_up(size, CACHE_LINE)
        return slab[start : start + size]


_slabs = _Slabs(_SLAB_BYTES)
# A program may drop most of its constants and keep a few, each of which then holds on to a slab.
_small_slabs = _Slabs(_PACKED_SIZES.stop + 2 * _HUGE_PAGE)


def bytes_for_weights(size: int) -> Array:
    """They start on a cache line."""
    if size not in SHARED_SIZES:
        return aligned_empty((size,), _BYTE)
    with compile_lock:
        return _slabs.take(size)


def empty_weights(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """As `aligned_empty`. Small ones stay apart, so that they do not keep a whole slab alive."""
    size = math.prod(shape) * dtype.itemsize
    if size not in _PACKED_SIZES:
        return aligned_empty(shape, dtype)
    with compile_lock:
        return _small_slabs.take(size).view(dtype).reshape(shape)
