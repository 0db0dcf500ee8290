"""CUDA arrays through DLPack, on their library's current stream."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, Error, UnsupportedError
from lanewise.ir.types import BF16
from lanewise.runtime.gpu.arrays import ArrayLibrary, DeviceArray, StreamedLibrary
from lanewise.runtime.gpu.device import Device, Stream
from lanewise.runtime.gpu.discovery import cuda_device, device_openers
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.tensors import check_no_derivative, checked_placement
from lanewise.runtime.memory.views import dense_strides
from lanewise.runtime.system.libc import python_function

_CUDA_MEMORY = (2, 13)  # DLPack's device types: plain and managed
_LEGACY_STREAM = 1  # DLPack's name for stream 0
_NO_STREAM = -1  # the producer orders nothing
# DLTensor: data, device type and index, rank, type code, bits and lanes, shape, strides, offset.
_TENSOR = struct.Struct("PiiiBBHPPQ")
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_VERSION = (1, 0)
_FLAGS, _READ_ONLY_OR_COPIED = 24, 1 | 2  # in a versioned capsule, whose DLTensor follows its flags
_capsule_name = python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = python_function(
    "PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p
)


@cache
def _dtype(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    name = "bool" if code == 6 else f"{_TYPE_NAMES.get(code, f'type {code} of ')}{bits}"
    if name == "bfloat16":
        return BF16.dtype
    if lanes != 1 or name not in np.sctypeDict:
        raise TypeError(f"its elements are {name}")
    return np.dtype(name)


def _words(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count)) if count else ()


def read_capsule(capsule: object) -> tuple[Layout, int, int, bool]:
    """The layout, the address, the device's index, and whether writes reach the producer's array.

    The capsule is not consumed, so it frees the producer's hold on the memory when it goes.
    """
    name = _capsule_name(capsule)
    start, flags = _capsule_pointer(capsule, name), 0
    if name == b"dltensor_versioned":
        if (major := ctypes.c_uint32.from_address(start).value) != _VERSION[0]:
            raise TypeError(f"its DLPack has the version {major}")
        flags, start = ctypes.c_uint64.from_address(start + _FLAGS).value, start + _FLAGS + 8
    elif name != b"dltensor":
        raise TypeError(f"its capsule is named {name!r}")
    tensor = ctypes.string_at(start, _TENSOR.size)
    data, _, device, rank, code, bits, lanes, sizes, steps, offset = _TENSOR.unpack(tensor)
    shape, dtype = _words(sizes, rank), _dtype(code, bits, lanes)
    if steps:
        strides = tuple([step * dtype.itemsize for step in _words(steps, rank)])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    return Layout(shape, strides, dtype), data + offset, device, not flags & _READ_ONLY_OR_COPIED


def _exported(value: Any, stream: int) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # from a producer that is older than versions
        return value.__dlpack__(stream=stream)


@cache
def _device(index: int) -> Device:
    device_openers("cuda")  # which starts the driver
    return cuda_device(index)


class _DlPack(ArrayLibrary):
    """Any producer. It is not known to have a current stream, so calls end synchronously."""

    def describe(self, value: Any, name: str) -> DeviceArray:
        try:
            return self._described(value, name)
        except (TypeError, BufferError, RuntimeError) as error:
            if isinstance(error, Error):
                raise
            raise DTypeError(
                f"{name} is a {type(value).__name__} that cannot be used ({error}); "
                "expected a dense array of floats, integers or bools"
            ) from None

    def _described(self, value: Any, name: str) -> DeviceArray:
        capsule = _exported(value, _NO_STREAM if self.has_one_stream else _LEGACY_STREAM)
        layout, address, index, writeable = read_capsule(capsule)
        place = address, 0, None, address
        return DeviceArray(layout, *place, writeable, self, _device(index), value, capsule)

    def stream(self, array: DeviceArray) -> Stream:
        return 0

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        raise UnsupportedError(
            f"a result cannot be allocated as a {type(like.value).__name__} on a GPU; "
            "expected out=, or a first array from PyTorch or CuPy"
        )

    def await_writers(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        for array in arrays:
            _exported(array.value, stream or _LEGACY_STREAM)

    def hand_back(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        arrays[0].device.finish(stream)


class _Streamed(StreamedLibrary, _DlPack):
    def _made(self, like: DeviceArray, layout: Layout, value: Any, address: int) -> DeviceArray:
        return DeviceArray(layout, address, 0, None, address, True, self, like.device, value)


class _Torch(_Streamed):
    def _described(self, value: Any, name: str) -> DeviceArray:
        """A tensor's own attributes take a fifth of the time of a capsule."""
        check_no_derivative(value, name)
        layout, address, storage = checked_placement(value)
        device = _device(value.get_device())
        return DeviceArray(layout, address, 0, None, address, True, self, device, value, storage)

    def stream(self, array: DeviceArray) -> Stream:
        torch = sys.modules["torch"]
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # ten times as quick
        if raw_stream is None:
            return torch.cuda.current_stream(array.value.device).cuda_stream
        return raw_stream(array.value.get_device())

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        torch, (shape, strides, dtype) = sys.modules["torch"], layout
        steps = [stride // dtype.itemsize for stride in strides]
        value = torch.empty_strided(
            shape, steps, dtype=_torch_type(dtype), device=like.value.device
        )
        return self._made(like, layout, value, value.data_ptr())


@cache
def _torch_type(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class _CuPy(_Streamed):
    def stream(self, array: DeviceArray) -> Stream:
        return sys.modules["cupy"].cuda.get_current_stream(array.value.device.id).ptr

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        cupy = sys.modules["cupy"]
        with like.value.device:
            memory = cupy.cuda.alloc(layout.extent()[1])
            value = cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides)
        return self._made(like, layout, value, memory.ptr)


_DLPACK, TORCH, _CUPY = _DlPack(), _Torch(), _CuPy()


def cuda_library(value: Any, name: str) -> ArrayLibrary:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.is_cuda and torch.version.cuda:
            return TORCH
    elif cupy is not None and isinstance(value, cupy.ndarray):
        return _CUPY
    elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_MEMORY:
        return _DLPACK
    where = getattr(value, "device", "that Lanewise cannot use")
    raise ArgumentError(
        f"{name} is on the device {where}; expected an array in the CPU's memory, "
        "a CUDA array with DLPack, or one of pyopencl's"
    )
