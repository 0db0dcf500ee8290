"""GPU kernels as PTX or SPIR-V, which need no device: in memory, on disk, or compiled anew."""

from __future__ import annotations

import marshal
import struct
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from lanewise.base.counters import counters
from lanewise.base.frozen import NamedTuple
from lanewise.ir.gpu.statements import local_memory
from lanewise.ir.types import Type
from lanewise.runtime.cache import disk_cache, fingerprint
from lanewise.runtime.steps import KernelSpec
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.target import Target

if TYPE_CHECKING:
    from lanewise.codegen.gpu.pipeline import GpuModule

MOST_KERNELS = 512  # that are kept although nothing may use them again
_MARSHAL_VERSION = 4


class GpuSpec(KernelSpec, Protocol):
    @property
    def threads(self) -> int:
        """In a work-group."""


class _Code(NamedTuple):
    name: str
    parameters: tuple[tuple[str, bool], ...]  # each one's name, and whether it is a pointer
    signature: str  # in the letters of `struct`; a pointer is "Pq", a buffer and an offset
    local_bytes: int
    uses_f64: bool
    rules: tuple[str, ...]
    code: bytes


class GpuKernel:
    _code_sizes = counters.code_sizes  # held here, since a module's globals go first at exit

    def __init__(self, spec: GpuSpec, target: Target) -> None:
        self.spec, self.target = spec, target
        self.key = fingerprint.kernel_key(spec, target)
        self.functions: dict[object, Any] = {}  # by device
        code = self._obtain()
        self.name, self.parameters, self.signature = code.name, code.parameters, code.signature
        self.local_bytes, self.uses_f64 = code.local_bytes, code.uses_f64
        self.rules, self.code, self.code_size = code.rules, code.code, len(code.code)
        self._code_sizes[id(self)] = self.code_size

    def __del__(self) -> None:
        self._code_sizes.pop(id(self), None)

    @property
    def parameter_bytes(self) -> int:
        return struct.calcsize(self.signature)

    def lowered(self) -> GpuModule:
        from lanewise.codegen.gpu.pipeline import lower_gpu

        spec, is_greedy = self.spec, getattr(self.spec, "is_greedy_for_registers", False)
        with compile_lock:
            return lower_gpu(spec.build(self.target), self.target, spec.threads, is_greedy)

    def assembly(self) -> str:
        """PTX, or SPIR-V as text."""
        with compile_lock:
            return self.lowered().assembly()

    def _obtain(self) -> _Code:
        stored = disk_cache.read(self.key)
        if stored is not None:
            counters.loaded += 1
            return _Code(*marshal.loads(stored))
        module = self.lowered()
        kernel = module.selected
        code = _Code(
            kernel.name,
            tuple((p.attr, p.type.is_pointer) for p in kernel.parameters),
            "".join(_letters(p.type) for p in kernel.parameters),
            local_memory(kernel)[1],
            "double" in module.llvm,
            module.rules,
            module.code(),
        )
        counters.compiled += 1
        disk_cache.write(self.key, marshal.dumps(tuple(code), _MARSHAL_VERSION))
        return code


def _letters(type: Type) -> str:
    if type.is_pointer:
        return "Pq"
    letter = {16: "h", 32: "i", 64: "q"}[type.bits]
    return letter if type.is_signed else letter.upper()


@lru_cache(maxsize=MOST_KERNELS)
def gpu_kernel(spec: Any, target: Target) -> GpuKernel:
    with compile_lock:
        return GpuKernel(spec, target)
