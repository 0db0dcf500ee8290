"""The x86-64 targets, and how to tell what an x86-64 host has."""

from __future__ import annotations

from dataclasses import replace

from lanewise.targets.costs import DEFAULT_COSTS, FAMILIES, Costs
from lanewise.targets.cpuid import cpuid, saved_state
from lanewise.targets.target import DotUnit, Target, triple_for

_SSE41 = frozenset({"sse", "sse2", "sse3", "ssse3", "sse4.1"})
_AVX2 = _SSE41 | {"sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}

NAMES = {  # from the least to the most capable
    "sse41": _SSE41,
    "avx2": _AVX2,
    "avx2_vnni": _AVX2 | {"avxvnni"},
    "avx512": _AVX512,
    "avx512_vnni": _AVX512 | {"avx512vnni"},
    "avx512_bf16": _AVX512 | {"avx512vnni", "avx512bf16"},
}
SUFFIXES = {  # each with the features that it adds, and those that the name must have
    "vnni": (frozenset({"avx512vnni"}), _AVX512),
    "bf16": (frozenset({"avx512bf16"}), _AVX512),
    "vbmi": (frozenset({"avx512vbmi"}), _AVX512),
}

_EAX, _EBX, _ECX, _EDX = range(4)
_CPUID_BITS = {  # by leaf, subleaf and register
    (1, 0, _EDX): {25: "sse", 26: "sse2"},
    (1, 0, _ECX): {
        0: "sse3", 9: "ssse3", 12: "fma", 19: "sse4.1", 20: "sse4.2", 23: "popcnt",
        28: "avx", 29: "f16c",
    },
    (7, 0, _EBX): {
        3: "bmi", 5: "avx2", 8: "bmi2",
        16: "avx512f", 17: "avx512dq", 28: "avx512cd", 30: "avx512bw", 31: "avx512vl",
    },
    (7, 0, _ECX): {1: "avx512vbmi", 11: "avx512vnni"},
    (7, 1, _EAX): {4: "avxvnni", 5: "avx512bf16"},
}  # fmt: skip
_OSXSAVE = 1 << 27
_YMM_STATE, _ZMM_STATE = 0x6, 0xE6  # bits of XCR0
_WITHOUT_YMM = _SSE41 | {"sse4.2", "popcnt", "bmi", "bmi2"}
_INTEL_FAMILY = 6
_ZEN_TUNING = {0x17: "znver2", 0x19: "znver3", 0x1A: "znver5"}  # by family


def make_target(name: str, features: frozenset[str]) -> Target:
    wide, avx2, vbmi = (name in features for name in ("avx512f", "avx2", "avx512vbmi"))
    units = [DotUnit("int16", "int16", 2)]
    if features & {"avxvnni", "avx512vnni"}:
        units.insert(0, DotUnit("uint8", "int8", 4))
    if "avx512bf16" in features:
        units.insert(0, DotUnit("bfloat16", "bfloat16", 2))
    return Target(
        name,
        "x86_64",
        triple_for("x86_64"),
        features,
        vector_bits=512 if wide else 256 if avx2 else 128,
        registers=32 if wide else 16,
        has_fma=avx2,
        has_ldexp=wide,
        masked_bits=8 if wide else 32 if avx2 else 0,
        lookup_entries=32 if wide else 8 if avx2 else 0,
        shuffle_bytes=64 if vbmi else 16,
        permuted_entries=(128 if vbmi else 16, 64, 32, 16) if wide else (16, 0, 8 * avx2, 0),
        dot_units=tuple(units),
        sums_byte_pairs=True,
        l2_bytes=(1024 if wide else 512) << 10,
        costs=costs_of("generic", features),
    )


def costs_of(family: str, features: frozenset[str]) -> Costs:
    costs = FAMILIES.get(family, DEFAULT_COSTS)
    return costs.with_integer_dots() if features & {"avxvnni", "avx512vnni"} else costs


def function_attributes(target: Target) -> str:
    """Without these LLVM shuns zmm registers on Intel's CPUs."""
    bits = target.vector_bits
    return f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'


def tuning_features(target: Target) -> tuple[str, ...]:
    """Left alone, LLVM splits vpdpwssd in two to shorten a chain, which halves a GEMM's speed."""
    return ("fast-dpwssd",) if target.features & {"avxvnni", "avx512vnni"} else ()


def host_features() -> frozenset[str]:
    """The features that the CPU has and the operating system has switched on."""
    found: set[str] = set()
    for (leaf, subleaf, register), bits in _CPUID_BITS.items():
        if subleaf == 0 or subleaf <= cpuid(leaf, 0)[_EAX]:
            word = cpuid(leaf, subleaf)[register]
            found.update(name for bit, name in bits.items() if word >> bit & 1)
    state = saved_state() if cpuid(1, 0)[_ECX] & _OSXSAVE else 0
    if state & _YMM_STATE != _YMM_STATE or "avx" not in found:
        return _WITHOUT_YMM.intersection(found)
    has_zmm = state & _ZMM_STATE == _ZMM_STATE and "avx512f" in found
    return frozenset(name for name in found if has_zmm or not name.startswith("avx512"))


def tuned_for_host(target: Target, features: frozenset[str]) -> Target:
    """With what is known of the speed of a host that has these features."""
    tune = host_tuning(features)
    return replace(
        target,
        tune=tune,
        costs=costs_of(tune, target.features),
        masks_slowly=tune in ("znver1", "znver2", "znver3"),
        multiplies_slowly=tune in ("znver1", "znver2"),
    )


def host_tuning(features: frozenset[str]) -> str:
    """A scheduling model that fits the host. LLVM ends the process on a name that it lacks."""
    if "avx2" not in features:
        return "generic"
    signature = cpuid(1, 0)[_EAX]
    family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF)
    model = (signature >> 4 & 0xF) | (signature >> 12 & 0xF0)
    if family == 0x17 and model < 0x30:
        return "znver1"
    if family == 0x19 and "avx512f" in features:
        return "znver4"
    if family != _INTEL_FAMILY:
        return _ZEN_TUNING.get(family, "generic")
    if "avx512f" not in features:
        return "alderlake" if "avxvnni" in features else "skylake"
    if "avxvnni" in features:
        return "sapphirerapids"
    return "icelake-server" if "avx512vbmi" in features else "skylake-avx512"
