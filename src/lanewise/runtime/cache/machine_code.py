"""Compiles a kernel's spec. The compiler is imported here, and only when it is needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise.base.frozen import NamedTuple
from lanewise.runtime.load import elf

if TYPE_CHECKING:
    from lanewise.runtime.steps import KernelSpec
    from lanewise.targets.target import Target


class MachineCode(NamedTuple):
    """A compiled kernel, as plain data that the disk cache can hold."""

    name: str
    parameters: tuple[tuple[str, bool], ...]  # each one's name, and whether it is a pointer
    failures: tuple[str, ...]
    rules: tuple[str, ...]
    size: int  # of the instructions alone
    object_code: bytes


def generate(spec: KernelSpec, target: Target) -> MachineCode:
    from lanewise.codegen import cpu, machine, pipeline

    kernel = spec.build(target)
    lowered = pipeline.lower(kernel, target)
    code = machine.object_code(lowered.llvm, target)
    parameters = tuple((p.attr, p.type.is_pointer) for p in kernel.parameters)
    failures = cpu.failure_messages(kernel)
    return MachineCode(kernel.name, parameters, failures, lowered.rules, text_size(code), code)


def assembly(spec: KernelSpec, target: Target) -> str:
    from lanewise.codegen import machine, pipeline

    return machine.assembly(pipeline.lower(spec.build(target), target).llvm, target)


def text_size(object_code: bytes) -> int:
    if elf.is_elf(object_code):
        sections = elf.ObjectFile(object_code).sections
        return sum(section.size for section in sections if section.flags & elf.EXECUTABLE)
    from llvmlite import binding

    with binding.ObjectFileRef.from_data(object_code) as file:
        return sum(section.size() for section in file.sections() if section.is_text())
