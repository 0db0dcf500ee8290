"""The AArch64 targets, and how to tell what an AArch64 host has."""

from __future__ import annotations

from lanewise.runtime.system.current import system
from lanewise.targets.target import DotUnit, Target, triple_for

SVE_LENGTHS = (128, 256, 512)
_NEON = frozenset({"neon", "fp-armv8"})
_TUNING = "neoverse-n1"  # `generic` models an in-order core, for which LLVM hoists loads and spills


def length_feature(bits: int) -> str:
    """Code for one SVE length is silently wrong on another, so each is a feature of its own."""
    return f"vl={bits}"


NAMES = {
    "neon": _NEON,
    **{f"sve_{bits}": _NEON | {"sve", "fullfp16", length_feature(bits)} for bits in SVE_LENGTHS},
}
SUFFIXES = {
    "dotprod": (frozenset({"dotprod"}), _NEON),
    "i8mm": (frozenset({"i8mm"}), _NEON),
    "bf16": (frozenset({"bf16"}), _NEON),
    "fp16": (frozenset({"fullfp16"}), _NEON),
}


def _dot_units(features: frozenset[str]) -> tuple[DotUnit, ...]:
    units = []
    if "bf16" in features:
        units += [DotUnit("bfloat16", "bfloat16", 4, rows=2), DotUnit("bfloat16", "bfloat16", 2)]
    if "i8mm" in features:
        pairs = [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")]
        units += [*(DotUnit(a, b, 8, rows=2) for a, b in pairs), DotUnit("uint8", "int8", 4)]
    if features & {"dotprod", "sve"}:
        units += [DotUnit("int8", "int8", 4), DotUnit("uint8", "uint8", 4)]
    return (*units, DotUnit("int16", "int16", 1))


def make_target(name: str, features: frozenset[str]) -> Target:
    bits = next((bits for bits in SVE_LENGTHS if length_feature(bits) in features), 128)
    return Target(
        name,
        "aarch64",
        triple_for("aarch64"),
        features,
        vector_bits=bits,
        registers=32,
        has_fma=True,
        has_ldexp=bits > 128,
        masked_bits=8 if "sve" in features else 0,
        lookup_entries=bits // 32 if bits > 128 else 0,
        shuffle_bytes=16,
        permuted_entries=(64 if bits == 128 else 0, 0, 0, 0),
        dot_units=_dot_units(features),
        multiplies_by_lane=bits == 128,
        tune=_TUNING,
        l1_bytes=64 << 10,
        l2_bytes=1 << 20,
    )


def function_attributes(target: Target) -> str:
    """Given SVE's length, LLVM puts vectors of over 128 bits into its registers."""
    scale = target.vector_bits // 128
    return f"vscale_range({scale},{scale})" if "sve" in target.features else ""


def tuning_features(target: Target) -> tuple[str, ...]:
    """Scheduled for latency, a GEMM tile has its loads hoisted until its sums spill."""
    return ("disable-latency-sched-heuristic",)


def usable_features(reported: frozenset[str]) -> frozenset[str]:
    """No target has "lse", the atomic instructions: only the runtime uses them."""
    if "neon" not in reported:
        return frozenset()
    found = {name for name in reported if not name.startswith(("sve", "vl="))}
    if length := reported.intersection(map(length_feature, SVE_LENGTHS)):
        found -= {name for name in ("i8mm", "bf16") if f"sve-{name}" not in reported}
        found |= {"sve", *length}
    return _NEON | found


def host_features() -> frozenset[str]:
    """As the operating system reports them, which is right under emulators too."""
    return usable_features(system.arm_features())


def tuned_for_host(target: Target, features: frozenset[str]) -> Target:
    return target
