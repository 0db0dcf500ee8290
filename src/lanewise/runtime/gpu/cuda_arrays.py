"""CUDA arrays through DLPack, on their library's current stream."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, UnsupportedError
from lanewise.runtime.gpu.arrays import DeviceArray, Library, check_aligned
from lanewise.runtime.gpu.device import Device, Stream
from lanewise.runtime.gpu.discovery import cuda_device, device_openers
from lanewise.runtime.layouts import Layout
from lanewise.runtime.views import dense_strides

_CUDA_MEMORY = (2, 13)  # DLPack's device types: plain and managed
_LEGACY_STREAM = 1  # DLPack's name for stream 0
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
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    if lanes != 1 or name not in np.sctypeDict:
        raise TypeError(f"its elements are {name}")
    return np.dtype(name)


def _words(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count)) if count else ()


def from_capsule(capsule: object) -> DeviceArray:
    """The capsule is not consumed, so it frees the producer's hold on the memory when it goes."""
    tensor = ctypes.string_at(_capsule_pointer(capsule, b"dltensor"), _TENSOR.size)
    data, _, _, rank, code, bits, lanes, sizes, steps, offset = _TENSOR.unpack(tensor)
    shape, dtype = _words(sizes, rank), _dtype(code, bits, lanes)
    if steps:
        strides = tuple([step * dtype.itemsize for step in _words(steps, rank)])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    address = data + offset
    return DeviceArray(Layout(shape, strides, dtype), address, 0, None, address, True, capsule)


class _DlPack(Library):
    """Any producer. It is not known to have a current stream, so calls end synchronously."""

    engine = "cuda"

    def _index(self, value: Any) -> int:
        return int(value.__dlpack_device__()[1])

    def _export(self, value: Any, name: str, stream: Stream) -> object:
        return value.__dlpack__(stream=stream or _LEGACY_STREAM)

    def device(self, value: Any) -> Device:
        device_openers(self.engine)
        return cuda_device(self._index(value))

    def stream(self, value: Any) -> Stream:
        return 0

    def borrow(self, value: Any, name: str, stream: Stream) -> DeviceArray:
        try:
            array = from_capsule(self._export(value, name, stream))
        except (TypeError, BufferError, RuntimeError) as error:
            raise DTypeError(
                f"{name} is a {type(value).__name__} that cannot be used ({error}); "
                "expected a dense array of floats, integers or bools"
            ) from None
        return check_aligned(array, name)

    def empty(self, like: Any, layout: Layout) -> Any:
        raise UnsupportedError(
            f"a result cannot be allocated as a {type(like).__name__} on a GPU; "
            "expected out=, or a first array from PyTorch or CuPy"
        )

    def hand_back(self, values: Sequence[Any], device: Device, stream: Stream) -> None:
        device.finish(stream)


class _Streamed(_DlPack):
    def hand_back(self, values: Sequence[Any], device: Device, stream: Stream) -> None:
        if self.stream(values[0]) != stream:
            device.finish(stream)


class _Torch(_Streamed):
    def _index(self, value: Any) -> int:
        return int(value.get_device())

    def _export(self, value: Any, name: str, stream: Stream) -> object:
        torch = sys.modules["torch"]
        if value.requires_grad:
            raise ArgumentError(
                f"{name} is a tensor that requires a gradient, which Lanewise would not record; "
                f"expected one that does not, such as {name}.detach()"
            )
        if value.is_neg():
            raise TypeError("its negation is pending")
        if self.stream(value) == stream:  # nothing to wait for, and this way is much quicker
            return torch.utils.dlpack.to_dlpack(value)
        with torch.cuda.device(value.device):
            return super()._export(value, name, stream)

    def stream(self, value: Any) -> Stream:
        torch = sys.modules["torch"]
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        if raw_stream is None:
            return torch.cuda.current_stream(value.device).cuda_stream
        return raw_stream(value.get_device())

    def empty(self, like: Any, layout: Layout) -> Any:
        torch, (shape, strides, dtype) = sys.modules["torch"], layout
        steps = [stride // dtype.itemsize for stride in strides]
        return torch.empty_strided(shape, steps, dtype=_torch_type(dtype), device=like.device)


@cache
def _torch_type(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class _CuPy(_Streamed):
    def stream(self, value: Any) -> Stream:
        return sys.modules["cupy"].cuda.get_current_stream(value.device.id).ptr

    def empty(self, like: Any, layout: Layout) -> Any:
        cupy = sys.modules["cupy"]
        with like.device:
            memory = cupy.cuda.alloc(layout.extent()[1])
            return cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides)


_DLPACK, _TORCH, _CUPY = _DlPack(), _Torch(), _CuPy()


def cuda_library(value: Any) -> Library:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.is_cuda and torch.version.cuda:
            return _TORCH
    elif cupy is not None and isinstance(value, cupy.ndarray):
        return _CUPY
    elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_MEMORY:
        return _DLPACK
    raise UnsupportedError(
        f"an argument is a {type(value).__name__} on the device {getattr(value, 'device', '')}; "
        "expected an array on the CPU, a CUDA array with DLPack, or one of pyopencl's"
    )
