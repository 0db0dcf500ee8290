"""Calls that run on a GPU, because their target or one of their arrays says so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.gpu_call import GpuCall, Residence, check_apart
from lanewise.dispatch.pipeline import Variant, build
from lanewise.dispatch.tracing import Trace
from lanewise.ir.gpu.statements import CHUNK
from lanewise.kernels.gpu.vectors import UnalignedSettings
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.arrays import DeviceArray, staged_layout
from lanewise.runtime.gpu.device import Device
from lanewise.runtime.gpu.intake import device_array
from lanewise.runtime.intake import is_array_without_dlpack
from lanewise.runtime.memory.arrays import as_ndarray, is_on_device
from lanewise.runtime.memory.layouts import Layout
from lanewise.schedule.stages import Program
from lanewise.targets.gpu import engine_of
from lanewise.targets.options import Options
from lanewise.targets.table import target_named
from lanewise.targets.target import Target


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


def target_for(options: Options, device: Device | None) -> Target:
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
        return (device or discovery.default_device("cuda")).target
    except UnsupportedError:  # it can still be prepared
        return asked


class GpuCompiled(Compiled):
    """A trace that runs on a GPU. Host arrays are planned as they will lie on the device."""

    def __init__(
        self, trace: Trace, options: Options, outs: Sequence[Any] | None, residence: Residence
    ) -> None:
        self.residence = residence
        self._realigned: GpuCompiled | None = None
        target = target_for(options, residence.device)
        super().__init__(trace, options._replace(target=target.name), outs)
        self.options = options  # a guard compares the caller's

    @staticmethod
    def take(value: Any, name: str) -> Any:
        is_resident = is_on_device(value) or is_array_without_dlpack(value)
        return device_array(value, name) if is_resident else as_ndarray(value, name)

    def converter(self, first: Any) -> Callable[[Any], Any] | None:
        is_resident = self.trace.graph.arrays and self.residence.on_device[0]
        return attrgetter("value") if is_resident else super().converter(first)

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any]:
        result = self.variant(allocates=outs is None).call(*inputs, *(outs or ()))
        if result is NotImplemented:
            return Compiled.run(self._fitting(inputs, outs or ()), inputs, outs)
        return list(result) if type(result) is tuple else [result]

    def variant_for(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Variant:
        check_apart(outs)
        return self._fitting(inputs, outs).main

    def allocated(self, inputs: Sequence[Any]) -> list[Any]:
        call = self.main.executable
        assert type(call) is GpuCall
        return call.new_results(inputs)

    def nested(self, results: Sequence[Any], first: Any = None, given: Sequence[Any] = ()) -> Any:
        if results and type(results[0]) is DeviceArray:
            return super().nested([result.value for result in results], None, given)
        return super().nested(results, first, given)

    def _fitting(self, inputs: Sequence[Any], outs: Sequence[Any]) -> GpuCompiled:
        """A prepared call may be given arrays that are aligned otherwise than its own."""
        found, own = residence_of([*inputs[: len(self.trace.graph.arrays)], *outs]), self.residence
        pairs = zip(found.on_device, own.on_device, strict=False)
        if found.device not in (None, own.device) or any(a != b for a, b in pairs):
            raise ArgumentError(
                "an array lies on another device than it did when the call was prepared; "
                "expected each where it was then"
            )
        if found.aligned == own.aligned:
            return self
        if self._realigned is None:
            residence = own._replace(aligned=found.aligned)
            self._realigned = GpuCompiled(self.trace, self.options, self._outs, residence)
        return self._realigned

    def _built(self, allocates: bool, buffered: bool) -> Variant:
        graph, on_device = self.trace.graph, iter(self.residence.on_device)

        def staged(layouts: Sequence[Layout]) -> tuple[Layout, ...]:
            return tuple([each if next(on_device) else staged_layout(each) for each in layouts])

        given, settings = None if allocates else self._outs, self.settings
        if not self.residence.aligned:
            settings = UnalignedSettings(**vars(settings))

        def link(program: Program) -> GpuCall:
            # A call checks the host's arrays, whose layouts are not those that were planned for.
            program.outputs[:] = given or self._with_types_of_outs(program.outputs)
            return GpuCall(self.trace, program, settings.target, self.residence, given is None)

        return build(
            graph._replace(arrays=staged(graph.arrays)), settings, given and staged(given), link
        )
