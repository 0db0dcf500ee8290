"""Arrays in a device's memory, and the libraries that own them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.runtime.gpu.device import Buffer, Device, Stream
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Array, Shape


@dataclass(slots=True, eq=False)
class DeviceArray:
    """Its first element lies `offset` bytes into `buffer`, and at `position` in `region`."""

    layout: Layout
    buffer: Buffer
    offset: int
    region: Hashable  # arrays can overlap only within one
    position: int
    writeable: bool
    library: ArrayLibrary
    device: Device
    value: Any  # the library's own array
    capsule: object = None  # DLPack's hold on the memory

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
            self.library.await_writers(self, stream)
            device.download(data, self.buffer, stream, self.offset + start)
        return np.ndarray(self.shape, self.dtype, data, -start, self.strides)

    def overlaps(self, other: DeviceArray) -> bool:
        if self.region != other.region:
            return False
        (start, size), (other_start, other_size) = self.layout.extent(), other.layout.extent()
        distance = other.position + other_start - self.position - start
        return bool(size and other_size) and -other_size < distance < size


class ArrayLibrary(ABC):
    """How one library's device arrays are read and made."""

    @abstractmethod
    def describe(self, value: Any, name: str) -> DeviceArray: ...

    @abstractmethod
    def stream(self, array: DeviceArray) -> Stream:
        """Where the library would now queue work on it."""

    @abstractmethod
    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        """A new array on the device of `like`. The layout has no gaps."""

    @abstractmethod
    def await_writers(self, array: DeviceArray, stream: Stream) -> None:
        """Makes `stream` wait for all that was queued for the array."""

    @abstractmethod
    def hand_back(self, array: DeviceArray, stream: Stream) -> None:
        """Makes the library's later work on the array wait for what `stream` has now."""


def staged_layout(array: Array | Layout) -> Layout:
    """How a host array lies on the device: without gaps, in its own order of axes."""
    shape, step = array.shape, array.dtype.itemsize
    strides = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda a: (abs(array.strides[a]), -a)):
        if array.strides[axis] or shape[axis] == 1 or 0 in shape:
            strides[axis] = step
            step *= max(shape[axis], 1)
    return Layout(shape, tuple(strides), array.dtype)
