"""Takes in an array that lies on a device, by way of the library that owns it."""

from __future__ import annotations

import sys
from functools import cache, lru_cache
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.runtime.gpu.arrays import ArrayLibrary, DeviceArray
from lanewise.runtime.gpu.cuda_arrays import cuda_library
from lanewise.runtime.gpu.resident import RESIDENT, Resident
from lanewise.runtime.memory.layouts import Layout


def _library(value: Any, name: str) -> ArrayLibrary:
    """`value` is an array that `is_on_device`."""
    if type(value) is Resident:
        return RESIDENT
    opencl = sys.modules.get("pyopencl.array")
    if opencl is not None and isinstance(value, opencl.Array):
        return _pyopencl()
    return cuda_library(value, name)


@cache
def _pyopencl() -> ArrayLibrary:
    from lanewise.runtime.gpu.opencl_arrays import PYOPENCL

    return PYOPENCL


def device_array(value: Any, name: str) -> DeviceArray:
    array = _library(value, name).describe(value, name)
    _, strides, dtype = layout = array.layout
    if array.position % dtype.itemsize or not _has_whole_steps(layout):
        raise ArgumentError(
            f"{name} is a device array of {dtype} at byte {array.position} with strides {strides}; "
            f"expected native byte order, and multiples of {dtype.itemsize} bytes"
        )
    return array


@lru_cache(maxsize=1024)
def _has_whole_steps(layout: Layout) -> bool:
    shape, strides, dtype = layout
    steps = (stride for size, stride in zip(shape, strides, strict=True) if size > 1)
    return dtype.isnative and not any(step % dtype.itemsize for step in steps)
