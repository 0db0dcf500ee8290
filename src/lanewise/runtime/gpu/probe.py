"""Proves that a driver runs our code, and its own saved binaries, before either is trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import Error
from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.ir import ops
from lanewise.ir.expr import const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.gpu.statements import Coordinate
from lanewise.ir.statements import Kernel
from lanewise.ir.types import U16, U32, U64
from lanewise.runtime.cache.gpu_kernels import GpuKernel, gpu_kernel
from lanewise.runtime.gpu.device import Device, Function, GroupShape
from lanewise.targets.target import Target

# Each wide one follows a narrow one, so that wrong padding shifts it.
SCALARS = (
    ("first 16-bit scalar", U16, 0xA1B2),
    ("first 64-bit scalar", U64, 0xF1E2D3C4B5A69788),
    ("first 32-bit scalar", U32, 0xC3D4E5F6),
    ("second 16-bit scalar", U16, 0x1728),
    ("third 16-bit scalar", U16, 0x394A),
    ("second 32-bit scalar", U32, 0x5B6C7D8E),
    ("fourth 16-bit scalar", U16, 0x9FA0),
    ("second 64-bit scalar", U64, 0x0123456789ABCDEF),
)
WORD, WORD_OFFSET = 0x600DF00D, 8
GROUP: GroupShape = (4, 2, 1)
CHECKS = (
    *(name for name, _, _ in SCALARS),
    "word behind the pointer",
    *(f"work-group's size along {axis}" for axis in "xyz"),
)
_THREADS = math.prod(GROUP)
_NOT_RUN, _FAILED, _PASSED = 0, 0xFA110000, 0x9A55ED00  # a failure's low bits name the checks


class Verdict(NamedTuple):
    failure: str | None  # of our PTX or SPIR-V: then the device is not used
    native_failure: str | None = None  # of the reloaded binary: then binaries are not cached
    native_format: str = "other"


@dataclass(frozen=True)
class ProbeSpec:
    threads: int = _THREADS

    def build(self, target: Target) -> Kernel:
        b = GpuBuilder("probe")
        # The verdict's pointer comes first, where no mistake in padding can move it.
        verdicts = b.pointer("verdicts")
        wrong = [
            ops.ne(b.integer(f"scalar{i}", type), value)
            for i, (_, type, value) in enumerate(SCALARS)
        ]
        word = b.pointer("word")
        x, y = (b.locate(Coordinate.THREAD, axis) for axis in (0, 1))
        place = verdicts + wide((y * GROUP[0] + x) % _THREADS) * 4
        b.store(place, const(U32, _FAILED))
        # With shifted parameters the pointer is garbage too, and must not be followed.
        mask = sum((ops.cast(bad, U32) << bit for bit, bad in enumerate(wrong)), const(U32, 0))
        (found,) = b.branch(
            ops.eq(mask, 0), lambda: [b.load(U32, word)], lambda: [const(U32, WORD)]
        )
        sizes = [ops.ne(b.locate(Coordinate.GROUP_SIZE, a), size) for a, size in enumerate(GROUP)]
        for bit, bad in enumerate([ops.ne(found, WORD), *sizes], len(SCALARS)):
            mask |= ops.cast(bad, U32) << bit
        b.store(place, ops.select(ops.eq(mask, 0), const(U32, _PASSED), mask | _FAILED))
        return b.finish()


def probe_kernel(device: Device) -> GpuKernel:
    return gpu_kernel(ProbeSpec(), device.target)


def probe(device: Device) -> Verdict:
    kernel = probe_kernel(device)
    step = f"building {device.code_format}"
    try:
        with device.active():
            function, binary = device.build(kernel)
            step = "launching the kernel"
            failure = _check(device, function)
    except Error as error:
        failure = f"{step} failed: {error}"
    if failure is not None:
        return Verdict(failure)
    if binary is None:
        return Verdict(None, "the driver gives no native binary")
    step = "reloading the native binary"
    try:
        with device.active():
            function = device.load(kernel, binary)
            step = "launching the native binary"
            failure = _check(device, function)
    except Error as error:
        failure = f"{step} failed: {error}"
    return Verdict(None, failure, native_format(binary))


def _check(device: Device, function: Function) -> str | None:
    stream = device.stream
    verdicts = np.full(2 * _THREADS, _NOT_RUN, np.uint32)
    words = np.array([~WORD & 0xFFFFFFFF] * 4, np.uint32)
    words[WORD_OFFSET // 4] = WORD
    buffers: list[Any] = []
    try:
        for data in (verdicts, words):
            buffers.append(device.allocate(data.nbytes, stream))
            device.upload(buffers[-1], data.view(np.uint8), stream)
        values = [buffers[0], 0, *(value for _, _, value in SCALARS), buffers[1], WORD_OFFSET]
        device.launch(function, values, 1, GROUP, stream)
        device.download(verdicts.view(np.uint8), buffers[0], stream)
    finally:
        for buffer in buffers:
            device.release(buffer, stream)
    return _failure(verdicts[:_THREADS].tolist())


def _failure(verdicts: Sequence[int]) -> str | None:
    for verdict in verdicts:
        if verdict & 0xFFFF0000 == _FAILED:
            names = [name for bit, name in enumerate(CHECKS) if verdict >> bit & 1]
            return f"the {' and the '.join(names)} arrived wrong" if names else "the kernel stopped"
    missing = sum(verdict != _PASSED for verdict in verdicts)
    return f"the verdicts of {missing} of {_THREADS} threads never arrived" if missing else None


def native_format(binary: bytes) -> str:
    """By the machine, or the type, in the ELF header."""
    if binary[:4] != b"\x7fELF":
        return "other"
    kind, machine = (int.from_bytes(binary[at : at + 2], "little") for at in (16, 18))
    if machine == 190:  # EM_CUDA
        return "cubin"
    return "zebin" if machine == 205 or kind == 0xFF12 else "other"  # EM_INTELGT, ET_ZEBIN_EXE
