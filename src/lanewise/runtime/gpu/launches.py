"""Steps, loaded on a device and with all but their buffers bound."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.runtime.cache.gpu_kernels import gpu_kernel
from lanewise.runtime.gpu.device import LEAST_BYTES, Buffer, Device, Stream
from lanewise.runtime.gpu.failures import FailureRecords
from lanewise.runtime.gpu.trust import function_on
from lanewise.runtime.memory.views import Argument, Stored, Temporary, View
from lanewise.runtime.steps import Jump, Step, temporary_lifetimes
from lanewise.targets.target import Target

Place = tuple[Buffer, int]  # a buffer, and an offset in it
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
    def __init__(
        self, step: Step, target: Target, device: Device, records: Mapping[str, View]
    ) -> None:
        if step.tasks > _MOST_GROUPS:
            raise UnsupportedError(f"a step has {step.tasks} work-groups; expected under 2**31")
        self.step, self.kernel = step, gpu_kernel(step.spec, target)
        self.function = function_on(device, self.kernel)
        self.values: list[Any] = []
        self.open: list[tuple[int, Argument | Temporary]] = []  # buffers that each call binds
        self.used = [
            (records if name in records else step.arguments)[name]
            for name, _ in self.kernel.parameters
        ]
        for value in self.used:
            if not isinstance(value, View):
                self.values.append(value)
            elif isinstance(value.buffer, Stored):
                self.values += [_resident(value.buffer, device), value.offset]
            else:
                assert isinstance(value.buffer, Argument | Temporary)
                self.open.append((len(self.values), value.buffer))
                self.values += [None, value.offset if value.size else 0]


class Launches:
    def __init__(self, steps: Sequence[Step | Jump], target: Target, device: Device) -> None:
        self._device = device
        self._failures = failures = FailureRecords(
            {
                at: (s, [name for name, _ in gpu_kernel(s.spec, target).parameters])
                for at, s in enumerate(steps)
                if isinstance(s, Step)
            }
        )
        records: list[dict[str, View]] = [{} for _ in steps]
        for (at, name), view in failures.views.items():
            records[at][name] = view
        self._steps = [
            s if isinstance(s, Jump) else _Launch(s, target, device, r)
            for s, r in zip(steps, records, strict=True)
        ]
        used = [s.arguments.values() if isinstance(s, Jump) else s.used for s in self._steps]
        # By the position of a step, the temporaries that nothing needs from there on.
        self._dead: list[list[Temporary]] = [[] for _ in range(len(steps) + 1)]
        for temporary, (_, last) in temporary_lifetimes(steps, used).items():
            if temporary is not failures.buffer:
                self._dead[last + 1].append(temporary)

    def run(
        self,
        places: Sequence[Place],
        stream: Stream,
        after_each: Callable[[int], None] | None = None,
    ) -> None:
        """Queues the steps. `places[i]` is the first element of `Argument(i)`.

        `after_each` gets the position of each step that has been queued.
        """
        device, position = self._device, 0
        temporaries: dict[Temporary, Buffer] = {}

        def place_of(buffer: Argument | Temporary) -> Place:
            if isinstance(buffer, Argument):
                return places[buffer.index]
            if buffer not in temporaries:
                temporaries[buffer] = device.allocate(max(buffer.size, LEAST_BYTES), stream)
            return temporaries[buffer], 0

        failures = self._failures
        try:
            if failures.reporters:
                device.clear(*place_of(failures.buffer), failures.buffer.size, stream)
            while position < len(self._steps):
                launch = self._steps[position]
                if isinstance(launch, Jump):
                    stays = launch.unless is not None and self._read(
                        launch.unless, place_of, stream
                    )
                    position = position + 1 if stays else launch.to
                else:
                    values, step = launch.values.copy(), launch.step
                    for slot, buffer in launch.open:
                        values[slot], offset = place_of(buffer)
                        values[slot + 1] += offset
                    device.launch(launch.function, values, step.tasks, (step.threads, 1, 1), stream)
                    if position in failures.reporters:
                        failures.check(device, *place_of(failures.buffer), stream)
                    if after_each is not None:
                        after_each(position)
                    position += 1
                for finished in self._dead[position]:
                    if finished in temporaries:
                        device.release(temporaries.pop(finished), stream)
        finally:
            for left in temporaries.values():
                device.release(left, stream)

    def _read(self, flag: View, place_of: Callable[[Any], Place], stream: Stream) -> bool:
        """A scalar bool. The host decides each jump, so it waits for the device here."""
        if flag.is_constant:
            return bool(flag.array())
        (buffer, offset), byte = place_of(flag.buffer), np.empty(1, np.uint8)
        self._device.download(byte, buffer, stream, offset + flag.offset)
        return bool(byte[0])
