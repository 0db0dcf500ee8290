"""Keeps the probe's verdict on each device and driver, and loads kernels as it allows."""

from __future__ import annotations

import warnings
from contextlib import suppress

from lanewise.base.errors import CompileError, FallbackWarning, UnsupportedError
from lanewise.runtime.cache import disk_cache, fingerprint
from lanewise.runtime.cache.gpu_kernels import GpuKernel
from lanewise.runtime.gpu.device import Device, DriverError, Function
from lanewise.runtime.gpu.probe import Verdict, probe
from lanewise.runtime.system.locks import compile_lock

_verdicts: dict[tuple[str, ...], Verdict] = {}
_warned: set[tuple[str, ...]] = set()


def verdict_on(device: Device) -> Verdict:
    """Only a clean pass is kept on disk, since a failure may have a passing cause."""
    with compile_lock:
        if device.identity not in _verdicts:
            key = fingerprint.key_of("verdict", device.identity)
            stored = disk_cache.read(key)
            verdict = probe(device) if stored is None else Verdict(None, None, stored.decode())
            if stored is None and verdict.failure is None and verdict.native_failure is None:
                disk_cache.write(key, verdict.native_format.encode())
            _verdicts[device.identity] = verdict
        return _verdicts[device.identity]


def require_proof(device: Device) -> Verdict:
    verdict, title = verdict_on(device), f"{device.name} ({device.driver})"
    if verdict.failure is not None:
        raise UnsupportedError(f"{title} is not used, as it failed the probe: {verdict.failure}")
    if device.identity not in _warned:
        _warned.add(device.identity)
        if not device.is_known:
            message = f"{title} has the unknown architecture {device.architecture}"
            warnings.warn(f"{message}, and gets the portable schedule", FallbackWarning, 2)
        if verdict.native_failure is not None:
            message = f"{title} failed the probe from its own binary: {verdict.native_failure}"
            outcome = f"kernels are built from {device.code_format} in each process"
            warnings.warn(f"{message}; {outcome}", FallbackWarning, 2)
    return verdict


def function_on(device: Device, kernel: GpuKernel) -> Function:
    """The kernel, loaded on a device that has passed the probe."""
    with compile_lock:
        if device not in kernel.functions:
            caches = require_proof(device).native_failure is None
            if objection := device.objection(kernel):
                raise UnsupportedError(
                    f"{device.name} cannot run this kernel for {kernel.target.name!r}: {objection}"
                )
            kernel.functions[device] = _load(device, kernel, caches)
        return kernel.functions[device]


def _load(device: Device, kernel: GpuKernel, caches: bool) -> Function:
    key = fingerprint.key_of("binary", kernel.key, device.identity)
    binary = disk_cache.read(key) if caches else None
    if binary is not None:
        with suppress(DriverError), device.active():
            return device.load(kernel, binary)
    try:
        with device.active():
            function, binary = device.build(kernel)
    except DriverError as error:
        raise CompileError(f"{device.name} could not build a kernel: {error}") from None
    if caches and binary is not None:
        disk_cache.write(key, binary)
    return function
