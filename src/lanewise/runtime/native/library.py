"""Compiles the native runtime, or reads it from the disk cache, and loads it for good."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from lanewise.runtime.cache import disk_cache, fingerprint
from lanewise.runtime.load import loader
from lanewise.runtime.native.pool import ThreadPool
from lanewise.runtime.system.current import system
from lanewise.runtime.system.libc import python_function
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.host import host_features
from lanewise.targets.table import target_named
from lanewise.targets.target import Target

_METH_FASTCALL = 0x80
# Positions in NumPy's table of C functions, which its binary interface fixes.
_NUMPY_FUNCTIONS = {
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
}
_FLUSH_BITS = {"x86_64": 0x8040, "aarch64": 1 << 24}  # FTZ and DAZ; FZ


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class NativeLibrary:
    def __init__(self) -> None:
        target = _baseline_target()
        self.flush_bits = _FLUSH_BITS.get(target.arch, 0)
        exports = [f"lanewise_{name}" for name in ("call", "bind", "survey", "worker")]
        (entry, binder, survey, worker), self._code = loader.load(
            _object_code(target), exports, _imports()
        )
        self.pool = ThreadPool(worker)
        self._definition = _MethodDefinition(b"run", entry, _METH_FASTCALL, None)
        self._binder_definition = _MethodDefinition(b"bind", binder, _METH_FASTCALL, None)
        self.survey = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 7)(survey)
        pointer, python = ctypes.c_void_p, ctypes.py_object
        self._new_function = python_function("PyCFunction_NewEx", python, pointer, python, pointer)
        # Workers still run this code while the interpreter shuts down.
        python_function("Py_IncRef", None, python)(self)

    def entry_for(self, program: object) -> Callable[..., Any]:
        """The call entry as a built-in function, which keeps `program` alive."""
        return self._built_in(self._definition, program)

    def binder_for(self, plan: object) -> Callable[..., Any]:
        """The same for a plan whose sizes are run-time values."""
        return self._built_in(self._binder_definition, plan)

    def _built_in(self, definition: _MethodDefinition, owner: object) -> Callable[..., Any]:
        function: Callable[..., Any] = self._new_function(ctypes.addressof(definition), owner, None)
        return function


def library() -> NativeLibrary:
    with compile_lock:
        return _library()


@cache
def _library() -> NativeLibrary:
    return NativeLibrary()


def _baseline_target() -> Target:
    """Any CPU of the host's kind, but with Arm's atomic instructions where it has them."""
    return replace(target_named("generic"), features=host_features() & {"lse"})


def _object_code(target: Target) -> bytes:
    key = fingerprint.key_of("runtime", target, sys.implementation.cache_tag, object.__basicsize__)
    code = disk_cache.read(key)
    if code is None:
        from lanewise.codegen import machine
        from lanewise.runtime.native.source import module_text

        text = module_text(target.arch, target.triple)
        code = machine.object_code(text, target, is_absolute=not system.has_offset_table)
        disk_cache.write(key, code)
    return code


def _imports() -> dict[str, int]:
    """What the .ll files declare, besides the functions of Python and the C library."""
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    open_capsule = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(capsule, None)
    return {
        "ndarray_type": id(np.ndarray),
        "byte_dtype": id(np.dtype(np.uint8)),
        "float_type": id(float),
        "none": id(None),
        "not_implemented": id(NotImplemented),
        **{name: table[position] for name, position in _NUMPY_FUNCTIONS.items()},
    }
