"""Runs steps on a GPU: host arrays are copied in and out, and device arrays used in place."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

import numpy as np

from lanewise.ir.gpu.statements import CHUNK
from lanewise.runtime.gpu.arrays import DeviceArray, staged_layout
from lanewise.runtime.gpu.device import LEAST_BYTES, Buffer, Device, Stream
from lanewise.runtime.gpu.launches import Launches, Place
from lanewise.runtime.memory.views import Array
from lanewise.runtime.steps import Jump, Step
from lanewise.targets.target import Target

# None stands for an argument that no step reads.
Operand: TypeAlias = "Array | DeviceArray | None"


class GpuExecutable:
    """`Argument(i)` is the i-th of the inputs followed by the outputs.

    The steps were planned for a host array's `staged_layout` and a device array's own. A step's
    `tasks` are its work-groups, and `threads` the size of each. `in_place` lists the pairs
    (output, input), by Argument index, that may start at one address.
    """

    def __init__(
        self,
        steps: Sequence[Step | Jump],
        target: Target,
        in_place: Container[tuple[int, int]] = (),
    ) -> None:
        self._steps, self._target, self._in_place = steps, target, in_place
        self._loaded: dict[Device, Launches] = {}

    def load(self, device: Device) -> Launches:
        if device not in self._loaded:
            self._loaded[device] = Launches(self._steps, self._target, device)
        return self._loaded[device]

    def run(
        self,
        inputs: Sequence[Operand],
        outputs: Sequence[Array | DeviceArray],
        device: Device,
        seconds: dict[int, float] | None = None,
    ) -> None:
        """On the first device array's stream. Host outputs are complete on return.

        `seconds` sums the time of each step, by its position, which makes the call slower.
        """
        resident = [array for array in (*inputs, *outputs) if type(array) is DeviceArray]
        stream = resident[0].library.stream(resident[0]) if resident else device.stream
        launches = self.load(device)
        transfers = _Transfers(device, stream)
        with device.active():
            for array in resident:
                array.library.await_writers(array, stream)
            try:
                places = [
                    transfers.place_input(array, self._is_overwritten(i, inputs, outputs))
                    for i, array in enumerate(inputs)
                ]
                places += map(transfers.place_output, outputs)
                timer = None if seconds is None else _timer(device, stream, seconds)
                launches.run(places, stream, timer)
                for output, (buffer, _) in zip(outputs, places[len(inputs) :], strict=True):
                    if not isinstance(output, DeviceArray):
                        transfers.download(output, buffer)
            finally:
                transfers.release()
            for array in resident:
                array.library.hand_back(array, stream)

    def _is_overwritten(
        self, index: int, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> bool:
        array = inputs[index]
        if not isinstance(array, DeviceArray):
            return False
        return any(
            output.position != array.position or (position, index) not in self._in_place
            for position, output in enumerate(outputs, len(inputs))
            if isinstance(output, DeviceArray) and output.overlaps(array)
        )


def _timer(device: Device, stream: Stream, seconds: dict[int, float]) -> Callable[[int], None]:
    device.finish(stream)
    start = time.perf_counter()

    def lap(position: int) -> None:
        nonlocal start
        device.finish(stream)
        seconds[position] += time.perf_counter() - start
        start = time.perf_counter()

    return lap


class _Transfers:
    """The device memory that one call borrows."""

    def __init__(self, device: Device, stream: Stream) -> None:
        self._device, self._stream = device, stream
        self._buffers: list[Buffer] = []

    def _allocate(self, size: int) -> Buffer:
        self._buffers.append(self._device.allocate(max(size, LEAST_BYTES), self._stream))
        return self._buffers[-1]

    def release(self) -> None:
        for buffer in self._buffers:
            self._device.release(buffer, self._stream)

    def place_input(self, array: Operand, is_overwritten: bool) -> Place:
        if array is None:
            return None, 0
        if not isinstance(array, DeviceArray):
            data, staged = _staging(array)
            if staged is not array:
                _copy(staged, array)
            buffer = self._allocate(data.size)
            if data.size:
                self._device.upload(buffer, data, self._stream)
            return buffer, 0
        if not is_overwritten:
            return self.place_output(array)
        start, size = array.layout.extent()
        # The copy keeps the alignment. What that adds in front lies in the same allocation.
        lead = (array.position + start) % CHUNK - start
        buffer = self._allocate(lead + start + size)
        self._device.copy(
            buffer, array.buffer, array.offset - lead, lead + start + size, self._stream
        )
        return buffer, lead

    def place_output(self, array: Array | DeviceArray) -> Place:
        if not isinstance(array, DeviceArray):
            return self._allocate(array.nbytes), 0
        return (self._allocate(0), 0) if 0 in array.layout.shape else (array.buffer, array.offset)

    def download(self, array: Array, buffer: Buffer) -> None:
        data, staged = _staging(array)
        if data.size:
            self._device.download(data, buffer, self._stream)
        if staged is not array:
            _copy(array, staged)


def _staging(array: Array) -> tuple[Array, Array]:
    """Contiguous bytes, and their view in the staged layout: `array` itself if it lies so."""
    layout = staged_layout(array)
    axes = zip(array.shape, array.strides, layout.strides, strict=True)
    if all(size == 1 or own == staged != 0 for size, own, staged in axes):
        return array.ravel("K").view(np.uint8), array
    data = np.empty(layout.extent()[1], np.uint8)
    strides = layout.strides if data.size else None
    return data, np.ndarray(layout.shape, layout.dtype, data, 0, strides)


def _copy(destination: Array, source: Array) -> None:
    once = (*(slice(None if stride else 1) for stride in destination.strides), ...)
    np.copyto(destination[once], source[once])
