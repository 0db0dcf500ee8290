"""The machine's peak, measured under the current `lw.options`.

Callers keep the results: they hold only for the options that they were measured with.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lanewise as lw
from lanewise.cli.timing import time_runs
from lanewise.dispatch.compiled import settings_of
from lanewise.ir.types import stored_type
from lanewise.kernels.gemm.multiply_adds import MultiplyAddsSpec
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.steps import Step
from lanewise.targets.options import current_options

_SECONDS = 0.25
_ROUNDS = 50_000
_TASKS_PER_THREAD = 8
_GPU_CHAIN_LENGTH, _GPU_ELEMENTS = 480, 1 << 18
# A product whose weights stay in L2 and whose sizes suit every tile.
_ROWS, _DEPTH, _COLUMNS = 3360, 256, 384


def peak_flops(dtype: DTypeLike = np.float32) -> float:
    """Operations a second on inputs of `dtype`: the better of two kernels that wait for nothing.

    One is a chain of multiply-adds in registers. The other, a matmul in cache, finds the speed
    of the instructions for 8- and 16-bit products.
    """
    element = np.dtype(dtype)
    chain_type = element if element == np.float64 else np.dtype(np.float32)
    return max(_chain_flops(chain_type), _matmul_flops(element))


def copy_bandwidth(nbytes: int) -> float:
    """The bytes a second that a copy reads and writes, if together they are `nbytes`."""
    source = np.ones(max(nbytes // 8, 1), np.float32)
    # Negation, since a function that returns its argument might not copy it.
    copy = lw.jit(np.negative).prepare(source, out=np.empty_like(source))
    return 2 * source.nbytes / time_runs(copy.run, _SECONDS).least


def _chain_flops(element: np.dtype[Any]) -> float:
    settings = settings_of(current_options())
    if settings.target.is_gpu:
        return _gpu_chain_flops(element)
    # A `jit` function would not do: its chains are emitted one after another, and each waits.
    spec, tasks = MultiplyAddsSpec(stored_type(element)), _TASKS_PER_THREAD * settings.threads
    values = np.zeros((tasks, spec.row_length(settings.target)), element)
    view = View(Argument(0), 0, values.shape, values.strides, element)
    step = Step(spec, {"values": view, "rounds": _ROUNDS}, tasks, settings.threads)
    chains = Executable([step], settings.target, [], [Layout.of(values)])
    return 2 * _ROUNDS * values.size / time_runs(lambda: chains.call(values), _SECONDS).least


def _gpu_chain_flops(element: np.dtype[Any]) -> float:
    def chain(x: Any) -> Any:
        value = x
        for _ in range(_GPU_CHAIN_LENGTH):
            value = value * x + x
        return value

    prepared = lw.jit(chain).prepare(np.full(_GPU_ELEMENTS, 0.5, element))
    return 2 * _GPU_CHAIN_LENGTH * _GPU_ELEMENTS / time_runs(prepared.run, _SECONDS).least


def _matmul_flops(element: np.dtype[Any]) -> float:
    weights = np.ones((_DEPTH, _COLUMNS), np.int8 if element.kind in "iu" else element)
    product = lw.matmul.prepare(np.ones((_ROWS, _DEPTH), element), lw.constant(weights))
    return 2 * _ROWS * _DEPTH * _COLUMNS / time_runs(product.run, _SECONDS).least
