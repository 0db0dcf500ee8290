"""Arrays in a device's memory, and the libraries that own them."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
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
    library: Library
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


class Library(ABC):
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


def device_array(value: Any, name: str) -> DeviceArray:
    """`value` is an array that `is_on_device`."""
    opencl = sys.modules.get("pyopencl.array")
    if opencl is not None and isinstance(value, opencl.Array):
        from lanewise.runtime.gpu.opencl_arrays import PYOPENCL

        return _checked(PYOPENCL.describe(value, name), name)
    from lanewise.runtime.gpu.cuda_arrays import cuda_library

    return _checked(cuda_library(value, name).describe(value, name), name)


def _checked(array: DeviceArray, name: str) -> DeviceArray:
    shape, strides, dtype = array.layout
    steps = (stride for size, stride in zip(shape, strides, strict=True) if size > 1)
    if not dtype.isnative or any(n % dtype.itemsize for n in (array.position, *steps)):
        raise ArgumentError(
            f"{name} is a device array of {dtype} at byte {array.position} with strides {strides}; "
            f"expected native byte order, and multiples of {dtype.itemsize} bytes"
        )
    return array


def staged_layout(array: Array | Layout) -> Layout:
    """How a host array lies on the device: without gaps, in its own order of axes."""
    shape, step = array.shape, array.dtype.itemsize
    strides = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda a: (abs(array.strides[a]), -a)):
        if array.strides[axis] or shape[axis] == 1 or 0 in shape:
            strides[axis] = step
            step *= max(shape[axis], 1)
    return Layout(shape, tuple(strides), array.dtype)
