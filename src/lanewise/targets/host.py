"""What this machine's CPU can run."""

from __future__ import annotations

from functools import cache

from lanewise.targets.table import architecture, suffixes_of, target_named
from lanewise.targets.table import has_features_of as has_features_of
from lanewise.targets.table import host_features as host_features
from lanewise.targets.target import Target, host_arch

emulates_all = False  # set by tests, which then compile other targets' kernels for this CPU


def runs_here(target: Target) -> bool:
    return has_features_of(target) or (emulates_all and not target.is_gpu)


def best_name(arch: str, features: frozenset[str]) -> str:
    """The most capable name within `features`, with a suffix for each further one."""
    family = architecture(arch)
    names = [name for name, needs in family.NAMES.items() if needs <= features] if family else []
    if family is None or not names:
        return "generic"
    base = names[-1]
    added = {suffix: family.SUFFIXES[suffix][0] for suffix in suffixes_of(family, base)}
    further = [s for s, more in added.items() if more <= features and more - family.NAMES[base]]
    return "+".join([base, *further])


@cache
def host_target() -> Target:
    """All that the host has."""
    return target_named(best_name(host_arch(), host_features()))
