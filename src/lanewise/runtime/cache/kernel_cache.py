"""Finds a kernel in memory or on disk, or else compiles it."""

from __future__ import annotations

import marshal
from collections import OrderedDict
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from lanewise.base.counters import counters
from lanewise.runtime.cache import disk_cache, fingerprint, machine_code
from lanewise.runtime.cache.machine_code import MachineCode
from lanewise.runtime.load import loader
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.host import runs_here

if TYPE_CHECKING:
    from lanewise.runtime.steps import KernelSpec
    from lanewise.targets.target import Target

# Bounds on the kernels that are kept although nothing may use them again.
MOST_KERNELS = 512
MOST_CODE_BYTES = 32 << 20
_MARSHAL_VERSION = 4  # which every supported Python reads


class CompiledKernel:
    """Its code stays loaded as long as this object lives."""

    _code_sizes = counters.code_sizes  # held here, since a module's globals go first at exit

    def __init__(self, spec: KernelSpec, target: Target, code: MachineCode) -> None:
        self.spec, self.target = spec, target
        self.name, self.parameters, self.failures = code.name, code.parameters, code.failures
        self.rules, self.code_size = code.rules, code.size
        self.address = 0  # stays 0 where this host cannot run the code
        if runs_here(target):
            (self.address,), self._memory = loader.load(code.object_code, [code.name])
        self._code_sizes[id(self)] = code.size

    def __del__(self) -> None:
        self._code_sizes.pop(id(self), None)

    def assembly(self) -> str:
        with compile_lock:
            return machine_code.assembly(self.spec, self.target)


class _MemoryCache:
    """Knows every live kernel, and keeps the most recently asked for alive."""

    def __init__(self) -> None:
        self.live: WeakValueDictionary[object, CompiledKernel] = WeakValueDictionary()
        self._recent: OrderedDict[CompiledKernel, None] = OrderedDict()
        self._recent_bytes = 0

    def keep(self, kernel: CompiledKernel) -> None:
        if kernel in self._recent:
            self._recent.move_to_end(kernel)
            return
        self._recent[kernel] = None
        self._recent_bytes += kernel.code_size
        while len(self._recent) > 1 and (
            len(self._recent) > MOST_KERNELS or self._recent_bytes > MOST_CODE_BYTES
        ):
            self._recent_bytes -= self._recent.popitem(last=False)[0].code_size


_memory = _MemoryCache()


def compiled_kernel(
    spec: KernelSpec, target: Target, code: MachineCode | None = None
) -> CompiledKernel:
    """The kernel of `spec`, for any target on any host. `code` is what a worker has made of it."""
    with compile_lock:
        if target.is_gpu:
            from lanewise.runtime.cache.gpu_kernels import gpu_kernel

            return gpu_kernel(spec, target)  # type: ignore[return-value]
        kernel = _memory.live.get((spec, target))
        if kernel is None:
            code = _obtain(spec, target, code)
            kernel = _memory.live[spec, target] = CompiledKernel(spec, target, code)
        _memory.keep(kernel)
        return kernel


def cached_kernel(spec: KernelSpec, target: Target) -> CompiledKernel | None:
    """A CPU's kernel, if it is in memory or on disk."""
    with compile_lock:
        kernel = _memory.live.get((spec, target))
        if kernel is None:
            code = None if target.is_gpu else _stored(fingerprint.kernel_key(spec, target))
            if code is None:
                return None
            kernel = _memory.live[spec, target] = CompiledKernel(spec, target, code)
        _memory.keep(kernel)
        return kernel


def clear_memory_cache() -> None:
    """Forgets every kernel. Those that are in use stay loaded."""
    global _memory
    _memory = _MemoryCache()


def _stored(key: str) -> MachineCode | None:
    stored = disk_cache.read(key)
    if stored is None:
        return None
    counters.loaded += 1
    return MachineCode(*marshal.loads(stored))


def _obtain(spec: KernelSpec, target: Target, code: MachineCode | None) -> MachineCode:
    key = fingerprint.kernel_key(spec, target)
    if code is None:
        if (stored := _stored(key)) is not None:
            return stored
        code = machine_code.generate(spec, target)
    counters.compiled += 1
    disk_cache.write(key, marshal.dumps(tuple(code), _MARSHAL_VERSION))
    return code
