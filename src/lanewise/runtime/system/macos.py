"""macOS."""

from __future__ import annotations

import ctypes

from lanewise.runtime.system.posix import Posix

_ARM_FEATURES = {
    "LSE": "lse",
    "DotProd": "dotprod",
    "I8MM": "i8mm",
    "BF16": "bf16",
    "FP16": "fullfp16",
}


class MacOS(Posix):
    _caches = "~/Library/Caches"

    def arm_features(self) -> frozenset[str]:
        names = _ARM_FEATURES.items()
        found = (ours for name, ours in names if _sysctl(f"hw.optional.arm.FEAT_{name}"))
        return super().arm_features().union(found)

    def cache_sizes(self) -> list[int]:
        return [
            _sysctl(f"hw.perflevel0.{level}cachesize") or _sysctl(f"hw.{level}cachesize")
            for level in ("l1d", "l2", "l3")
        ]


def _sysctl(name: str) -> int:
    """An integer setting, or 0 if there is none of that name."""
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    function = ctypes.CDLL(None).sysctlbyname
    function(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value
