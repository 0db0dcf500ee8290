"""Compiled kernels, kept in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise.base.counters import counters
from lanewise.base.errors import UnsupportedError
from lanewise.runtime import machine_code, orc
from lanewise.runtime.locks import compile_lock
from lanewise.runtime.machine_code import MachineCode
from lanewise.targets.host import runs_here

if TYPE_CHECKING:
    from lanewise.runtime.steps import KernelSpec
    from lanewise.targets.target import Target


class CompiledKernel:
    """Its code stays loaded as long as this object lives."""

    def __init__(self, spec: KernelSpec, target: Target, code: MachineCode) -> None:
        self.spec, self.target = spec, target
        self.name, self.parameters, self.failures = code.name, code.parameters, code.failures
        self.rules, self.code_size = code.rules, code.size
        self.address = 0  # stays 0 where this host cannot run the code
        if runs_here(target):
            (self.address,), self._memory = orc.link(code.object_code, [code.name])
        counters.code_sizes[id(self)] = code.size

    def assembly(self) -> str:
        with compile_lock:
            return machine_code.assembly(self.spec, self.target)


_kernels: dict[tuple[KernelSpec, Target], CompiledKernel] = {}


def compiled_kernel(spec: KernelSpec, target: Target) -> CompiledKernel:
    """The kernel of `spec`, for any target on any host."""
    if target.is_gpu:
        raise UnsupportedError(f"target is {target.name!r}; GPUs are not supported yet")
    with compile_lock:
        if (spec, target) not in _kernels:
            _kernels[spec, target] = CompiledKernel(spec, target, _obtain(spec, target))
        return _kernels[spec, target]


def clear_memory_cache() -> None:
    _kernels.clear()


def _obtain(spec: KernelSpec, target: Target) -> MachineCode:
    code = machine_code.generate(spec, target)
    counters.compiled += 1
    return code
