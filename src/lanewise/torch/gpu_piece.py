"""A piece that runs on a GPU. CUDA tensors are used in place, and those of the CPU are copied."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import compress
from operator import or_
from typing import Any, cast

import torch

from lanewise.base.collector import collector_paused
from lanewise.dispatch.addressed import AddressedFunction, CarriedSymbols, traced_on_layouts
from lanewise.dispatch.compiled import settings_of
from lanewise.dispatch.gpu import GpuCompiled
from lanewise.dispatch.gpu_call import GpuCall, Residence
from lanewise.dispatch.pipeline import final_graph, lowered_call
from lanewise.ir.gpu.statements import CHUNK
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.arrays import DeviceArray
from lanewise.runtime.gpu.cuda_arrays import TORCH
from lanewise.runtime.gpu.trust import function_on
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.tensors import view_of
from lanewise.targets.gpu import engine_of
from lanewise.targets.options import Options
from lanewise.torch.interpreter import PieceGraph


class GpuPieceCall:
    """An AddressedCall's counterpart, for plain sizes. Making one raises if the device cannot run
    it, since only then can PyTorch still take over."""

    def __init__(
        self,
        function: AddressedFunction,
        graph: PieceGraph,
        arrays: Sequence[Layout],
        floats: Sequence[float],
        outs: Sequence[Layout | None],
        options: Options,
    ) -> None:
        self._place, self._is_resident = graph.device, graph.device.type == "cuda"
        if self._is_resident:
            self._device = discovery.device_openers("cuda")[graph.device.index]()
            is_cuda = (options.target or "").startswith("cuda+")
            options = options._replace(
                target=options.target if is_cuda else self._device.target.name
            )
        else:
            self._device = discovery.default_device(engine_of(settings_of(options).target))
        self._arrays = arrays
        self._on_device = [not node.meta["val"].is_cpu for node in graph.inputs]
        on_device = *self._on_device, *[False] * graph.draws, *[self._is_resident] * len(outs)
        residence = Residence(self._device if self._is_resident else None, on_device, True)
        with collector_paused():
            trace = traced_on_layouts(function, CarriedSymbols(), arrays, floats).trace
            self.outputs: Sequence[Layout] = [out for out in outs if out is not None]
            if len(self.outputs) < len(outs):
                settings = settings_of(options)
                trace = trace._replace(graph=final_graph(trace.graph, settings.target))
                self.outputs = lowered_call(trace.graph, settings, outs).outputs
            self._compiled = GpuCompiled(trace, options, self.outputs, residence)
        self._main = cast(GpuCall, self._compiled.main.executable)
        self.fixed, self.numbers = {at: floats[at].hex() for at in trace.fixed}, trace.numbers
        for stage in self._compiled.main.program.stages:
            for kernel in stage.kernels:
                function_on(self._device, kernel)  # type: ignore[arg-type]

    def serves(self, carriers: Sequence[Any]) -> bool:
        return True

    def call(
        self,
        tensors: Sequence[Any],
        addresses: Sequence[int],
        seeds: Sequence[Any],
        numbers: Sequence[float],
        forms: Sequence[tuple[Any, ...]],
    ) -> list[Any]:
        """The tensors' layouts have been checked. `forms` are those of the results."""
        place = self._place
        results = [torch.empty_strided(*form[:2], dtype=form[2], device=place) for form in forms]
        inputs = [*map(self._array, tensors, addresses, self._arrays, self._on_device)]
        outs = [
            self._array(result, result.data_ptr(), layout, self._is_resident)
            for result, layout in zip(results, self.outputs, strict=True)
        ]
        if reduce(or_, compress(addresses, self._on_device), 0) % CHUNK:
            self._compiled.run([*inputs, *seeds, *numbers], outs)  # with narrower accesses
        else:
            self._main.call_trusted([*inputs, *seeds, *numbers, *outs])
        return results

    def _array(self, tensor: Any, address: int, layout: Layout, is_on_device: bool) -> Any:
        if not is_on_device:
            return view_of(tensor.detach(), "a tensor")
        return DeviceArray(layout, address, 0, None, address, True, TORCH, self._device, tensor)
