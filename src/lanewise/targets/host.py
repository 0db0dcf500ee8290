"""What this machine's CPU can run."""

from __future__ import annotations

from functools import cache

from lanewise.targets.table import X86_FEATURES, host_arch, target_named
from lanewise.targets.target import Target


@cache
def host_features() -> frozenset[str]:
    """The features that the CPU has and the operating system has switched on."""
    from llvmlite import binding

    if host_arch() != "x86_64":
        return frozenset()
    return frozenset(name for name, on in binding.get_host_cpu_features().items() if on)


def runs_here(target: Target) -> bool:
    return target.arch == host_arch() and target.features <= host_features()


@cache
def host_target() -> Target:
    """The most capable target that runs here."""
    names = ["generic", *X86_FEATURES]
    return [target for target in map(target_named, names) if runs_here(target)][-1]
