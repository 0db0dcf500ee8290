"""The table of NumPy's names that can be traced. numpy_names.py fills it, and calls its entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.base.discovery import modules
from lanewise.runtime.system.locks import compile_lock

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def all_names() -> list[str]:
    with compile_lock:  # a fork in the middle of an import would hang the child
        list(modules((), ["ops"]))
    return sorted(FUNCTIONS)
