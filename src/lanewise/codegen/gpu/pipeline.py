"""From a GPU kernel as it was written to PTX or SPIR-V."""

from __future__ import annotations

from functools import cache
from typing import Any

from lanewise.base.frozen import dataclass
from lanewise.codegen.gpu.ptx import emit_ptx_module
from lanewise.codegen.gpu.spirv import emit_spirv_module
from lanewise.codegen.gpu.spirv_process import write_spirv
from lanewise.codegen.machine import emit_with, target_machine
from lanewise.ir.statements import Kernel
from lanewise.ir.verifier import verify
from lanewise.isel.select import select_kernel
from lanewise.passes.memory import expand_memory
from lanewise.targets.gpu import engine_of
from lanewise.targets.target import Target

# The oldest PTX that has each processor's instructions, so that old drivers take it.
_PTX_VERSIONS = {"sm_60": "+ptx60", "sm_80": "+ptx70", "sm_90a": "+ptx80"}


@dataclass(frozen=True)
class GpuModule:
    selected: Kernel
    rules: tuple[str, ...]
    llvm: str
    target: Target

    def code(self) -> bytes:
        """PTX text or a SPIR-V module."""
        if engine_of(self.target) == "cuda":
            return self.assembly().encode()
        return write_spirv(self.llvm, self.target.triple, as_text=False)

    def assembly(self) -> str:
        if engine_of(self.target) == "cuda":
            return str(emit_with(_ptx_machine(self.target), self.llvm, "emit_assembly"))
        return write_spirv(self.llvm, self.target.triple, as_text=True).decode()


def lower_gpu(kernel: Kernel, target: Target, threads: int, is_greedy: bool) -> GpuModule:
    selected, rules = select_kernel(kernel, target)
    verify(selected, target)
    selected = expand_memory(selected, target)
    if engine_of(target) == "cuda":
        llvm = emit_ptx_module(selected, target, threads, is_greedy)
        return GpuModule(selected, rules, llvm, target)
    return GpuModule(selected, rules, emit_spirv_module(selected, target), target)


@cache
def _ptx_machine(target: Target) -> Any:
    return target_machine(target.triple, cpu=target.tune, features=_PTX_VERSIONS[target.tune])
