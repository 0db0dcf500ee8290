"""Steps, compiled and bound, as one native call."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import IndexRangeError, UnsupportedError
from lanewise.runtime.kernel_cache import compiled_kernel
from lanewise.runtime.layouts import Expected, Layout, Same
from lanewise.runtime.steps import Step
from lanewise.runtime.views import Argument, Array, Stored, View, aligned_empty
from lanewise.targets.target import Target

_WORD = ctypes.c_void_p
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, _WORD, _WORD, ctypes.c_int64, _WORD)


class Executable:
    """`Argument(i)` is the i-th of the inputs followed by the outputs.

    `call(*inputs, *outputs)` runs the steps, and returns the output, or a tuple of any other
    number of them. `call(*inputs)` allocates the outputs, whose layouts must then have no gaps.
    Without running anything, it returns NotImplemented if an argument is not as expected or an
    output is read-only, and None if the extent of an output meets that of another argument.
    `in_place` lists the pairs (output, input), by Argument index, that may start at one address.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        target: Target,
        inputs: Sequence[Expected],
        outputs: Sequence[Layout],
        *,
        in_place: Collection[tuple[int, int]] = (),
        check_overlap: bool = True,
        flush_denormals: bool = False,
    ) -> None:
        self._steps, self._target, self._inputs, self._outputs = steps, target, inputs, outputs
        self._in_place, self._check_overlap = in_place, check_overlap
        self.kernels = tuple(compiled_kernel(step.spec, target) for step in steps)
        self.workspace_bytes = 0
        self._seconds: list[float] = []

    def bind(self, *arguments: Any, result: object) -> Callable[[], Any]:
        """A native callable that runs on these inputs and outputs, and returns `result`."""

        def run() -> object:
            assert self.call(*arguments) is not NotImplemented
            return result

        return run

    def profile(self, *arguments: Any) -> list[float]:
        """Runs like `call`, and gives each step's seconds."""
        self.call(*arguments)
        return self._seconds

    def call(self, *arguments: Any) -> Any:
        given = len(arguments) > len(self._inputs)
        if not given:
            for shape, strides, dtype in self._outputs:
                memory = aligned_empty(shape, dtype).reshape(-1).view(np.uint8)
                arguments += (np.ndarray(shape, dtype, memory, 0, strides if memory.size else None),)
        expected = [*self._inputs, *self._outputs]
        if len(expected) != len(arguments) or not all(map(_matches, expected, arguments)):
            return NotImplemented
        for i in range(len(self._inputs), len(arguments)):
            if not arguments[i].flags.writeable:
                return NotImplemented
            for j, other in enumerate(arguments[:i] if self._check_overlap else ()):
                if type(other) is np.ndarray and np.may_share_memory(arguments[i], other):
                    same = arguments[i].ctypes.data == other.ctypes.data
                    if not (same and (i, j) in self._in_place):
                        return None
        if not all(kernel.address for kernel in self.kernels):
            raise UnsupportedError(f"this machine cannot run the target {self._target.name!r}")
        self._run([np.array(a, e.dtype) if type(a) is float else a for a, e in zip(arguments, expected)])
        results = arguments[len(self._inputs) :]
        return results[0] if len(results) == 1 else results

    def _run(self, arrays: Sequence[Array]) -> None:
        temporaries: dict[object, Array] = {}
        base, byte = np.zeros(1, np.int64), np.dtype(np.uint8)
        self._seconds = []
        for step, kernel in zip(self._steps, self.kernels, strict=True):
            words, started = [], time.perf_counter()
            for name, _ in kernel.parameters:
                value = step.arguments[name]
                if not isinstance(value, View):
                    words.append(int(value) % 2**64)
                    continue
                if isinstance(value.buffer, Argument):
                    array = arrays[value.buffer.index]
                elif isinstance(value.buffer, Stored):
                    array = value.buffer.array
                else:
                    memory = aligned_empty((value.buffer.size,), byte)
                    array = temporaries.setdefault(value.buffer, memory)
                words += [0, array.ctypes.data + value.offset]
            table, scratch = np.array(words, np.uint64), aligned_empty((step.scratch_bytes,), byte)
            function = _KERNEL(kernel.address)
            pointers = table.ctypes.data, base.ctypes.data, scratch.ctypes.data
            for task in range(step.tasks):
                if code := function(pointers[0], pointers[1], task, pointers[2]):
                    raise IndexRangeError(kernel.failures[code - 1])
            self._seconds.append(time.perf_counter() - started)


def _matches(expected: Expected, value: Any) -> bool:
    if isinstance(expected, Same):
        return id(value) == expected.identity
    if not isinstance(expected, Layout):
        return type(value) is float
    if type(value) is not np.ndarray or (value.shape, value.dtype) != expected[::2]:
        return False
    axes = zip(value.shape, value.strides, expected.strides, strict=True)
    return value.size == 0 or all(size == 1 or a == b for size, a, b in axes)


def run_steps(steps: Sequence[Step], target: Target, arrays: Sequence[Array] = ()) -> None:
    """Runs steps now, `Argument(i)` being `arrays[i]`, with no check for overlap."""
    plain = [np.asarray(array) for array in arrays]
    Executable(steps, target, [Layout.of(array) for array in plain], ()).call(*plain)
