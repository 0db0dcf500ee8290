"""What `lanewise info` says about GPUs."""

from __future__ import annotations

from lanewise.base.errors import Error
from lanewise.runtime.gpu.device import Device
from lanewise.runtime.gpu.discovery import device_openers
from lanewise.runtime.gpu.trust import verdict_on
from lanewise.targets.gpu import ENGINES


def describe_gpus() -> list[tuple[str, str]]:
    """A label and a line for each device, which is probed, and for each engine that has none."""
    rows = []
    for engine in ENGINES:
        try:
            openers = device_openers(engine)
        except Error as error:
            rows.append((engine, f"not available: {error}"))
            continue
        for position, open_device in enumerate(openers):
            try:
                rows.append((f"{engine} {position}", _describe(open_device())))
            except Error as error:
                rows.append((f"{engine} {position}", f"not available: {error}"))
    return rows


def _describe(device: Device) -> str:
    verdict = verdict_on(device)
    known = "" if device.is_known else ", unknown: portable schedule"
    title = f"{device.name} ({device.architecture}{known}; {device.driver})"
    if verdict.failure is not None:
        return f"{title}: not used, probe failed: {verdict.failure}"
    native = (
        "passed, cached"
        if verdict.native_failure is None
        else f"not cached: {verdict.native_failure}"
    )
    return (
        f"{title}: probe passed from {device.code_format}; "
        f"native format {verdict.native_format}, {native}"
    )
