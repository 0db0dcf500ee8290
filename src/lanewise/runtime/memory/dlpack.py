"""DLPack with bfloat16, which NumPy neither imports nor exports: it travels as 16-bit integers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from lanewise.runtime.memory.views import Array
from lanewise.runtime.system.libc import python_function
from lanewise.runtime.system.locks import compile_lock

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes
# Where the type code lies in each kind of capsule. The width in bits follows it.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}


class _Relabelled:
    """Exports `source`, with one 16-bit type code in place of another."""

    def __init__(self, source: Any, old_code: int, new_code: int) -> None:
        self._source, self._old_code, self._new_code = source, old_code, new_code
        self.was_changed = False

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        name = python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
        tensor = python_function(
            "PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p
        )(capsule, name)
        if name in _TYPE_CODE_OFFSETS:
            element = (ctypes.c_uint8 * 2).from_address(tensor + _TYPE_CODE_OFFSETS[name])
            if element[:] == [self._old_code, 16]:
                element[0], self.was_changed = self._new_code, True
        return capsule


@cache
def bfloat16() -> np.dtype[Any]:
    with compile_lock:  # a fork in the middle of this slow import would hang the child
        import ml_dtypes
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def import_array(source: Any) -> Array:
    relabelled = _Relabelled(source, _BFLOAT, _UNSIGNED)
    array: Array = np.from_dlpack(relabelled)  # type: ignore[arg-type, unused-ignore]
    return array.view(bfloat16()) if relabelled.was_changed else array


def export_array(from_dlpack: Callable[[Any], Any], array: Array) -> Any:
    if array.dtype.kind == "V":  # bfloat16, which NumPy knows only by its size
        return from_dlpack(_Relabelled(array.view(np.uint16), _UNSIGNED, _BFLOAT))
    return from_dlpack(array)
