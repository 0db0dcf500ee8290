"""The named CPU targets."""

from __future__ import annotations

import platform
from functools import cache

from lanewise.base.errors import ArgumentError
from lanewise.targets.target import DotUnit, Target

_SSE41 = frozenset({"sse", "sse2", "sse3", "ssse3", "sse4.1"})
_AVX2 = _SSE41 | {"sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}

X86_FEATURES = {  # from the least to the most capable
    "sse41": _SSE41,
    "avx2": _AVX2,
    "avx2_vnni": _AVX2 | {"avxvnni"},
    "avx512": _AVX512,
    "avx512_vnni": _AVX512 | {"avx512vnni"},
    "avx512_bf16": _AVX512 | {"avx512vnni", "avx512bf16"},
}


def host_arch() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def _triple(arch: str) -> str:
    from llvmlite import binding

    return binding.get_process_triple() if arch == host_arch() else f"{arch}-unknown-linux-gnu"


def _x86(name: str, features: frozenset[str]) -> Target:
    wide, avx2 = "avx512f" in features, "avx2" in features
    units = [DotUnit("int16", "int16", 2)]
    if features & {"avxvnni", "avx512vnni"}:
        units.insert(0, DotUnit("uint8", "int8", 4))
    if "avx512bf16" in features:
        units.insert(0, DotUnit("bfloat16", "bfloat16", 2))
    return Target(
        name,
        "x86_64",
        _triple("x86_64"),
        features,
        vector_bits=512 if wide else 256 if avx2 else 128,
        registers=32 if wide else 16,
        has_fma=avx2,
        has_ldexp=wide,
        masked_bits=8 if wide else 32 if avx2 else 0,
        lookup_entries=32 if wide else 8 if avx2 else 0,
        dot_units=tuple(units),
        l2_bytes=(1024 if wide else 512) << 10,
    )


@cache
def target_named(name: str) -> Target:
    if name == "generic":
        arch = host_arch()
        return Target(name, arch, _triple(arch), frozenset(), 128, 16, selects=False)
    if name.partition("+")[0] in ("opencl", "cuda"):
        from lanewise.targets.gpu import gpu_target

        return gpu_target(name)
    if name in X86_FEATURES:
        return _x86(name, X86_FEATURES[name])
    known = ", ".join(["generic", *X86_FEATURES])
    raise ArgumentError(f"target is {name!r}; expected one of {known}")
