"""The C library, through prototypes that no other user of ctypes shares."""

from __future__ import annotations

import ctypes
import mmap
from functools import cache
from typing import Any


@cache
def c_function(name: str, *parameters: Any) -> Any:
    """A function that returns an int. It is called with the GIL held, and must not block."""
    return ctypes.PYFUNCTYPE(ctypes.c_int, *parameters)((name, ctypes.pythonapi))


def symbol_address(name: str) -> int | None:
    """Of a function that the process has already loaded."""
    try:
        return ctypes.cast(c_function(name), ctypes.c_void_p).value
    except AttributeError:
        return None


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
