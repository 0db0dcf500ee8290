"""Runs x86's CPUID and XGETBV, from a few bytes of machine code. Importing LLVM takes 0.1 s."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from lanewise.runtime.system.current import system
from lanewise.runtime.system.libc import address_of

# A function of a pointer in rcx, to four words that stand for eax, ebx, ecx and edx.
_BEFORE = bytes.fromhex(
    "53"  # push rbx
    "4989c8"  # mov r8, rcx
    "418b00"  # mov eax, [r8]
    "418b4808"  # mov ecx, [r8 + 8]
)
_AFTER = bytes.fromhex(
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
_CPUID, _XGETBV = b"\x0f\xa2", b"\x0f\x01\xd0"
_STARTS = {_CPUID: 0, _XGETBV: 32}
_SIZE = 64
_Function = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_Registers = ctypes.c_uint32 * 4


@cache
def cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
    """eax, ebx, ecx and edx. Past its last leaf a CPU repeats another one, and this gives zeros."""
    return (0, 0, 0, 0) if leaf and leaf > cpuid(0, 0)[0] else _run(_CPUID, leaf, subleaf)


def saved_state() -> int:
    """XCR0: a bit for each kind of register that the system saves. It faults without OSXSAVE."""
    return _run(_XGETBV, 0, 0)[0]


def _run(instruction: bytes, eax: int, ecx: int) -> tuple[int, ...]:
    registers, code = _Registers(eax, 0, ecx, 0), _code()
    # rcx is the first argument on Windows, and the fourth elsewhere.
    _Function(address_of(code) + _STARTS[instruction])(registers, None, None, registers)
    return tuple(registers)


@cache
def _code() -> Any:
    pages = system.allocate_pages(_SIZE)
    for instruction, start in _STARTS.items():
        function = _BEFORE + instruction + _AFTER
        pages[start : start + len(function)] = function
    system.make_executable(address_of(pages), _SIZE)
    return pages
