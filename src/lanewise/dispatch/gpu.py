"""Calls that run on a GPU, because their target or one of their arrays says so."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.compiled import Compiled, allocated
from lanewise.dispatch.outputs import check_outs_apart
from lanewise.dispatch.pipeline import Variant, build
from lanewise.dispatch.tracing import Trace
from lanewise.graph.dataflow import CallGraph
from lanewise.ir.gpu.statements import CHUNK
from lanewise.kernels.gpu.vectors import UnalignedSettings
from lanewise.runtime.gpu.arrays import DeviceArray, staged_layout
from lanewise.runtime.gpu.device import Device
from lanewise.runtime.gpu.discovery import check_process, default_device
from lanewise.runtime.gpu.executable import GpuExecutable
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, Temporary, View
from lanewise.runtime.steps import Step
from lanewise.schedule.stages import Program, steps_of
from lanewise.targets.gpu import engine_of
from lanewise.targets.options import Options
from lanewise.targets.table import target_named
from lanewise.targets.target import Target


class Residence(NamedTuple):
    """Where a call's arrays, and then those of its `out`, lie. It is part of the call's key."""

    device: Device | None
    on_device: tuple[bool, ...]
    aligned: bool  # whether the device arrays start where vectors may


def residence_of(arrays: Sequence[Any]) -> Residence:
    devices = list(dict.fromkeys(a.device for a in arrays if type(a) is DeviceArray))
    if len(devices) > 1:
        raise ArgumentError(
            f"the arrays are on {devices[0].name} and on {devices[1].name}, or in two contexts; "
            "expected one device and one context"
        )
    on_device = tuple([type(array) is DeviceArray for array in arrays])
    aligned = not any(a.position % CHUNK for a in arrays if type(a) is DeviceArray)
    return Residence(devices[0] if devices else None, on_device, aligned)


def _target_for(options: Options, device: Device | None) -> Target:
    if options.flush_denormals:
        raise UnsupportedError("flush_denormals is True, which GPU targets lack; expected False")
    if options.target is None:
        assert device is not None
        return device.target
    asked = target_named(options.target)
    if device is not None and asked.arch != device.target.arch:
        raise ArgumentError(
            f"an array is on {device.name}, and target is {asked.name!r}; expected the target "
            f"{engine_of(device.target)!r}, or arrays in the CPU's memory"
        )
    if asked.name != "cuda":
        return asked
    try:
        return (device or default_device("cuda")).target
    except UnsupportedError:  # it can still be prepared
        return asked


class GpuCompiled(Compiled):
    """A trace that runs on a GPU. Host arrays are planned as they will lie on the device."""

    def __init__(
        self, trace: Trace, options: Options, outs: Sequence[Any] | None, residence: Residence
    ) -> None:
        for position in trace.graph.written:
            raise UnsupportedError(
                f"the function writes to {trace.written.names[position]}, which a GPU call cannot "
                "do; expected it to return the new value, which out= can store"
            )
        self.residence = residence
        self._unaligned: GpuCompiled | None = None
        options = options._replace(target=_target_for(options, residence.device).name)
        super().__init__(trace, options, outs)

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any]:
        device, on_device, aligned = residence_of(
            [*inputs[: len(self.trace.graph.arrays)], *(outs or ())]
        )
        pairs = zip(on_device, self.residence.on_device, strict=False)
        if device not in (None, self.residence.device) or any(a != b for a, b in pairs):
            raise ArgumentError(
                "an array lies on another device than it did when the call was prepared; "
                "expected each where it was then"
            )
        if self.residence.aligned and not aligned:  # a prepared call has been given other arrays
            residence = self.residence._replace(aligned=False)
            self._unaligned = self._unaligned or GpuCompiled(
                self.trace, self.options, self._outs, residence
            )
            return self._unaligned.run(inputs, outs)
        return super().run(inputs, outs)

    def variant_for(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Variant:
        _check_apart(outs)
        return self.main

    def allocated(self, inputs: Sequence[Any]) -> list[Any]:
        return _allocated(self.main.program.outputs, inputs)

    def nested(self, results: Sequence[Any], first: Any = None, given: Sequence[Any] = ()) -> Any:
        if results and type(results[0]) is DeviceArray:
            return super().nested([result.value for result in results])
        return super().nested(results, first)

    def _built(self, allocates: bool, buffered: bool) -> Variant:
        graph, on_device = self.trace.graph, iter(self.residence.on_device)

        def staged(layouts: Sequence[Layout]) -> tuple[Layout, ...]:
            return tuple([each if next(on_device) else staged_layout(each) for each in layouts])

        given, settings = None if allocates else self._outs, self.settings
        if not self.residence.aligned:
            settings = UnalignedSettings(**vars(settings))

        def link(program: Program) -> _GpuCall:
            # A call checks the host's arrays, whose layouts are not those that were planned for.
            program.outputs[:] = given or self._with_types_of_outs(program.outputs)
            return _GpuCall(graph, program, self.settings.target, self.residence, given is None)

        return build(
            graph._replace(arrays=staged(graph.arrays)), settings, given and staged(given), link
        )


class _GpuCall:
    """A GpuExecutable with the interface of the CPU's Executable. Overlap needs no other plan."""

    def __init__(
        self,
        graph: CallGraph,
        program: Program,
        target: Target,
        residence: Residence,
        allocates: bool,
    ) -> None:
        steps = steps_of(program.items)
        self._timed = [i for i, step in enumerate(steps) if isinstance(step, Step)]
        self._executable = GpuExecutable(steps, target, program.in_place)
        self._arrays, self._outputs = graph.arrays, program.outputs
        self._numbers = [node.dtype for node in graph.flow.parameters]
        self._engine, self._device = engine_of(target), residence.device
        self._on_device = residence.on_device
        if allocates:
            first = bool(self._arrays) and self._on_device[0]
            self._on_device = self._on_device[: len(self._arrays)] + (first,) * len(self._outputs)
        values = (value for step in steps for value in step.arguments.values())
        buffers = {value.buffer for value in values if isinstance(value, View)}
        self._read = {buffer.index for buffer in buffers if isinstance(buffer, Argument)}
        self.workspace_bytes = sum(b.size for b in buffers if isinstance(b, Temporary))

    def call(self, *arguments: Any, seconds: dict[int, float] | None = None) -> Any:
        count = len(self._arrays) + len(self._numbers)
        arrays, outs = arguments[: len(self._arrays)], arguments[count:]
        if not all(map(_matches, arrays, self._arrays)):
            return NotImplemented
        if not all(map(_matches, outs, self._outputs)) or not all(map(_is_writeable, outs)):
            return NotImplemented
        if outs and len(outs) != len(self._outputs):
            return NotImplemented
        device = self._device or default_device(self._engine)
        check_process(self._engine)
        if len(outs) > 1:
            _check_apart(outs)
        results = outs or tuple(_allocated(self._outputs, arrays))
        if residence_of(arrays + results)[:2] != (self._device, self._on_device):
            return NotImplemented
        inputs = [*arrays, *map(_scalar, arguments[len(arrays) : count], self._numbers)]
        read = [each if i in self._read else None for i, each in enumerate(inputs)]
        self._executable.run(read, results, device, seconds)
        return results[0] if len(results) == 1 else results

    def bind(self, *arguments: Any, result: object) -> Callable[[], Any]:
        with suppress(UnsupportedError):  # running it will say so
            self._executable.load(self._device or default_device(self._engine))

        def run() -> object:
            if self.call(*arguments) is NotImplemented:
                raise ArgumentError("an array's shape or type changed after prepare")
            return result

        return run

    def profile(self, *arguments: Any) -> list[float]:
        seconds = dict.fromkeys(self._timed, 0.0)
        self.call(*arguments, seconds=seconds)
        return list(seconds.values())


def _scalar(number: float, dtype: np.dtype[Any]) -> Any:
    with np.errstate(over="ignore"):
        return np.array(number, dtype)


def _matches(array: Any, expected: Layout) -> bool:
    if type(array) is not np.ndarray and type(array) is not DeviceArray:
        return False
    if array.shape != expected.shape or array.dtype != expected.dtype:
        return False
    if array.strides == expected.strides or 0 in expected.shape:
        return True
    axes = zip(expected.shape, array.strides, expected.strides, strict=True)
    return all(size == 1 or own == other for size, own, other in axes)


def _is_writeable(array: Any) -> bool:
    return bool(array.writeable if type(array) is DeviceArray else array.flags.writeable)


def _allocated(layouts: Sequence[Layout], inputs: Sequence[Any]) -> list[Any]:
    if inputs and type(first := inputs[0]) is DeviceArray:
        return [first.library.empty(first, layout) for layout in layouts]
    return list(map(allocated, layouts))


def _check_apart(outs: Sequence[Any]) -> None:
    check_outs_apart([out if type(out) is np.ndarray else np.empty(0) for out in outs])
    for (i, first), (j, second) in itertools.combinations(enumerate(outs), 2):
        if type(first) is type(second) is DeviceArray and first.overlaps(second):
            raise ArgumentError(f"out[{i}] overlaps out[{j}]; expected separate arrays")
