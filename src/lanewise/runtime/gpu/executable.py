"""Runs steps on a GPU: host arrays are copied in and out, and device arrays used in place."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.ir.gpu.statements import CHUNK
from lanewise.runtime.gpu.arrays import (
    ArrayLibrary,
    DeviceArray,
    meeting_extents,
    sharing_pairs,
    staged_layout,
)
from lanewise.runtime.gpu.device import LEAST_BYTES, Buffer, Device, Place, Stream
from lanewise.runtime.gpu.launches import Launches
from lanewise.runtime.memory.views import Argument, Array
from lanewise.runtime.steps import Jump, Step
from lanewise.targets.target import Target

_NOWHERE: Place = None, 0
_ONE_STREAM = "PyTorch's or CuPy's arrays, on one stream"
_captured: set[Launches] = set()  # a user's graph may run their kernels and constants at any time


class GpuExecutable:
    """`Argument(i)` is the i-th of the `inputs` followed by the `outputs`.

    The steps were planned for a host array's `staged_layout` and a device array's own. A step's
    `tasks` are its work-groups, and `threads` the size of each.
    """

    def __init__(
        self,
        steps: Sequence[Step | Jump],
        target: Target,
        *,
        inputs: int,
        outputs: int,
        staged: Mapping[int, int],
        written: Collection[int],
        in_place: Container[tuple[int, int]],
    ) -> None:
        """`staged` has the bytes of each argument that the steps name and the device lacks: host
        arrays, numbers and empty arrays. `written` are the inputs that they write to. `in_place`
        lists the pairs (output, input) that may start at one address."""
        self._steps, self._target, self._count = steps, target, inputs + outputs
        self.inputs, self.staged, self.written, self.in_place = inputs, staged, written, in_place
        self.loaded: dict[Device, Launches] = {}

    def load(self, device: Device) -> Launches:
        if device not in self.loaded:
            arguments = self._count, self.staged, self.written
            self.loaded[device] = Launches(self._steps, self._target, device, *arguments)
        return self.loaded[device]


class BoundLaunches:
    """An executable with its arguments, of which all is worked out that stays the same."""

    __slots__ = ("_arguments", "_device", "_executable", "_first", "_others", "_places", "_saved")

    def __init__(
        self, executable: GpuExecutable, arguments: Sequence[Any], device: Device, *, has_outs: bool
    ) -> None:
        """A number is given as its bytes. Unless it `has_outs`, the outputs are new arrays."""
        self._executable, self._arguments, self._device = executable, arguments, device
        self._places = places = [_NOWHERE] * len(arguments)
        others: dict[ArrayLibrary, list[DeviceArray]] = {}
        first = None
        for index, array in enumerate(arguments):
            if type(array) is DeviceArray:
                places[index], first = (array.buffer, array.offset), first or array
                if array.library is not first.library or not array.library.has_one_stream:
                    others.setdefault(array.library, []).append(array)
        self._first, self._others = first, others  # the second need ordering with the stream
        self._saved = self._overwritten() if has_outs and first else ()

    def _overwritten(self) -> list[int]:
        """The inputs that must be copied first, since an output lies on them."""
        executable, arrays, found = self._executable, self._arguments, dict[int, None]()
        for i, out in meeting_extents(arrays, executable.inputs):
            if i in executable.written:
                if sharing_pairs([arrays[i], arrays[out]], 0):
                    raise ArgumentError(
                        "out overlaps an array that the function writes to; expected separate ones"
                    )
            elif i < executable.inputs:
                is_same = arrays[i].position == arrays[out].position
                found |= {} if is_same and (out, i) in executable.in_place else {i: None}
        return list(found)

    def load(self) -> None:
        """Ahead of the first run, unless a stream capture forbids it."""
        with self._device.active():
            if not self._device.is_capturing(self._stream()):
                self._executable.load(self._device)

    def _stream(self) -> Stream:
        first = self._first
        return self._device.stream if first is None else first.library.stream(first)

    def run(self, seconds: dict[int, float] | None = None) -> None:
        """On the first device array's stream. Host outputs are complete on return.

        `seconds` sums the time of each step, by its position, which makes the call slower.
        """
        device, stream, executable = self._device, self._stream(), self._executable
        with device.active():
            if is_captured := device.is_capturing(stream):
                self._enter_capture(stream, seconds)
            elif self._others and any(library.has_one_stream for library in self._others):
                check_uncaptured(self._arguments)
            launches = executable.loaded.get(device) or executable.load(device)
            for library, arrays in self._others.items():
                library.await_writers(arrays, stream)
            borrowed: list[Buffer] = []
            try:
                places = self._places
                if launches.blocks or self._saved:
                    places = self._prepared(launches, borrowed, stream)
                launches.run(places, stream, is_captured, seconds)
                for index in executable.staged:
                    if index >= executable.inputs or index in executable.written:
                        self._download(index, launches.place_of(Argument(index), places), stream)
            finally:
                for buffer in borrowed:
                    device.release(buffer, stream)
                if not is_captured:
                    device.mark(stream)
                for library, arrays in self._others.items():
                    library.hand_back(arrays, stream)

    def _enter_capture(self, stream: Stream, seconds: dict[int, float] | None) -> None:
        """Refuses before anything is queued, which leaves the capture valid."""
        launches = self._executable.loaded.get(self._device)
        if any(type(self._arguments[index]) is np.ndarray for index in self._executable.staged):
            _refuse("copy a host array", "device arrays and constants")
        if launches is None:
            _refuse("load kernels and constants", "the same call once before the capture")
        if launches.waits or seconds is not None:
            _refuse("wait to check indices, to decide a loop or branch, or to time a step", "none")
        for library, arrays in self._others.items():
            if not library.has_one_stream or library.stream(arrays[0]) != stream:
                _refuse("wait for another stream", _ONE_STREAM)
        _captured.add(launches)

    def _prepared(self, launches: Launches, borrowed: list[Buffer], stream: Stream) -> list[Place]:
        """The places, with the call's own memory allocated and filled."""
        device, places = self._device, self._places.copy()
        for size in launches.blocks:
            borrowed.append(device.allocate(size, stream))
            places.append((borrowed[-1], 0))
        for index in self._saved:
            array = self._arguments[index]
            start, size = array.layout.extent()
            # The copy keeps the alignment. What that adds in front lies in the same allocation.
            lead = (array.position + start) % CHUNK - start
            size += lead + start
            borrowed.append(device.allocate(max(size, LEAST_BYTES), stream))
            device.copy(borrowed[-1], array.buffer, array.offset - lead, size, stream)
            places[index] = borrowed[-1], lead
        for index, size in self._executable.staged.items():
            if size and index < self._executable.inputs:
                self._upload(index, launches.place_of(Argument(index), places), stream)
        return places

    def _upload(self, index: int, place: Place, stream: Stream) -> None:
        value = self._arguments[index]
        if type(value) is bytes:
            self._device.store(*place, value, stream)
            return
        data, staged = _staging(value)
        if staged is not value:
            _copy(staged, value)
        self._device.upload(place[0], data, stream, place[1])

    def _download(self, index: int, place: Place, stream: Stream) -> None:
        if self._executable.staged[index]:
            data, staged = _staging(array := self._arguments[index])
            self._device.download(data, place[0], stream, place[1])
            if staged is not array:
                _copy(array, staged)


def check_uncaptured(arguments: Sequence[Any]) -> None:
    """Before work on another stream than the arrays' own, which would end a capture of that."""
    for array in {each.library: each for each in arguments if type(each) is DeviceArray}.values():
        with array.device.active():
            if array.device.is_capturing(array.library.stream(array)):
                _refuse("wait for another stream, or for a value that Python needs", _ONE_STREAM)


def _refuse(deed: str, expected: str) -> NoReturn:
    raise UnsupportedError(
        f"the stream is being captured, and the call would have to {deed}; expected {expected}"
    )


def _staging(array: Array) -> tuple[Array, Array]:
    """Contiguous bytes, and their view in the staged layout: `array` itself if it lies so."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8), array
    layout = staged_layout(array)
    axes = zip(array.shape, array.strides, layout.strides, strict=True)
    if all(size == 1 or own == staged != 0 for size, own, staged in axes):
        return array.ravel("K").view(np.uint8), array
    data = np.empty(layout.extent()[1], np.uint8)
    return data, np.ndarray(layout.shape, layout.dtype, data, 0, layout.strides)


def _copy(destination: Array, source: Array) -> None:
    once = (*(slice(None if stride else 1) for stride in destination.strides), ...)
    np.copyto(destination[once], source[once])
