"""What this machine's CPU can run."""

from __future__ import annotations

from functools import cache

from lanewise.targets.table import X86_FEATURES, host_arch, target_named
from lanewise.targets.target import Target

emulates_all = False  # set by tests, which then compile other targets' kernels for this CPU


@cache
def host_features() -> frozenset[str]:
    """The features that the CPU has and the operating system has switched on."""
    from llvmlite import binding

    if host_arch() != "x86_64":
        return frozenset()
    return frozenset(name for name, on in binding.get_host_cpu_features().items() if on)


def runs_here(target: Target) -> bool:
    return has_features_of(target) or (emulates_all and not target.is_gpu)


def has_features_of(target: Target) -> bool:
    return target.arch == host_arch() and target.features <= host_features()


@cache
def host_target() -> Target:
    """The most capable target that runs here."""
    names = ["generic", *X86_FEATURES]
    return [target for target in map(target_named, names) if has_features_of(target)][-1]
