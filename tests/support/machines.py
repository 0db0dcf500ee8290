"""Draws the machine that a property test runs on."""

from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from support.emulation import emulated_targets
from support.systems import sparse_memory
from support.targets import HOST, RUNNABLE

LENGTHS = [
    pytest.param(range(1, 66), id="all"),
    pytest.param([37], id="one", marks=pytest.mark.core),
]


@contextmanager
def some_machine(seed):
    """Mostly the host's target; else another that runs here, or one with 512-bit vectors."""
    target = [HOST, HOST, RUNNABLE[seed // 4 % len(RUNNABLE)], "avx512"][seed % 4]
    if target in RUNNABLE:
        with lw.options(target=target):
            yield
    else:
        with emulated_targets(), lw.options(target=target):
            yield


def on_any_threads(call, counts=(1, 3, 64)):
    """What `call` gives, which must be the same bits on each number of threads."""
    results = []
    for threads in counts:
        with lw.options(threads=threads):
            results.append(np.asarray(call()))
    for other in results[1:]:
        assert other.tobytes() == results[0].tobytes()
    return results[0]


def far_apart(array, axis=0):
    """A copy, in a mapping that is otherwise untouched, with over 2**31 bytes between the
    entries along `axis`."""
    moved, stride = np.moveaxis(array, axis, 0), 2**31 + 4096
    memory = sparse_memory(stride * (len(moved) - 1) + moved[0].nbytes)
    strides = (stride, *np.empty(moved.shape[1:], array.dtype).strides)
    copy = np.ndarray(moved.shape, array.dtype, memory, 0, strides)
    copy[...] = moved
    return np.moveaxis(copy, 0, axis)
