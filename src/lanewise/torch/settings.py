"""The back end's options, and what it takes from PyTorch's settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from lanewise.base.errors import ArgumentError, DTypeError, UnsupportedError
from lanewise.dispatch.compiled import settings_of
from lanewise.runtime.system.cpu_count import MOST_THREADS, default_threads
from lanewise.targets.gpu import engine_of
from lanewise.targets.host import runs_here
from lanewise.targets.options import Options, current_options, options

# By what `torch.set_float32_matmul_precision` makes of the setting for CPUs.
_PRECISIONS = {"tf32": "high", "bf16": "medium"}


class BackendSettings:
    def __init__(self, given: Mapping[str, Any]) -> None:
        names = ["freeze", *Options._fields]
        if unknown := sorted(given.keys() - set(names)):
            raise ArgumentError(f"{unknown[0]} is no option; expected one of {names}")
        self._given = dict(given)
        self.freeze = self._given.pop("freeze", False)
        if type(self.freeze) is not bool:
            raise DTypeError(f"freeze is {self.freeze!r}; expected True or False")
        self._resolved: dict[Any, Options] = {}
        self.options()

    def options(self) -> Options:
        """Those that were given come first, then those that differ from Lanewise's defaults, and
        then PyTorch's."""
        precision = torch._C._get_fp32_precision_getter("mkldnn", "matmul")
        key = current_options(), torch.get_num_threads(), precision
        return self._resolved.get(key) or self._resolved.setdefault(key, self._merged(*key))

    def _merged(self, ours: Options, threads: int, precision: str) -> Options:
        followed: dict[str, Any] = {}
        if ours.threads == default_threads() and not os.environ.get("LANEWISE_NUM_THREADS"):
            followed["threads"] = min(threads, MOST_THREADS)
        if ours.precision == "highest":
            followed["precision"] = _PRECISIONS.get(precision)
        with options(**followed | self._given) as merged:
            target = settings_of(merged).target
        if target.is_gpu:
            from lanewise.runtime.gpu.discovery import default_device

            default_device(engine_of(target))  # or else PyTorch would run it all, on the CPU
        elif not runs_here(target):
            raise UnsupportedError(
                f"target is {merged.target!r}; expected one that this machine's CPU can run"
            )
        return merged
