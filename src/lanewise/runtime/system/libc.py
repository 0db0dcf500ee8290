"""Python's C interface, through prototypes that no other library shares."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any


@cache
def python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def address_of(pages: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(pages))
