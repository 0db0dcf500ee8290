"""Steps, loaded on a device and recorded in runs between which the host has something to read."""

from __future__ import annotations

import time
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.runtime.cache.gpu_kernels import GpuKernel, gpu_kernel
from lanewise.runtime.gpu.blocks import MemoryBlocks
from lanewise.runtime.gpu.device import LEAST_BYTES, Buffer, Device, KernelLaunch, Place, Stream
from lanewise.runtime.gpu.failures import FailureRecords
from lanewise.runtime.gpu.trust import function_on
from lanewise.runtime.memory.views import Argument, Stored, Temporary, View
from lanewise.runtime.steps import Jump, Step
from lanewise.targets.target import Target

_MOST_GROUPS = 2**31 - 1

_constants: WeakKeyDictionary[Stored, dict[Device, Buffer]] = WeakKeyDictionary()


def _resident(stored: Stored, device: Device) -> Buffer:
    """A constant's copy on the device, which stays there as long as the constant lives."""
    copies = _constants.setdefault(stored, {})
    if device not in copies:
        data = stored.array.reshape(-1).view(np.uint8)
        with device.active():
            buffer = device.keep(data if data.size else np.zeros(LEAST_BYTES, np.uint8), stored)
        copies.setdefault(device, buffer)
    return copies[device]


class Launches:
    """A call's *places* are those of its arguments, and then those of its `blocks`."""

    def __init__(
        self,
        steps: Sequence[Step | Jump],
        target: Target,
        device: Device,
        count: int,
        staged: Mapping[int, int],
        written: Container[int],
    ) -> None:
        """Of the `count` arguments, the `staged` ones lie in a block, and take so many bytes."""
        self._steps, self._device, self._count = steps, device, count
        working = {at: step for at, step in enumerate(steps) if isinstance(step, Step)}
        kernels = {at: gpu_kernel(step.spec, target) for at, step in working.items()}
        self._failures = failures = FailureRecords(
            {at: (working[at], [name for name, _ in k.parameters]) for at, k in kernels.items()}
        )
        used: list[Sequence[int | View]] = [
            [failures.views.get((at, n)) or step.arguments[n] for n, _ in kernels[at].parameters]
            if at in kernels
            else list(step.arguments.values())
            for at, step in enumerate(steps)
        ]
        lasting: dict[Argument | Temporary, int] = {Argument(i): n for i, n in staged.items()}
        lasting |= {failures.buffer: failures.buffer.size} if failures.reporters else {}
        memory = MemoryBlocks(steps, used, lasting, device.largest_block)
        self.blocks, self._homes = memory.sizes, memory.homes
        self._launches = {at: self._launch(working[at], k, used[at]) for at, k in kernels.items()}
        bounds = {0, len(steps)}
        for at, step in enumerate(steps):
            bounds |= {at, at + 1, step.to} if isinstance(step, Jump) else set()
        writers = [at for at in working if any(_is_among(view, written) for view in used[at])]
        self._checks = failures.checkpoints(sorted(bounds), writers)
        self.waits = bool(self._checks) or len(working) < len(steps)
        with device.active():
            self._runs = {
                start: (device.record([self._launches[at] for at in range(start, stop)]), stop)
                for start, stop in pairwise(sorted(bounds | self._checks))
                if start in working
            }

    def _launch(self, step: Step, kernel: GpuKernel, used: Sequence[int | View]) -> KernelLaunch:
        if step.tasks > _MOST_GROUPS:
            raise UnsupportedError(f"a step has {step.tasks} work-groups; expected under 2**31")
        function, values, open_ = function_on(self._device, kernel), list[Any](), []
        for value in used:
            if not isinstance(value, View):
                values.append(value)
            elif isinstance(value.buffer, Stored):
                values += [_resident(value.buffer, self._device), value.offset]
            else:
                place, offset = self._home(value.buffer)
                open_.append((len(values), place))
                values += [None, offset + (value.offset if value.size else 0)]
        return KernelLaunch(function, values, open_, step.tasks, (step.threads, 1, 1))

    def _home(self, buffer: Any) -> tuple[int, int]:
        """The number of its place, and its offset from there."""
        if buffer not in self._homes:
            return buffer.index, 0
        block, offset = self._homes[buffer]
        return self._count + block, offset

    def place_of(self, buffer: Any, places: Sequence[Place]) -> Place:
        place, offset = self._home(buffer)
        return places[place][0], places[place][1] + offset

    def run(
        self,
        places: list[Place],
        stream: Stream,
        is_captured: bool,
        seconds: dict[int, float] | None,
    ) -> None:
        """Queues the steps. `seconds` sums the time of each, by its position."""
        device, failures, position = self._device, self._failures, 0
        if failures.reporters:
            device.clear(*self.place_of(failures.buffer, places), failures.buffer.size, stream)
        while position < len(self._steps):
            if position not in self._runs:
                position = self._destination(position, places, stream)
                continue
            recording, stop = self._runs[position]
            if seconds is None:
                recording.run(places, stream, is_captured)
            else:
                self._time(range(position, stop), places, stream, seconds)
            if (position := stop) in self._checks:
                failures.check(device, *self.place_of(failures.buffer, places), stream)

    def _time(
        self, positions: range, places: list[Place], stream: Stream, seconds: dict[int, float]
    ) -> None:
        for position in positions:
            recording = self._device.record([self._launches[position]])
            self._device.finish(stream)
            start = time.perf_counter()
            recording.run(places, stream, False)
            self._device.finish(stream)
            seconds[position] += time.perf_counter() - start

    def _destination(self, position: int, places: Sequence[Place], stream: Stream) -> int:
        """The host decides each jump, so it waits for the device here."""
        jump = self._steps[position]
        assert type(jump) is Jump
        if (flag := jump.unless) is None:
            return jump.to
        if flag.is_constant:
            return position + 1 if flag.array() else jump.to
        (buffer, offset), byte = self.place_of(flag.buffer, places), np.empty(1, np.uint8)
        self._device.download(byte, buffer, stream, offset + flag.offset)
        return position + 1 if byte[0] else jump.to


def _is_among(view: int | View, arguments: Container[int]) -> bool:
    return type(view) is View and type(view.buffer) is Argument and view.buffer.index in arguments
