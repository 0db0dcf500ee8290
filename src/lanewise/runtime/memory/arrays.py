"""Takes in other libraries' arrays without copying them, and gives results back in their kind."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.runtime.memory import dlpack
from lanewise.runtime.memory.tensors import is_tensor, to_tensor, view_of
from lanewise.runtime.memory.views import Array

_DLPACK_CPU = 1
_DLPACK_HOST_MEMORY = (_DLPACK_CPU, 3, 11)  # also CUDA's and ROCm's pinned memory
_DLPACK_DEVICES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA"}


def is_array(value: object) -> bool:
    """Whether `value` offers DLPack, NumPy's array interface or the buffer protocol."""
    if isinstance(value, np.ndarray | np.generic):
        return True
    kind = type(value)
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__array_interface__"):
        return True
    try:
        memoryview(value).release()  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError):
        return False
    return True


def is_on_device(value: Any) -> bool:
    """Whether `value` is an array in memory that the CPU cannot read."""
    if isinstance(value, np.ndarray):
        return False
    if is_tensor(value):
        return not value.is_cpu
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_HOST_MEMORY
    is_opencl = type(value).__module__.startswith("pyopencl")
    return is_opencl or hasattr(value, "__cuda_array_interface__")


def as_ndarray(value: Any, name: str) -> Array:
    """A plain `np.ndarray` on the memory of `value`, whose element type is not checked here."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray | np.generic):
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(value, masked.MaskedArray):
            raise DTypeError(
                f"{name} is a masked array, whose mask would be ignored; "
                f"expected a plain array, such as {name}.filled(0)"
            )
        return np.asarray(value)
    if is_on_device(value):
        raise ArgumentError(
            f"{name} is on the device {_device_name(value)}; expected an array in the CPU's memory"
        )
    if is_tensor(value):
        return view_of(value, name)
    try:
        if hasattr(value, "__dlpack__"):
            return dlpack.import_array(value)
        if hasattr(value, "__array_interface__"):
            return np.asarray(value)
        return np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, RuntimeError, NotImplementedError) as error:
        reason = f" ({error})" if is_array(value) else ""
        convertible = isinstance(value, list | tuple) or hasattr(value, "__array__")
        advice = f", such as np.asarray({name})" if convertible and name.isidentifier() else ""
        raise DTypeError(
            f"{name} is a {type(value).__name__}{reason}; "
            f"expected an array with DLPack or the buffer protocol{advice}"
        ) from None


def result_converter(first: object) -> Callable[[Array], Any] | None:
    """What turns a result into the kind of the array `first`, or None where that is NumPy's."""
    if isinstance(first, np.ndarray | np.generic):
        return None
    if is_tensor(first):
        return to_tensor
    if hasattr(first, "__array_namespace__"):
        namespace = first.__array_namespace__()
    else:
        namespace = sys.modules.get(type(first).__module__.partition(".")[0])
    from_dlpack = getattr(namespace, "from_dlpack", None)
    if namespace is np or from_dlpack is None or not hasattr(first, "__dlpack__"):
        return None
    return partial(dlpack.export_array, from_dlpack)


def _device_name(value: Any) -> str:
    if hasattr(value, "device"):
        return str(value.device)
    if hasattr(value, "__dlpack_device__"):
        kind, index = value.__dlpack_device__()
        return f"{_DLPACK_DEVICES.get(kind, f'of DLPack type {int(kind)}')}:{index}"
    return "CUDA" if hasattr(value, "__cuda_array_interface__") else "OpenCL"
