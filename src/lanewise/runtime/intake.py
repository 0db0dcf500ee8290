"""Takes in an array from wherever it lies."""

from __future__ import annotations

import sys
from typing import Any

from lanewise.runtime.memory.arrays import as_ndarray, is_on_device


def is_opencl_array(value: object) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def take_array(value: Any, name: str) -> Any:
    """An `np.ndarray`, or for an array on a GPU a DeviceArray: both have shape, strides, dtype."""
    if is_opencl_array(value) or is_on_device(value):
        from lanewise.runtime.gpu.intake import device_array

        return device_array(value, name)
    return as_ndarray(value, name)
