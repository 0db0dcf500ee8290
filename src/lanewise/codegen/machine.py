"""LLVM text to object code or assembly. No IR pass runs: they cost time and gain nothing."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cache
from typing import Any

from llvmlite import binding

from lanewise.base.errors import CompileError
from lanewise.codegen.cpu import feature_string
from lanewise.targets.target import Target


def target_machine(triple: str, codemodel: str = "default", **settings: str | int) -> Any:
    """With llvmlite's default code model, the triple would get "-elf" on Windows."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(opt=1, codemodel=codemodel, **settings)


@cache
def _cpu_machine(triple: str, features: str, is_absolute: bool) -> Any:
    if is_absolute:
        return target_machine(triple, features=features, reloc="static", codemodel="large")
    return target_machine(triple, features=features, reloc="pic", codemodel="small")


def _emit(text: str, target: Target, method: str, is_absolute: bool = False) -> Any:
    return emit_with(_cpu_machine(target.triple, feature_string(target), is_absolute), text, method)


def emit_with(machine: Any, text: str, method: str) -> Any:
    # A context of its own, since a shared one keeps every type and constant for ever.
    with binding.create_context() as context, ExitStack() as stack:
        try:
            module = stack.enter_context(binding.parse_assembly(text, context))
            module.verify()
        except RuntimeError as error:
            raise CompileError(f"LLVM refused a kernel: {error}") from None
        module.data_layout = str(machine.target_data)
        return getattr(machine, method)(module)


def object_code(text: str, target: Target, is_absolute: bool = False) -> bytes:
    """With `is_absolute`, the code holds whole addresses, and so reaches far data without a GOT."""
    return bytes(_emit(text, target, "emit_object", is_absolute))


def assembly(text: str, target: Target) -> str:
    return str(_emit(text, target, "emit_assembly"))
