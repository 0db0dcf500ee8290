"""The machine's peak, measured through the library under the current `lw.options`.

Callers keep the results: they hold only for the options that they were measured with.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lanewise as lw
from lanewise.cli.timing import time_runs

_SECONDS = 0.1
# Enough independent sums to hide the latency of two FMA pipes, and few enough for 16 registers.
_CHAINS = 10
_CHAIN_LENGTH = 48
_CHAIN_ELEMENTS = 1 << 18
# A product whose weights stay in L2 and whose sizes suit every tile.
_ROWS, _DEPTH, _COLUMNS = 3360, 256, 384


def peak_flops(dtype: DTypeLike = np.float32) -> float:
    """Operations a second on inputs of `dtype`: the better of two kernels that wait for nothing.

    One is a chain of multiply-adds in registers. The other, a matmul in cache, finds the speed
    of the instructions for 8- and 16-bit products.
    """
    element = np.dtype(dtype)
    chain_type = np.float64 if element == np.float64 else np.float32
    return max(_chain_flops(chain_type), _matmul_flops(element))


def copy_bandwidth(nbytes: int) -> float:
    """The bytes a second that a copy reads and writes, if together they are `nbytes`."""
    source = np.ones(max(nbytes // 8, 1), np.float32)
    # Negation, since a function that returns its argument might not copy it.
    copy = lw.jit(np.negative).prepare(source, out=np.empty_like(source))
    return 2 * source.nbytes / time_runs(copy.run, _SECONDS).least


def _multiply_adds(x: Any) -> Any:
    sums = [x + float(chain) for chain in range(1, _CHAINS + 1)]
    for _ in range(_CHAIN_LENGTH):
        sums = [value * x + x for value in sums]
    return sum(sums[1:], sums[0])


def _chain_flops(element: type[Any]) -> float:
    x = np.full(_CHAIN_ELEMENTS, 0.5, element)
    chains = lw.jit(_multiply_adds).prepare(x)
    return 2 * _CHAINS * _CHAIN_LENGTH * x.size / time_runs(chains.run, _SECONDS).least


def _matmul_flops(element: np.dtype[Any]) -> float:
    weights = np.ones((_DEPTH, _COLUMNS), np.int8 if element.kind in "iu" else element)
    product = lw.matmul.prepare(np.ones((_ROWS, _DEPTH), element), lw.constant(weights))
    return 2 * _ROWS * _DEPTH * _COLUMNS / time_runs(product.run, _SECONDS).least
