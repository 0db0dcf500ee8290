"""Takes in an array from wherever it lies."""

from __future__ import annotations

import sys
from typing import Any

from lanewise.runtime.memory.arrays import as_ndarray, is_on_device
from lanewise.runtime.memory.tensors import is_tensor


def is_array_without_dlpack(value: object) -> bool:
    """Whether it is one of pyopencl's arrays, or a Resident."""
    opencl, own = map(sys.modules.get, ("pyopencl.array", "lanewise.runtime.gpu.resident"))
    is_resident = type(value) is getattr(own, "Resident", None)
    return is_resident or (opencl is not None and isinstance(value, opencl.Array))


def is_mutable_array(value: object) -> bool:
    """Whether it is another library's array to which an assignment means what NumPy's does."""
    is_cupys = isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return is_cupys or is_tensor(value) or is_array_without_dlpack(value)


def take_array(value: Any, name: str) -> Any:
    """An `np.ndarray`, or for an array on a GPU a DeviceArray: both have shape, strides, dtype."""
    if is_array_without_dlpack(value) or is_on_device(value):
        from lanewise.runtime.gpu.intake import device_array

        return device_array(value, name)
    return as_ndarray(value, name)
