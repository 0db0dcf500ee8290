"""Finds the devices of each engine, and says what to install where there are none."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.runtime.gpu.device import Device, DriverError

_NEEDS = {
    "cuda": ("cuda-bindings", "NVIDIA's driver"),
    "opencl": ("pyopencl", "an OpenCL driver that takes SPIR-V, such as intel-opencl-icd"),
}
_first_users: dict[str, int] = {}  # for each engine, the process that started its driver


def check_process(engine: str) -> None:
    if _first_users.setdefault(engine, os.getpid()) != os.getpid():
        raise UnsupportedError(
            f"this process was forked from one that had used {engine}, whose driver does not "
            "survive a fork; expected a process started by 'spawn'"
        )


@cache
def cuda_device(index: int) -> Device:
    from lanewise.runtime.gpu.cuda import CudaDevice

    return CudaDevice(index)


@cache
def opencl_device(device: Any, context: Any = None) -> Device:
    from lanewise.runtime.gpu.opencl import OpenClDevice

    return OpenClDevice(device, context)


def _openers(engine: str) -> list[Callable[[], Device]]:
    if engine == "cuda":
        from lanewise.runtime.gpu.cuda_calls import device_count

        return [partial(cuda_device, index) for index in range(device_count())]
    from lanewise.runtime.gpu.opencl import list_devices

    return [partial(opencl_device, device) for device in list_devices()]


@cache
def device_openers(engine: str) -> list[Callable[[], Device]]:
    """At least one. Opening a device costs memory on it, so that waits until it is used."""
    package, driver = _NEEDS[engine]
    try:
        openers, reason = _openers(engine), "the driver lists none"
    except ImportError:
        raise UnsupportedError(
            f"the target {engine!r} needs {package}; install it with "
            f"pip install 'lanewise[{engine}]'"
        ) from None
    except DriverError as error:
        openers, reason = [], str(error)
    if not openers:
        raise UnsupportedError(f"the target {engine!r} has no device ({reason}); install {driver}")
    check_process(engine)
    return openers


def default_device(engine: str) -> Device:
    """The one for calls that have host arrays only."""
    openers, variable = device_openers(engine), f"LANEWISE_{engine.upper()}_DEVICE"
    chosen = os.environ.get(variable) or "0"
    if not chosen.isdecimal() or int(chosen) >= len(openers):
        raise ArgumentError(
            f"{variable} is {chosen!r}; expected a number from 0 to {len(openers) - 1}"
        )
    check_process(engine)
    return openers[int(chosen)]()
