"""ONNX Runtime's execution providers, of which Lanewise has the CPU's and CUDA's."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lanewise.base.errors import UnsupportedError

if TYPE_CHECKING:
    from lanewise.runtime.gpu.device import Device

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def numbered_device(index: Any) -> Device:
    """A CUDA device that has passed the probe."""
    from lanewise.runtime.gpu.discovery import device_openers
    from lanewise.runtime.gpu.trust import require_proof

    openers = device_openers("cuda")
    if not str(index).isdecimal() or int(index) >= len(openers):
        raise UnsupportedError(f"device_id is {index!r}; expected 0 to {len(openers) - 1}")
    require_proof(device := openers[int(index)]())
    return device


def chosen_device(providers: Any, options: Sequence[Mapping[str, Any]] | None) -> int | None:
    """The `device_id` of the first provider that is available, or None for the CPU's.

    As in ONNX Runtime, one that is not available gets a warning, and the next one runs.
    """
    listed = [providers] if isinstance(providers, str) else providers or ()
    index, missing, is_chosen = None, [], False
    for position, provider in enumerate(listed):
        name, own = (provider, {}) if isinstance(provider, str) else (provider[0], provider[-1])
        if name == CUDA and not is_chosen:
            own = options[position] if options and position < len(options) else own
            asked = own.get("device_id", 0) if isinstance(own, Mapping) else 0
            try:
                numbered_device(asked)
                index, is_chosen = int(asked), True
            except UnsupportedError as error:
                missing.append(f"{name!r} is not available, since {error}")
        elif name not in (CPU, CUDA):
            missing.append(f"{name!r} is not available")
        is_chosen |= name == CPU
    for each in missing:
        warnings.warn(f"the provider {each}; {CPU if index is None else CUDA!r} runs", stacklevel=3)
    return index


def get_available_providers() -> list[str]:
    from lanewise.runtime.gpu.discovery import device_openers

    try:
        device_openers("cuda")
    except UnsupportedError:
        return [CPU]
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"
