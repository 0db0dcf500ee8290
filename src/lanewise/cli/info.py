"""`lanewise info`: what Lanewise finds on this machine."""

import argparse
import json
import platform
from importlib import metadata

from lanewise.base.errors import Error
from lanewise.base.version import VERSION
from lanewise.runtime.cache import disk_cache
from lanewise.runtime.gpu.report import describe_gpus
from lanewise.targets.host import host_target, runs_here
from lanewise.targets.options import current_options
from lanewise.targets.table import CPU_TARGETS, target_named


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(arguments: argparse.Namespace) -> int:
    facts = {
        **_versions(),
        **_cpu(),
        "disk cache": disk_cache.directory() or "off",
        **describe_gpus(),
    }
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return 0
    width = max(map(len, facts))
    for name, text in facts.items():
        print(f"{name:<{width}}  {text}")
    return 0


def _versions() -> dict[str, str]:
    from llvmlite import binding

    llvm = ".".join(map(str, binding.llvm_version_info))
    return {
        "lanewise": VERSION,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "numpy": metadata.version("numpy"),
        "llvmlite": f"{metadata.version('llvmlite')} (LLVM {llvm})",
    }


def _cpu() -> dict[str, str]:
    from llvmlite import binding

    host, options = host_target(), current_options()
    sizes = {"L1": host.l1_bytes, "L2": host.l2_bytes, "L3": host.l3_bytes}
    return {
        "cpu": binding.get_host_cpu_name(),
        "features": " ".join(sorted(host.features)) or "none that Lanewise uses",
        "vectors": f"{host.registers} registers of {host.vector_bits} bits",
        "caches": ", ".join(f"{level} {size >> 10} KiB" for level, size in sizes.items()),
        "target": _default_target(options.target),
        "runs here": " ".join(name for name in CPU_TARGETS if runs_here(target_named(name))),
        "threads": str(options.threads),
    }


def _default_target(chosen: str | None) -> str:
    if chosen is None:
        return host_target().name
    try:
        target = target_named(chosen)
    except Error as error:
        return f"none, because LANEWISE_TARGET is wrong: {error}"
    caveat = "" if target.is_gpu or runs_here(target) else ", and this CPU cannot run it"
    return f"{chosen} (from LANEWISE_TARGET{caveat})"
