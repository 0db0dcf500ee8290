"""Pieces on a GPU. What one leaves for the next stays there, and Python fetches what it reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lanewise.dispatch import cache
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.gpu import GpuCompiled, residence_of, target_for
from lanewise.dispatch.pieces.piece import Piece, watched_runs
from lanewise.graph.dataflow import CallGraph
from lanewise.graph.snapshots import Lifetime
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.device import Device
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.gpu import engine_of
from lanewise.targets.options import Options

_MOST_PLANS = 8


class GpuPieces:
    """Makes the pieces of one call. Without a `device`, the call has host arrays alone."""

    def __init__(self, options: Options, device: Device | None) -> None:
        target = target_for(options, device)
        self.options = options._replace(target=target.name)
        self._device = device or discovery.default_device(engine_of(target))

    def piece(self, graph: CallGraph, lifetimes: Iterable[Lifetime]) -> Piece:
        found = cache.find((Piece, self.options, graph, self._device))
        if type(found) is GpuPiece:
            return found
        return GpuPiece(graph, self.options, lifetimes, self._device)


class GpuPiece(Piece):
    """It has no run-time sizes, and is planned for the very layouts that it is given."""

    def __init__(
        self, graph: CallGraph, options: Options, lifetimes: Iterable[Lifetime], device: Device
    ) -> None:
        self._device, self._plans = device, dict[Any, GpuCompiled]()
        super().__init__(graph, options, lifetimes, device)

    def run(self, arrays: list[Any], floats: list[float], symbols: list[int]) -> list[Any]:
        inputs = [*arrays, *floats]
        if (runs := watched_runs.get()) is not None:
            runs.append((self, inputs, symbols))
        return self.compiled(symbols, arrays).run(inputs, None)

    def compiled(self, symbols: Sequence[int], arrays: Sequence[Any] | None = None) -> Compiled:
        """Without `arrays`, as for the latest ones, or else as if they were the host's."""
        if arrays is None:
            plans = [plan for key, plan in self._plans.items() if key[0] == tuple(symbols)]
            if plans:
                return plans[-1]
            arrays = self._trace(symbols).graph.arrays
        arrays = arrays[: len(self.graph.arrays)]
        residence = residence_of(arrays)._replace(device=self._device, keeps_results=True)
        key = tuple(symbols), tuple(map(Layout.of, arrays)), residence
        if (plan := self._plans.get(key)) is None:
            with compile_lock:
                trace = self._trace(symbols)
                trace = trace._replace(graph=trace.graph._replace(arrays=key[1]))
                plan = GpuCompiled(trace, self._options, None, residence)
                self._plans = dict([*self._plans.items(), (key, plan)][-_MOST_PLANS:])
        return plan
