"""Calls into cuda-bindings, whose functions give a status and then their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from lanewise.base.errors import OutOfMemoryError
from lanewise.runtime.gpu.device import DriverError

_FIRST_RELEASES = {12: 525, 13: 580}  # of the driver, for each major version of CUDA


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    outcome = function(*arguments)
    if status := outcome[0]:
        kind = OutOfMemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DriverError
        raise kind(f"{function.__name__} failed with {status.name}")
    return outcome[1] if len(outcome) == 2 else outcome[1:]


def device_count() -> int:
    needed = driver.CUDA_VERSION // 1000
    release = _FIRST_RELEASES.get(needed, f"support for CUDA {needed}")
    need = f"cuda-bindings {needed} needs driver {release} or later"
    try:
        found = checked(driver.cuDriverGetVersion) // 1000
        if found >= needed:
            checked(driver.cuInit, 0)
    except (RuntimeError, OSError) as error:  # also where the driver's library is missing
        raise DriverError(f"{str(error).splitlines()[0]}; {need}") from None
    if found < needed:
        cure = f": pip install 'cuda-bindings<{found + 1}' suits it" * (found in _FIRST_RELEASES)
        raise DriverError(f"{need}, and this one is for CUDA {found}{cure}")
    return int(checked(driver.cuDeviceGetCount))


class CurrentContext:
    """Makes a context the calling thread's for a block. It may be nested, and shared by threads."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        checked(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *error: object) -> None:
        driver.cuCtxPopCurrent()
