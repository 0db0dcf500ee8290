"""Steps, loaded on a device and with all but their buffers bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.runtime.gpu.device import Buffer, Device, Stream
from lanewise.runtime.gpu.kernels import gpu_kernel
from lanewise.runtime.gpu.trust import function_on
from lanewise.runtime.memory.views import Argument, Stored, Temporary, View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

Place = tuple[Buffer, int]  # a buffer, and an offset in it
LEAST_BYTES = 64  # drivers refuse empty buffers, and a kernel may load and drop a first element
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


class _Launch:
    def __init__(self, step: Step, target: Target, device: Device) -> None:
        if step.tasks > _MOST_GROUPS:
            raise UnsupportedError(f"a step has {step.tasks} work-groups; expected under 2**31")
        self.step, self.kernel = step, gpu_kernel(step.spec, target)
        self.function = function_on(device, self.kernel)
        self.values: list[Any] = []
        self.open: list[tuple[int, Argument | Temporary]] = []  # buffers that each call binds
        for name, _ in self.kernel.parameters:
            value = step.arguments[name]
            if not isinstance(value, View):
                self.values.append(value)
            elif isinstance(value.buffer, Stored):
                self.values += [_resident(value.buffer, device), value.offset]
            else:
                self.open.append((len(self.values), value.buffer))
                self.values += [None, value.offset if value.size else 0]
        self.last_uses: list[Temporary] = []


class Launches:
    def __init__(self, steps: Sequence[Step], target: Target, device: Device) -> None:
        self._device, self._launches = device, [_Launch(step, target, device) for step in steps]
        last = {b: launch for launch in self._launches for _, b in launch.open}
        for buffer, launch in last.items():
            if isinstance(buffer, Temporary):
                launch.last_uses.append(buffer)

    def run(
        self, places: Sequence[Place], stream: Stream, after_each: Callable[[], None] | None = None
    ) -> None:
        """Queues the steps. `places[i]` is the first element of `Argument(i)`."""
        device = self._device
        temporaries: dict[Temporary, Buffer] = {}
        try:
            for launch in self._launches:
                values = launch.values.copy()
                for position, buffer in launch.open:
                    if isinstance(buffer, Argument):
                        values[position], offset = places[buffer.index]
                        values[position + 1] += offset
                        continue
                    if buffer not in temporaries:
                        temporaries[buffer] = device.allocate(max(buffer.size, LEAST_BYTES), stream)
                    values[position] = temporaries[buffer]
                step = launch.step
                device.launch(launch.function, values, step.tasks, (step.threads, 1, 1), stream)
                for finished in launch.last_uses:
                    device.release(temporaries.pop(finished), stream)
                if after_each is not None:
                    after_each()
        finally:
            for left in temporaries.values():
                device.release(left, stream)
