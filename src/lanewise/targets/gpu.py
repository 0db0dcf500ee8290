"""The GPU targets. `l1_bytes` is the local memory that one work-group may use."""

from __future__ import annotations

from functools import cache

from lanewise.base.errors import ArgumentError
from lanewise.targets.target import Target

ENGINES = ("cuda", "opencl")

MATRIX_UNITS = "matrix_units"  # a warp multiplies 16-bit tiles; local memory fills asynchronously
TEAM_MATRIX_UNITS = "team_matrix_units"  # four warps multiply tiles that lie in local memory
PORTABLE = "portable"
GROUP_LIMIT = 256  # the most threads in a work-group that a portable schedule asks for

# For each architecture that the schedules know, its local memory in KiB.
CUDA_ARCHITECTURES = {
    "sm_80": 163,
    "sm_86": 99,
    "sm_87": 163,
    "sm_89": 99,
    "sm_90": 227,
    "sm_100": 227,
    "sm_103": 227,
    "sm_120": 99,
    "sm_121": 99,
}


def engine_of(target: Target) -> str:
    return "cuda" if target.arch == "nvptx64" else "opencl"


def _cuda(name: str, processor: str, features: set[str], local_kib: int) -> Target:
    return Target(
        name,
        "nvptx64",
        "nvptx64-nvidia-cuda",
        frozenset(features),
        vector_bits=128,
        registers=255,
        has_fma=True,
        tune=processor,
        l1_bytes=local_kib << 10,
    )


@cache
def gpu_target(name: str) -> Target:
    """`cuda` alone suits every known architecture, and a call narrows it to its device's."""
    if name == "opencl":
        # Scalars only: LLVM's SPIR-V writer ends the process on many vector types.
        triple = "spirv64v1.2-unknown-unknown"
        return Target(name, "spirv64", triple, frozenset(), 8, 128, selects=False, has_fma=True)
    if name == "cuda":
        return _cuda(name, "sm_80", {MATRIX_UNITS}, min(CUDA_ARCHITECTURES.values()))
    engine, _, suffix = name.partition("+")
    if engine == "cuda" and suffix == PORTABLE:
        return _cuda(name, "sm_60", set(), 48)
    if engine == "cuda" and suffix == "sm_90":
        return _cuda(name, "sm_90a", {MATRIX_UNITS, TEAM_MATRIX_UNITS}, CUDA_ARCHITECTURES[suffix])
    if engine == "cuda" and suffix in CUDA_ARCHITECTURES:
        return _cuda(name, "sm_80", {MATRIX_UNITS}, CUDA_ARCHITECTURES[suffix])
    suffixes = ", ".join([PORTABLE, *CUDA_ARCHITECTURES])
    raise ArgumentError(f"target is {name!r}; expected opencl, cuda, or cuda+ one of {suffixes}")
