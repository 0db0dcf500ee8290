"""A CUDA device that is the IR interpreter, which checks every access and finds races."""

import numpy as np

from lanewise.ir.gpu.interpreter import run_groups
from lanewise.ir.interpreter import Memory
from lanewise.runtime.gpu.device import Device, RecordedLaunches
from lanewise.targets.gpu import gpu_target


class _InterpretedRecording(RecordedLaunches):
    def __init__(self, device, launches):
        self._device, self._launches = device, launches

    def run(self, places, stream, is_captured):
        for (kernel, selected), values, open_, groups, shape in self._launches:
            values = list(values)
            for slot, place in open_:
                values[slot] = sum(places[place])
            words = iter(values)
            arguments = [
                np.array(next(words) + (next(words) if pointer else 0))
                for _, pointer in kernel.parameters
            ]
            self._device.launched.append(kernel)
            run_groups(selected, self._device.memory, arguments, groups, shape)


class InterpretedDevice(Device):
    code_format, driver, is_known, stream = "PTX", "interpreter", True, None
    largest_block = 0  # so each temporary has a block, outside of which an access faults

    def __init__(self, architecture, name="interpreter"):
        self.name, self.architecture = name, architecture
        self.target = gpu_target(f"cuda+{architecture}")
        self.memory, self.live, self.launched = Memory(), set(), []

    def allocate(self, size, stream):
        buffer = self.memory.allocate(size)
        self.live.add(buffer)
        return buffer

    def release(self, buffer, stream):
        self.live.remove(buffer)

    def reserve(self, size, owner, *, is_lasting):
        return self.memory.allocate(size)

    def clear(self, buffer, start, size, stream):
        self.memory.bytes_at(buffer + start, size)[:] = 0

    def upload(self, buffer, data, stream, start=0):
        self.memory.bytes_at(buffer + start, data.size)[:] = data

    def download(self, data, buffer, stream, start=0):
        data[:] = self.memory.bytes_at(buffer + start, data.size)

    def copy(self, destination, source, start, size, stream):
        self.upload(destination, self.memory.bytes_at(source + start, size), stream)

    def build(self, kernel):
        return self.load(kernel, b""), b"interpreted"

    def load(self, kernel, binary):
        return kernel, kernel.lowered().selected

    def record(self, launches):
        return _InterpretedRecording(self, launches)

    def finish(self, stream):
        pass
