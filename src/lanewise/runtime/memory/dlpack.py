"""DLPack with bfloat16, which NumPy neither imports nor exports: it travels as 16-bit integers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from lanewise.runtime.memory.loans import Loan
from lanewise.runtime.memory.views import Array
from lanewise.runtime.system.libc import python_function
from lanewise.runtime.system.locks import compile_lock

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes
# Where the type code lies in each kind of capsule. The width in bits follows it.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_FLAGS_OFFSET, _IS_COPIED = 24, 2  # in a versioned capsule


class _Relabelled:
    """Exports `source`, with one 16-bit type code in place of another."""

    def __init__(self, source: Any, old_code: int, new_code: int) -> None:
        self._source, self._old_code, self._new_code = source, old_code, new_code
        self.was_changed = self.was_copied = False

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._export(options)
        name = python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
        tensor = python_function(
            "PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p
        )(capsule, name)
        if name in _TYPE_CODE_OFFSETS:
            element = (ctypes.c_uint8 * 2).from_address(tensor + _TYPE_CODE_OFFSETS[name])
            if element[:] == [self._old_code, 16]:
                element[0], self.was_changed = self._new_code, True
        if name == b"dltensor_versioned":
            flags = ctypes.c_uint64.from_address(tensor + _FLAGS_OFFSET).value
            self.was_copied |= bool(flags & _IS_COPIED)
        return capsule

    def _export(self, options: dict[str, Any]) -> Any:
        return self._source.__dlpack__(**options)


class _Imported(_Relabelled):
    """Asks for the memory itself, since a producer that is free to copy may not say that it did."""

    def _export(self, options: dict[str, Any]) -> Any:
        if "max_version" in options:  # `copy` came with it
            try:
                return super()._export(options | {"copy": False})
            except (BufferError, ValueError, RuntimeError) as error:
                self.was_copied = not isinstance(error, NotImplementedError)
        return super()._export(options)


@cache
def bfloat16() -> np.dtype[Any]:
    with compile_lock:  # a fork in the middle of this slow import would hang the child
        import ml_dtypes
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def import_array(source: Any) -> Array:
    """If the producer gives a copy, it is read-only: what was written there would be lost."""
    relabelled = _Imported(source, _BFLOAT, _UNSIGNED)
    array: Array = np.from_dlpack(relabelled)  # type: ignore[arg-type, unused-ignore]
    if relabelled.was_copied:
        loan = Loan(source, None, array)
        loan.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}
        array = np.asarray(loan)
    return array.view(bfloat16()) if relabelled.was_changed else array


def export_array(from_dlpack: Callable[[Any], Any], array: Array) -> Any:
    if array.dtype.kind == "V":  # bfloat16, which NumPy knows only by its size
        return from_dlpack(_Relabelled(array.view(np.uint16), _UNSIGNED, _BFLOAT))
    return from_dlpack(array)
