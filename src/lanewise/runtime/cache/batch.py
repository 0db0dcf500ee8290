"""Obtains many kernels at once, and compiles them on several cores where that pays."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TYPE_CHECKING

from lanewise.base.counters import counters
from lanewise.base.frozen import NamedTuple
from lanewise.runtime.cache import kernel_cache
from lanewise.runtime.cache.kernel_cache import CompiledKernel
from lanewise.runtime.system.current import system
from lanewise.runtime.system.locks import compile_lock

if TYPE_CHECKING:
    from lanewise.runtime.cache.machine_code import MachineCode
    from lanewise.runtime.steps import KernelSpec
    from lanewise.targets.target import Target

KERNELS_PER_PROCESS = 6  # starting a worker takes about as long as compiling this many
_MOST_PROCESSES = 12  # each loads NumPy and LLVM


class Obtained(NamedTuple):
    spec: KernelSpec
    kernel: CompiledKernel | Exception  # or why it could not be built
    is_new: bool  # whether it was compiled, since no cache held it
    seconds: float  # that this process spent on it


def compile_all(
    specs: Iterable[KernelSpec],
    target: Target,
    threads: int,
    progress: Callable[[int, int], object] | None = None,
) -> list[Obtained]:
    """Makes `compiled_kernel` find these kernels in memory, for as long as the result is held.

    At most `threads` processes compile, this one among them. `progress(done, total)` counts the
    kernels that no cache held, and is called on this thread as each is finished.
    """
    results = []
    with compile_lock:
        missing: dict[KernelSpec, None] = {}
        for spec in specs:
            found = _attempt(kernel_cache.cached_kernel, spec, target)
            if found is None:
                missing[spec] = None
            else:
                results.append(found)
        with closing(_work(list(missing), target, threads)) as work:
            for done, (spec, code) in enumerate(work, 1):
                made = _attempt(kernel_cache.compiled_kernel, spec, target, code)
                assert made is not None
                results.append(made)
                if progress is not None:
                    progress(done, len(missing))
    return results


def _attempt(
    obtain: Callable[..., CompiledKernel | None], spec: KernelSpec, *arguments: object
) -> Obtained | None:
    started, before = time.perf_counter(), counters.compiled
    kernel: CompiledKernel | Exception | None
    try:
        kernel = obtain(spec, *arguments)
    except Exception as error:
        kernel = error
    seconds = time.perf_counter() - started
    return None if kernel is None else Obtained(spec, kernel, counters.compiled > before, seconds)


def _work(
    specs: list[KernelSpec], target: Target, threads: int
) -> Generator[tuple[KernelSpec, MachineCode | None], None, None]:
    """Each spec once, with its code if a worker has compiled it."""
    processes = min(threads, len(specs) // KERNELS_PER_PROCESS, _MOST_PROCESSES)
    if processes > 1 and not target.is_gpu and (cpus := len(system.allowed_cpus())) > 1:
        from lanewise.runtime.cache.workers import shared_with_workers

        yield from shared_with_workers(specs, target, min(processes, cpus) - 1)
    else:
        yield from ((spec, None) for spec in specs)
