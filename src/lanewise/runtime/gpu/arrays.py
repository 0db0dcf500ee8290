"""Arrays in a device's memory, and the libraries that own them."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.runtime.arrays import is_on_device
from lanewise.runtime.gpu.device import Buffer, Device, Stream
from lanewise.runtime.layouts import Layout


@dataclass(slots=True, eq=False)
class DeviceArray:
    """Its first element lies `offset` bytes into `buffer`, and at `position` in `region`."""

    layout: Layout
    buffer: Buffer
    offset: int
    region: Hashable  # arrays can overlap only within one
    position: int
    writeable: bool
    owner: object  # keeps the memory alive

    def overlaps(self, other: DeviceArray) -> bool:
        if self.region != other.region:
            return False
        (start, size), (other_start, other_size) = self.layout.extent(), other.layout.extent()
        distance = other.position + other_start - self.position - start
        return bool(size and other_size) and -other_size < distance < size


class Library(ABC):
    """How one library's device arrays are read and made. `value` is one of them."""

    engine: str

    @abstractmethod
    def device(self, value: Any) -> Device: ...

    @abstractmethod
    def stream(self, value: Any) -> Stream:
        """Where the library would now queue work on it."""

    @abstractmethod
    def borrow(self, value: Any, name: str, stream: Stream) -> DeviceArray:
        """Work queued on `stream` from now on sees all that was queued for the array before."""

    @abstractmethod
    def empty(self, like: Any, layout: Layout) -> Any:
        """A new array on the device of `like`. The layout has no gaps."""

    @abstractmethod
    def hand_back(self, values: Sequence[Any], device: Device, stream: Stream) -> None:
        """Make the library's later work on these arrays wait for what `stream` has now."""


def library_of(value: Any) -> Library | None:
    """None for whatever is not an array on a device."""
    opencl = sys.modules.get("pyopencl.array")
    if opencl is not None and isinstance(value, opencl.Array):
        from lanewise.runtime.gpu.opencl_arrays import PYOPENCL

        return PYOPENCL
    if not is_on_device(value):
        return None
    from lanewise.runtime.gpu.cuda_arrays import cuda_library

    return cuda_library(value)


def check_aligned(array: DeviceArray, name: str) -> DeviceArray:
    shape, strides, dtype = array.layout
    steps = (stride for size, stride in zip(shape, strides, strict=True) if size > 1)
    if not dtype.isnative or any(n % dtype.itemsize for n in (array.position, *steps)):
        raise ArgumentError(
            f"{name} is a device array of {dtype} at byte {array.position} with strides {strides}; "
            f"expected native byte order, and multiples of {dtype.itemsize} bytes"
        )
    return array


def staged_layout(array: np.ndarray[Any, Any]) -> Layout:
    """How a host array lies on the device: without gaps, in its own order of axes."""
    shape, step = array.shape, array.itemsize
    strides = [0] * array.ndim
    for axis in sorted(range(array.ndim), key=lambda a: (abs(array.strides[a]), -a)):
        if array.strides[axis] or shape[axis] <= 1 or not array.size:
            strides[axis] = step
            step *= max(shape[axis], 1)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return Layout(shape, tuple(strides), dtype)
