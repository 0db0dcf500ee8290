"""Runs the real machine code of the targets beyond AVX2, on CPUs that Bochs emulates.

    with running_in_bochs(), lw.options(target="avx512_vnni"):
        lw.matmul(a, b)

Calls take their usual way, but each step of such a target is one job for Bochs, which runs its
tasks in order. Only the pages of the step's buffers are mapped there. A fault, or a write outside
those buffers, raises `GuestError`. Denormals are never flushed.
"""

import ctypes
import functools
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache, compiled, resolver
from lanewise.runtime.cache import kernel_cache
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, Temporary
from lanewise.runtime.native import program, records
from lanewise.runtime.system.libc import address_of
from lanewise.targets import host
from lanewise.targets.table import target_named
from support.bochs_errata import with_detours
from support.bochs_machine import PAGE, Call, GuestError, Machine, require_bochs

MODELS = {  # for each target the oldest CPU that has it, so that a newer instruction faults
    "avx2_vnni": "arrow_lake",
    "avx512": "corei7_skylake_x",
    "avx512_vnni": "corei7_icelake_u",
    "avx512_bf16": "sapphire_rapids",
}
_DETOUR_BYTES = 16 << 20
_WORDS = ctypes.POINTER(ctypes.c_uint64)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, _WORDS, _WORDS, ctypes.c_int64, ctypes.c_uint64)


def _extent(view, expected):
    """The bytes of a view's buffer, from the address that the view's offset is added to."""
    if isinstance(view.buffer, Temporary):
        return 0, view.buffer.size
    if not isinstance(view.buffer, Argument):
        return 0, view.buffer.array.nbytes
    argument = expected[view.buffer.index]
    return argument.extent() if isinstance(argument, Layout) else (0, argument.dtype.itemsize)


def _code_pages(kernel, taken):
    """The kernel's pages as Bochs needs them, and its detours in pages that are not `taken`."""
    address, size = address_of(kernel._memory), len(kernel._memory)
    start = address & -PAGE
    code = ctypes.string_at(start, (address + size - start + PAGE - 1) & -PAGE)
    far = start + _DETOUR_BYTES
    while any(far <= page < far + _DETOUR_BYTES for page in taken):
        far += _DETOUR_BYTES
    code, detours = with_detours(code, far - start)
    return {
        base + at: data[at : at + PAGE].ljust(PAGE, b"\0")
        for base, data in ((start, code), (far, detours))
        for at in range(0, len(data), PAGE)
    }


def _run_on_copies(machine, call, kernel, spans):
    """Copies the pages that `spans` meet to the machine, and the spans' changed bytes back."""
    inside = {}
    for start, stop in spans:
        for page in range(start & -PAGE, stop if start < stop else 0, PAGE):
            mask = inside.setdefault(page, np.zeros(PAGE, bool))
            mask[max(start - page, 0) : stop - page] = True
    before = {page: ctypes.string_at(page, PAGE) for page in inside}
    code = _code_pages(kernel, taken=before)
    status, after = machine.run(call, before | code)
    if any(after.pop(page) != data for page, data in code.items()):
        raise GuestError("the kernel wrote outside its buffers")
    for page, data in after.items():
        if data != before[page]:
            new = np.frombuffer(data, np.uint8)
            changed = new != np.frombuffer(before[page], np.uint8)
            if (changed & ~inside[page]).any():
                raise GuestError("the kernel wrote outside its buffers")
            ours = np.frombuffer((ctypes.c_char * PAGE).from_address(page), np.uint8)
            ours[changed] = new[changed]
    return status


def _run_step(machine, step, kernel, expected, words, buffers, scratch):
    spans = [(scratch, scratch + step.scratch_bytes)]
    count = buffer_count = 0
    for name, is_pointer in kernel.parameters:
        if is_pointer:
            view = step.arguments[name]
            base = (buffers[words[count]] + words[count + 1] - int(view.offset)) % 2**64
            spans.append([base + int(end) for end in _extent(view, expected)])
            buffer_count = max(buffer_count, words[count] + 1)
        count += 1 + is_pointer
    words, buffers = (ctypes.cast(table, ctypes.c_void_p).value or 0 for table in (words, buffers))
    spans += [(words, words + 8 * count), (buffers, buffers + 8 * buffer_count)]
    call = Call(kernel.address, words, buffers, int(step.tasks), scratch)
    return _run_on_copies(machine, call, kernel, spans)


def _forget_plans_and_kernels():
    cache.clear()
    kernel_cache.clear_memory_cache()


@contextmanager
def running_in_bochs():
    """Gives the list of the kernels that have run there, which grows."""
    pack_step, fail = program.Tables._step, program.NativeProgram.fail
    ran, errors, cleanup = [], [], ExitStack()

    @functools.cache
    def booted(model):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        return cleanup.enter_context(closing(Machine(model, folder)))

    def pack_emulated_step(tables, step, kernel):
        record = pack_step(tables, step, kernel)
        if kernel.target.name not in MODELS:
            return record
        machine = booted(MODELS[kernel.target.name])
        expected = (*tables._kept[0], *tables.outputs)

        @_KERNEL
        def all_tasks(words, buffers, task, scratch):
            try:
                ran.append(kernel)
                return _run_step(machine, step, kernel, expected, words, buffers, scratch)
            except BaseException as error:  # ctypes would print it and go on
                errors.append(error)
                return 1

        tables._kept.append(all_tasks)
        fields = dict(zip(records.STEP.offsets, record, strict=True))
        address = ctypes.cast(all_tasks, ctypes.c_void_p).value
        return records.STEP.pack(**fields | {"kernel": address, "tasks": 1, "threads": 1})

    def raise_guest_error(self, *arguments):
        if errors:
            raise errors.pop()
        fail(self, *arguments)

    require_bochs()
    with cleanup, pytest.MonkeyPatch.context() as patch:
        patch.setattr(program.Tables, "_step", pack_emulated_step)
        patch.setattr(program.NativeProgram, "fail", raise_guest_error)
        patch.setattr(host, "emulates_all", True)
        patch.setattr(resolver, "can_bind", lambda options: False)  # the binder writes other tables
        _forget_plans_and_kernels()
        try:
            yield ran
        finally:
            _forget_plans_and_kernels()


@contextmanager
def tuned_target(name, tune):
    """The target as a host of the kind `tune` compiles for it: LLVM's code depends on that."""
    with pytest.MonkeyPatch.context() as patch, lw.options(target=name):
        patch.setattr(compiled, "target_named", lambda n: replace(target_named(n), tune=tune))
        cache.clear()
        try:
            yield
        finally:
            cache.clear()


def rules_of(kernels):
    return {rule for kernel in kernels for rule in kernel.rules}
