"""Device arrays of Lanewise's own, in which a model keeps its state between calls."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lanewise.base.errors import ArgumentError, IndexRangeError
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.arrays import DeviceArray, StreamedLibrary
from lanewise.runtime.gpu.device import LEAST_BYTES, Device, Stream
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Array, Shape, dense_strides
from lanewise.targets.gpu import ENGINES
from lanewise.targets.options import current_options


class _Allocation:
    """It is freed when the last array that lies in it goes."""

    __slots__ = ("__weakref__", "buffer", "device")

    def __init__(self, device: Device, size: int, *, is_lasting: bool) -> None:
        self.device = device
        with device.active():
            self.buffer = device.reserve(max(size, LEAST_BYTES), self, is_lasting=is_lasting)


class Resident:
    """An array on a device. Its work is queued on that device's own stream."""

    __slots__ = ("allocation", "layout", "offset")

    def __init__(self, layout: Layout, allocation: _Allocation, offset: int = 0) -> None:
        self.layout, self.allocation, self.offset = layout, allocation, offset

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        return self.allocation.device

    def to_host(self) -> Array:
        return RESIDENT.describe(self, "the array").to_host()

    def __getitem__(self, key: Any) -> Resident:
        """A view, for ints and slices."""
        parts = key if type(key) is tuple else (key,)
        if len(parts) > self.ndim:
            raise IndexRangeError(f"{len(parts)} indices are given; expected {self.ndim} at most")
        axes, offset = list[tuple[int, int]](), self.offset
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            part = parts[axis] if axis < len(parts) else slice(None)
            if type(part) is slice:
                taken = range(size)[part]
                axes.append((len(taken), stride * taken.step))
                offset += taken.start * stride if taken else 0
            elif -size <= operator.index(part) < size:
                offset += operator.index(part) % size * stride
            else:
                raise IndexRangeError(f"an index is {part}; expected {-size} to {size - 1}")
        shape, strides = tuple([n for n, _ in axes]), tuple([stride for _, stride in axes])
        return Resident(Layout(shape, strides, self.dtype), self.allocation, offset)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.device.name}>"


class _Residents(StreamedLibrary):
    def describe(self, value: Resident, name: str) -> DeviceArray:
        memory, offset = value.allocation, value.offset
        place = memory.buffer, offset, id(memory), offset
        return DeviceArray(value.layout, *place, True, self, memory.device, value)

    def stream(self, array: DeviceArray) -> Stream:
        return array.device.stream

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        return new_result(layout, like.device)


RESIDENT = _Residents()


def new_result(layout: Layout, device: Device) -> DeviceArray:
    memory = _Allocation(device, layout.extent()[1], is_lasting=False)
    return RESIDENT.describe(Resident(layout, memory), "the result")


def _dense(shape: Shape, dtype: np.dtype[Any], device: Device | None) -> Resident:
    if device is None:
        target = current_options().target
        engine = (target or "").partition("+")[0]
        if engine not in ENGINES:
            raise ArgumentError(f"target is {target!r}; expected a GPU's, or a device")
        device = discovery.default_device(engine)
    layout = Layout(shape, dense_strides(shape, dtype.itemsize), dtype)
    return Resident(layout, _Allocation(device, layout.extent()[1], is_lasting=True))


def to_device(array: Array, device: Device | None = None) -> Resident:
    """A copy in C order, by default on the device of the current target."""
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    copy = _dense(array.shape, array.dtype, device)
    if array.size:
        data, device = array.reshape(-1).view(np.uint8), copy.device
        with device.active():
            device.upload(copy.allocation.buffer, data, device.stream)
            device.mark(device.stream)
    return copy


def zeros_on_device(
    shape: Sequence[int], dtype: DTypeLike, device: Device | None = None
) -> Resident:
    zeros = _dense(tuple(shape), np.dtype(dtype), device)
    device = zeros.device
    with device.active():
        device.clear(zeros.allocation.buffer, 0, max(zeros.nbytes, LEAST_BYTES), device.stream)
        device.mark(device.stream)
    return zeros
