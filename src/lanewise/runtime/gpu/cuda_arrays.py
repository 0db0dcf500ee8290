"""CUDA arrays through DLPack, on their library's current stream."""

from __future__ import annotations

import ctypes
import struct
import sys
from functools import cache
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, UnsupportedError
from lanewise.ir.types import BF16
from lanewise.runtime.gpu.arrays import ArrayLibrary, DeviceArray
from lanewise.runtime.gpu.device import Stream
from lanewise.runtime.gpu.discovery import cuda_device, device_openers
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.tensors import check_no_derivative
from lanewise.runtime.memory.views import dense_strides

_CUDA_MEMORY = (2, 13)  # DLPack's device types: plain and managed
_LEGACY_STREAM = 1  # DLPack's name for stream 0
_NO_STREAM = -1  # the producer orders nothing
# DLTensor: data, device type and index, rank, type code, bits and lanes, shape, strides, offset.
_TENSOR = struct.Struct("PiiiBBHPPQ")
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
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


def read_capsule(capsule: object) -> tuple[Layout, int, int]:
    """The layout, the address and the device's index.

    The capsule is not consumed, so it frees the producer's hold on the memory when it goes.
    """
    tensor = ctypes.string_at(_capsule_pointer(capsule, b"dltensor"), _TENSOR.size)
    data, _, device, rank, code, bits, lanes, sizes, steps, offset = _TENSOR.unpack(tensor)
    shape, dtype = _words(sizes, rank), _dtype(code, bits, lanes)
    if steps:
        strides = tuple([step * dtype.itemsize for step in _words(steps, rank)])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    return Layout(shape, strides, dtype), data + offset, device


class _DlPack(ArrayLibrary):
    """Any producer. It is not known to have a current stream, so calls end synchronously."""

    def _export(self, value: Any, name: str) -> object:
        return value.__dlpack__(stream=_LEGACY_STREAM)

    def describe(self, value: Any, name: str) -> DeviceArray:
        try:
            capsule = self._export(value, name)
            layout, address, index = read_capsule(capsule)
        except (TypeError, BufferError, RuntimeError) as error:
            raise DTypeError(
                f"{name} is a {type(value).__name__} that cannot be used ({error}); "
                "expected a dense array of floats, integers or bools"
            ) from None
        device_openers("cuda")
        place = address, 0, None, address
        return DeviceArray(layout, *place, True, self, cuda_device(index), value, capsule)

    def stream(self, array: DeviceArray) -> Stream:
        return 0

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        raise UnsupportedError(
            f"a result cannot be allocated as a {type(like.value).__name__} on a GPU; "
            "expected out=, or a first array from PyTorch or CuPy"
        )

    def await_writers(self, array: DeviceArray, stream: Stream) -> None:
        array.value.__dlpack__(stream=stream or _LEGACY_STREAM)

    def hand_back(self, array: DeviceArray, stream: Stream) -> None:
        array.device.finish(stream)


class _Streamed(_DlPack):
    """Work on its own current stream needs no ordering."""

    def await_writers(self, array: DeviceArray, stream: Stream) -> None:
        if self.stream(array) != stream:
            array.device.finish(self.stream(array))

    def hand_back(self, array: DeviceArray, stream: Stream) -> None:
        if self.stream(array) != stream:
            array.device.finish(stream)

    def _made(self, like: DeviceArray, layout: Layout, value: Any, address: int) -> DeviceArray:
        return DeviceArray(layout, address, 0, None, address, True, self, like.device, value)


class _Torch(_Streamed):
    def _export(self, value: Any, name: str) -> object:
        check_no_derivative(value, name)
        if value.is_neg():
            raise TypeError("its negation is pending")
        return sys.modules["torch"].utils.dlpack.to_dlpack(value)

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
    def _export(self, value: Any, name: str) -> object:
        return value.__dlpack__(stream=_NO_STREAM)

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
