"""Takes in an array that lies on a device, by way of the library that owns it."""

from __future__ import annotations

import sys
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.runtime.gpu.arrays import DeviceArray
from lanewise.runtime.gpu.resident import RESIDENT, Resident


def device_array(value: Any, name: str) -> DeviceArray:
    """`value` is an array that `is_on_device`."""
    if type(value) is Resident:
        return RESIDENT.describe(value, name)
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
