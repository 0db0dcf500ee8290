"""Arrays in a device's memory, and the libraries that own them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.ir.gpu.statements import CHUNK
from lanewise.runtime.gpu.device import Buffer, Device, Stream
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.overlap import share_memory
from lanewise.runtime.memory.views import Array, Shape

_extent = lru_cache(maxsize=1024)(Layout.extent)


@dataclass(slots=True, eq=False)
class DeviceArray:
    """Its first element lies `offset` bytes into `buffer`, and at `position` in `region`."""

    layout: Layout
    buffer: Buffer
    offset: int
    region: int | None  # arrays can overlap only within one; None where addresses are global
    position: int
    writeable: bool
    library: ArrayLibrary
    device: Device
    value: Any  # the library's own array
    hold: object = None  # on the memory: a DLPack capsule, or a tensor's storage

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout.dtype

    def to_host(self) -> Array:
        """A copy, with the same strides."""
        start, size = self.layout.extent()
        if not size:
            return np.empty(self.shape, self.dtype)
        data, device, stream = np.empty(size, np.uint8), self.device, self.library.stream(self)
        with device.active():
            if device.is_capturing(stream):
                raise UnsupportedError("a device array cannot be read during a stream capture")
            self.library.await_writers([self], stream)
            device.download(data, self.buffer, stream, self.offset + start)
        return np.ndarray(self.shape, self.dtype, data, -start, self.strides)


def meeting_extents(arrays: Sequence[Any], first_output: int) -> list[tuple[int, int]]:
    """The positions i < j of the DeviceArrays whose extents meet, where j is an output's."""
    extents = []
    for index, array in enumerate(arrays):
        if type(array) is DeviceArray:
            start, size = _extent(array.layout)
            if size:
                start += array.position
                extents.append((array.region or 0, start, start + size, index))
    pairs, open_ = [], list[tuple[int, int, int, int]]()
    for extent in sorted(extents):
        region, start, _, index = extent
        open_ = [other for other in open_ if other[0] == region and other[2] > start]
        pairs += [(min(index, other[3]), max(index, other[3])) for other in open_]
        open_.append(extent)
    return [pair for pair in pairs if pair[1] >= first_output]


def sharing_pairs(arrays: Sequence[Any], first_output: int) -> list[tuple[int, int]]:
    """Those of the `meeting_extents` that have an element in common."""
    pairs = meeting_extents(arrays, first_output)
    return [(i, j) for i, j in pairs if share_memory(_outline(arrays[i]), _outline(arrays[j]))]


def _outline(array: DeviceArray) -> Array:
    """For NumPy to reason about. Its address is made up, so it must never be read."""
    interface = {
        "version": 3,
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.dtype.itemsize}",
        "data": (array.position + CHUNK, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class ArrayLibrary(ABC):
    """How one library's device arrays are read and made."""

    has_one_stream = False  # whether all its arrays on a device share one, which orders their work

    @abstractmethod
    def describe(self, value: Any, name: str) -> DeviceArray: ...

    @abstractmethod
    def stream(self, array: DeviceArray) -> Stream:
        """Where the library would now queue work on it."""

    @abstractmethod
    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        """A new array on the device of `like`. The layout has no gaps."""

    @abstractmethod
    def await_writers(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        """Makes `stream` wait for all that was queued for the arrays."""

    @abstractmethod
    def hand_back(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        """Makes the library's later work on the arrays wait for what `stream` has now."""


class StreamedLibrary(ArrayLibrary):
    """Work on its own current stream needs no ordering."""

    has_one_stream = True

    def await_writers(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        if (own := self.stream(arrays[0])) != stream:
            arrays[0].device.finish(own)

    def hand_back(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        if self.stream(arrays[0]) != stream:
            arrays[0].device.finish(stream)


def staged_layout(array: Array | Layout) -> Layout:
    """How a host array lies on the device: without gaps, in its own order of axes."""
    shape, step = array.shape, array.dtype.itemsize
    strides = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda a: (abs(array.strides[a]), -a)):
        if array.strides[axis] or shape[axis] == 1 or 0 in shape:
            strides[axis] = step
            step *= max(shape[axis], 1)
    return Layout(shape, tuple(strides), array.dtype)
