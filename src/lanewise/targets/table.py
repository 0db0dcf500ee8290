"""Targets by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Protocol

from lanewise.base.errors import ArgumentError
from lanewise.runtime.system.current import system
from lanewise.targets import arm, x86
from lanewise.targets.target import Target, triple_for
from lanewise.targets.target import host_arch as host_arch


class Architecture(Protocol):
    """The module that describes a family of CPUs. docs/compiler.md explains each member."""

    @property
    def NAMES(self) -> Mapping[str, frozenset[str]]: ...
    @property
    def SUFFIXES(self) -> Mapping[str, tuple[frozenset[str], frozenset[str]]]: ...
    def make_target(self, name: str, features: frozenset[str]) -> Target: ...
    def function_attributes(self, target: Target) -> str: ...
    def tuning_features(self, target: Target) -> tuple[str, ...]: ...
    def host_features(self) -> frozenset[str]: ...
    def tuned_for_host(self, target: Target, features: frozenset[str]) -> Target: ...


ARCHITECTURES: dict[str, Architecture] = {"x86_64": x86, "aarch64": arm}

CPU_TARGETS = ("generic", *(name for family in ARCHITECTURES.values() for name in family.NAMES))
GPU_TARGETS = ("opencl", "cuda")
# Virtual machines report nonsense at times, and block sizes follow from the caches' sizes.
_PLAUSIBLE_CACHES = ((16 << 10, 256 << 10), (128 << 10, 64 << 20), (1 << 20, 2 << 30))


def architecture(arch: str) -> Architecture | None:
    return ARCHITECTURES.get(arch)


@cache
def host_features() -> frozenset[str]:
    family = architecture(host_arch())
    return family.host_features() if family else frozenset()


@cache
def host_cache_sizes() -> tuple[int, ...]:
    """The bytes in one instance of L1, L2 and L3, with 0 for what is not known."""
    sizes = zip(system.cache_sizes(), _PLAUSIBLE_CACHES, strict=True)
    return tuple(size if low <= size <= high else 0 for size, (low, high) in sizes)


def has_features_of(target: Target) -> bool:
    return target.arch == host_arch() and target.features <= host_features()


@cache
def target_named(name: str) -> Target:
    """A name fixes the features. Where they run here, caches and tuning are the host's."""
    if name.partition("+")[0] in GPU_TARGETS:
        from lanewise.targets.gpu import gpu_target

        return gpu_target(name)
    target = _nominal(name)
    if not has_features_of(target):
        return target
    family = architecture(target.arch)
    if family and target.selects:
        target = family.tuned_for_host(target, host_features())
    sizes = zip(
        host_cache_sizes(), (target.l1_bytes, target.l2_bytes, target.l3_bytes), strict=True
    )
    l1, l2, l3 = (found or usual for found, usual in sizes)
    return replace(target, l1_bytes=l1, l2_bytes=l2, l3_bytes=l3)


def _nominal(name: str) -> Target:
    if name == "generic":
        arch = host_arch()
        fuses = arch == "aarch64"  # every such CPU has FMA
        return Target(name, arch, triple_for(arch), frozenset(), 128, 16, False, has_fma=fuses)
    base, *suffixes = name.split("+")
    for family in ARCHITECTURES.values():
        if base in family.NAMES:
            features = family.NAMES[base]
            allowed = suffixes_of(family, base)
            for suffix in suffixes:
                if suffix not in allowed:
                    expected = f"one of {', '.join(allowed)}" if allowed else "no suffix"
                    raise ArgumentError(f"target is {name!r}; expected {expected} after {base}")
                features |= family.SUFFIXES[suffix][0]
            return family.make_target(name, features)
    known = ", ".join([*CPU_TARGETS, *GPU_TARGETS])
    raise ArgumentError(f"target is {name!r}; expected one of {known}")


def suffixes_of(family: Architecture, base: str) -> list[str]:
    return [suffix for suffix, (_, needs) in family.SUFFIXES.items() if needs <= family.NAMES[base]]
