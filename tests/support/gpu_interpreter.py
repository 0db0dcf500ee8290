"""A CUDA device that is the IR interpreter, which checks every access and finds races."""

import numpy as np

from lanewise.ir.gpu.interpreter import run_groups
from lanewise.ir.interpreter import Memory
from lanewise.runtime.gpu.device import Device
from lanewise.targets.gpu import gpu_target


class InterpretedDevice(Device):
    code_format, driver, is_known, stream = "PTX", "interpreter", True, None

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

    def reserve(self, size, owner):
        return self.memory.allocate(size)

    def clear(self, buffer, start, size, stream):
        self.memory.bytes_at(buffer + start, size)[:] = 0

    def upload(self, buffer, data, stream):
        self.memory.bytes_at(buffer, data.size)[:] = data

    def download(self, data, buffer, stream, start=0):
        data[:] = self.memory.bytes_at(buffer + start, data.size)

    def copy(self, destination, source, start, size, stream):
        self.upload(destination, self.memory.bytes_at(source + start, size), stream)

    def build(self, kernel):
        return self.load(kernel, b""), b"interpreted"

    def load(self, kernel, binary):
        return kernel, kernel.lowered().selected

    def launch(self, function, values, groups, shape, stream):
        kernel, selected = function
        words = iter(values)
        arguments = [
            next(words) + (next(words) if pointer else 0) for _, pointer in kernel.parameters
        ]
        self.launched.append(kernel)
        run_groups(selected, self.memory, [np.array(a) for a in arguments], groups, shape)

    def finish(self, stream):
        pass
