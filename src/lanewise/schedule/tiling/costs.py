"""What a way through memory costs a stencil, in the time of instructions.

While a stencil grows it is known only roughly, so `pipeline` counts a price for each vector.
Once it is finished, `gain` counts bytes at the target's rates.
"""

from __future__ import annotations

from lanewise.kernels.problem import Settings
from lanewise.targets.target import Target

STEP, SHARED_STEP = 600, 2000  # starting a step, on one thread and on several
WRITE = 2  # times the bytes, since a line is fetched and later written back
_VIA_CACHE, _VIA_MEMORY = 10, 30
_CORE_CACHE_BYTES = 32  # that reach a core from its own cache in the time of an instruction


def round_trip(held: int, target: Target) -> int:
    """For a vector that is stored and read again, while so many bytes are in use."""
    return _VIA_CACHE if _stays_cached(held, target) else _VIA_MEMORY


def byte_rate(held: int, settings: Settings) -> float:
    """The bytes that move in the time of an instruction, while so many are in use."""
    target = settings.target
    if held <= target.l2_bytes * settings.threads // 2:
        return _CORE_CACHE_BYTES
    costs = target.costs
    return costs.cache_bytes if _stays_cached(held, target) else 2 * costs.memory_bytes


def _stays_cached(held: int, target: Target) -> bool:
    return held <= target.l3_bytes // 2
