"""The C library and Python's C interface, through prototypes that no other library shares."""

from __future__ import annotations

import ctypes
import mmap
from functools import cache
from typing import Any


@cache
def python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def c_function(name: str, *parameters: Any) -> Any:
    """A function that returns an int. It is called with the GIL held, and must not block."""
    return python_function(name, ctypes.c_int, *parameters)


def symbol_address(name: str) -> int | None:
    """Of a function that the process has already loaded."""
    try:
        return ctypes.cast(c_function(name), ctypes.c_void_p).value
    except AttributeError:
        return None


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
