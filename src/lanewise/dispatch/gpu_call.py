"""A program that is linked for a GPU, with the interface of the CPU's Executable."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.compiled import allocated
from lanewise.dispatch.outputs import check_outs_apart
from lanewise.dispatch.tracing import Trace
from lanewise.ir.gpu.statements import CHUNK
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.arrays import DeviceArray, sharing_pairs, staged_layout
from lanewise.runtime.gpu.device import Device
from lanewise.runtime.gpu.executable import BoundLaunches, GpuExecutable, check_uncaptured
from lanewise.runtime.gpu.resident import RESIDENT, new_result
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, Temporary, View
from lanewise.runtime.steps import Step
from lanewise.schedule.stages import Program, steps_of
from lanewise.targets.gpu import engine_of
from lanewise.targets.target import Target

_FLOATS = {4: ctypes.c_float, 8: ctypes.c_double}


class Residence(NamedTuple):
    """Where a call's arrays, and then those of its `out`, lie. It is part of the call's key."""

    device: Device | None
    on_device: tuple[bool, ...]
    aligned: bool  # whether the device arrays start where vectors may
    keeps_results: bool = False  # whether new results are Residents, whatever the first array is


class GpuCall:
    """An `out` that overlaps an input needs no other plan, so `call` never gives None."""

    def __init__(
        self, trace: Trace, program: Program, target: Target, residence: Residence, allocates: bool
    ) -> None:
        graph, steps = trace.graph, steps_of(program.items)
        self._timed = [i for i, step in enumerate(steps) if isinstance(step, Step)]
        self._engine, self._residence, self._written = engine_of(target), residence, trace.written
        self._numbers = [_FLOATS[node.dtype.itemsize] for node in graph.flow.parameters]
        self._outputs, count = program.outputs, len(graph.arrays)
        flags = residence.on_device
        self._makes_resident = residence.keeps_results or (bool(count) and flags[0])
        outs = [self._makes_resident] * len(self._outputs) if allocates else flags[count:]
        self._expected = list(zip(graph.arrays, flags, strict=False))
        self._expected_outs = list(zip(self._outputs, outs, strict=True))
        sizes = [
            *[_staged_bytes(*each) for each in self._expected],
            *map(ctypes.sizeof, self._numbers),
            *[_staged_bytes(*each) for each in self._expected_outs],
        ]
        values = (value for step in steps for value in step.arguments.values())
        buffers = {value.buffer for value in values if isinstance(value, View)}
        self._executable = GpuExecutable(
            steps,
            target,
            inputs=count + len(self._numbers),
            outputs=len(self._outputs),
            staged={i: n for i, n in enumerate(sizes) if n is not None and Argument(i) in buffers},
            written=frozenset(graph.written),
            in_place=program.in_place,
        )
        self.workspace_bytes = sum(b.size for b in buffers if isinstance(b, Temporary))

    def call(self, *arguments: Any, seconds: dict[int, float] | None = None) -> Any:
        if not self._takes(arguments):
            return NotImplemented
        bound, results = self._bound(arguments)
        bound.run(seconds)
        return results[0] if len(results) == 1 else results

    def call_trusted(self, arguments: list[Any]) -> None:
        """For a front end that has checked the layouts, the alignment and overlaps itself, and
        has allocated the results, which end the list."""
        for position, kind in enumerate(self._numbers, len(self._expected)):
            arguments[position] = bytes(kind(arguments[position]))
        BoundLaunches(self._executable, arguments, self._device(), has_outs=False).run()

    def bind(self, *arguments: Any, result: object) -> Callable[[], Any]:
        """A DeviceArray does not change, so only a call with host arrays is checked again."""
        bound, engine = None, self._engine
        with suppress(UnsupportedError):  # running it will say so
            bound = self._bound(arguments)[0]
            bound.load()
        has_host_arrays = np.ndarray in map(type, arguments)

        def run() -> object:
            if has_host_arrays and not self._takes(arguments):
                raise ArgumentError("an array's shape or type changed after prepare")
            discovery.check_process(engine)
            (bound or self._bound(arguments)[0]).run()
            return result

        return run

    def profile(self, *arguments: Any) -> list[float]:
        seconds = dict.fromkeys(self._timed, 0.0)
        self.call(*arguments, seconds=seconds)
        return list(seconds.values())

    def new_results(self, inputs: Sequence[Any]) -> list[Any]:
        if not self._makes_resident:
            return list(map(allocated, self._outputs))
        if self._residence.keeps_results or inputs[0].library is RESIDENT:
            if any(type(each) is DeviceArray and each.library is not RESIDENT for each in inputs):
                check_uncaptured(inputs)
            return [new_result(layout, self._device()) for layout in self._outputs]
        return [inputs[0].library.empty(inputs[0], layout) for layout in self._outputs]

    def _device(self) -> Device:
        discovery.check_process(self._engine)
        return self._residence.device or discovery.default_device(self._engine)

    def _takes(self, arguments: Sequence[Any]) -> bool:
        pairs = zip(arguments, self._expected)  # noqa: B905, for speed
        if outs := arguments[self._executable.inputs :]:
            if len(outs) != len(self._outputs):
                return False
            pairs = zip(
                [*arguments[: len(self._expected)], *outs],
                self._expected + self._expected_outs,
                strict=True,
            )
        device, positions = self._residence.device, 0
        for array, (layout, is_on_device) in pairs:
            if not is_on_device:
                if type(array) is not np.ndarray or not _matches(array, layout):
                    return False
            elif type(array) is not DeviceArray or array.device is not device:
                return False
            elif array.layout == layout or _matches(array, layout):
                positions |= array.position
            else:
                return False
        if (not positions % CHUNK) != self._residence.aligned:
            return False
        written = [arguments[position] for position in self._executable.written]
        return all(map(_is_writeable, (*outs, *written)))

    def _bound(self, arguments: Sequence[Any]) -> tuple[BoundLaunches, tuple[Any, ...]]:
        device, count, inputs = self._device(), len(self._expected), self._executable.inputs
        outs = tuple(arguments[inputs:])
        if self._executable.written:
            self._written.check_apart(arguments)
        if len(outs) > 1:
            check_apart(outs)
        results = outs or tuple(self.new_results(arguments))
        given = [*arguments[:inputs], *results]
        for position, kind in enumerate(self._numbers, count):
            given[position] = bytes(kind(given[position]))
        return BoundLaunches(self._executable, given, device, has_outs=bool(outs)), results


def _staged_bytes(layout: Layout, is_on_device: bool) -> int | None:
    if 0 in layout.shape:
        return 0
    return None if is_on_device else staged_layout(layout).extent()[1]


def _matches(array: Any, expected: Layout) -> bool:
    if array.shape != expected.shape or array.dtype != expected.dtype:
        return False
    if array.strides == expected.strides or 0 in expected.shape:
        return True
    axes = zip(expected.shape, array.strides, expected.strides, strict=True)
    return all(size == 1 or own == other for size, own, other in axes)


def _is_writeable(array: Any) -> bool:
    return bool(array.writeable if type(array) is DeviceArray else array.flags.writeable)


def check_apart(outs: Sequence[Any]) -> None:
    check_outs_apart(outs)
    for i, j in sharing_pairs(outs, 0):
        raise ArgumentError(f"out[{i}] overlaps out[{j}]; expected separate arrays")
