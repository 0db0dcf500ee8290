"""What `lanewise info` says about GPUs."""

from __future__ import annotations

from lanewise.base.errors import Error
from lanewise.runtime.gpu.device import Device
from lanewise.runtime.gpu.discovery import device_openers
from lanewise.runtime.gpu.trust import verdict_on
from lanewise.targets.gpu import ENGINES


def describe_gpus() -> dict[str, str]:
    """A line for each device, which is probed, and for each engine that has none.

    The first device goes by its engine's name, and the others add their number.
    """
    lines = {}
    for engine in ENGINES:
        try:
            openers = device_openers(engine)
        except Error as error:
            lines[engine] = f"not available: {error}"
            continue
        for number, open_device in enumerate(openers):
            label = f"{engine} {number}" if number else engine
            try:
                lines[label] = " ".join(_describe(open_device()).split())
            except Error as error:
                lines[label] = f"not available: {error}"
    return lines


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
