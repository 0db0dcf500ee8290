"""Operands that catch a kernel which strays: guard pages and awkward strides."""

import mmap
import os

import numpy as np

from support.systems import guard_page

# qemu faults, wrongly, on the lanes that an AVX2 masked load leaves out. Writes are still caught.
_IS_READABLE = os.environ.get("LANEWISE_TEST_EMULATES") == "avx2"


def guarded(array, at_end=True):
    """A C-contiguous copy that ends at an inaccessible page, or starts right after one."""
    array = np.asarray(array)
    page = mmap.PAGESIZE
    inner = -(-max(array.nbytes, 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        guard_page(memory.ctypes.data + offset, _IS_READABLE)
    start = page + inner - array.nbytes if at_end else page
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


def scrambled(array, rng):
    """A guarded copy whose axes lie in any order, and may have gaps or run backwards."""
    array = np.asarray(array)
    if array.size == 0 or array.ndim == 0 or rng.random() < 0.35:
        return guarded(array, at_end=rng.random() < 0.8)
    order = rng.permutation(array.ndim) if rng.random() < 0.6 else np.arange(array.ndim)
    steps = [int(step) for step in rng.choice([1, 1, 1, 1, 2, -1, -3], array.ndim)]
    spans = [(array.shape[axis] - 1) * abs(steps[axis]) + 1 for axis in order]
    filler = np.nan if array.dtype.kind in "fV" else 1
    backing = guarded(np.full(spans, filler, array.dtype), at_end=rng.random() < 0.8)
    view = backing.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]
    view[...] = array
    return view


def random_array(rng, shape, dtype):
    """Normal floats, or integers from the type's whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)
