"""From a kernel as it was written to LLVM text."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.codegen.cpu import emit_module
from lanewise.ir.statements import Kernel
from lanewise.ir.verifier import verify
from lanewise.isel.select import select_kernel
from lanewise.passes.memory import expand_memory
from lanewise.passes.reload_constants import reload_constants
from lanewise.targets.target import Target


class Lowered(NamedTuple):
    llvm: str
    rules: tuple[str, ...]  # the names of the selection rules that fired


def lower(kernel: Kernel, target: Target) -> Lowered:
    try:
        selected, rules = select_kernel(kernel, target)
    except Exception:
        verify(kernel, target)  # an ill-typed kernel is the likely cause, and this says where
        raise
    verify(selected, target)
    final = expand_memory(reload_constants(selected, target), target)
    return Lowered(emit_module(final, target), rules)
