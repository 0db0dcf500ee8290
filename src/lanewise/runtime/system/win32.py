"""The Windows API, through prototypes that no other library shares."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

assert sys.platform == "win32"

THIS_PROCESS, THIS_THREAD, THIS_TOKEN = -1, -2, -4  # handles that need no opening
_SEARCH_SYSTEM32 = 0x800
_TYPES = {
    "p": ctypes.c_void_p,  # a pointer or a handle
    "s": ctypes.c_wchar_p,
    "z": ctypes.c_size_t,
    "d": ctypes.c_uint32,  # also a BOOL
    "w": ctypes.c_uint16,
}
# Of each function: its result, then its parameters.
_PROTOTYPES = {
    "kernel32": {
        "CloseHandle": "d p",
        "CreateDirectoryW": "d sp",
        "CreateFileW": "p sddpddp",
        "CreatePipe": "d pppd",
        "CreateThread": "p pzppdp",
        "FlushInstructionCache": "d ppz",
        "GetActiveProcessorCount": "d w",
        "GetActiveProcessorGroupCount": "w ",
        "GetLogicalProcessorInformationEx": "d dpp",
        "GetProcessAffinityMask": "d ppp",
        "GetThreadGroupAffinity": "d pp",
        "GlobalMemoryStatusEx": "d p",
        "IsProcessorFeaturePresent": "d d",
        "K32GetProcessMemoryInfo": "d ppd",
        "QueryInformationJobObject": "d pdpdp",
        "SetNamedPipeHandleState": "d pppp",
        "SetThreadGroupAffinity": "d ppp",
        "VirtualAlloc": "p pzdd",
        "VirtualFree": "d pzd",
        "VirtualProtect": "d pzdp",
    },
    "advapi32": {
        "ConvertStringSecurityDescriptorToSecurityDescriptorW": "d sdpp",
        "GetKernelObjectSecurity": "d pdpdp",
        "GetTokenInformation": "d pdpdp",
    },
}


@cache
def library(name: str) -> ctypes.WinDLL:
    return ctypes.WinDLL(name, use_last_error=True, winmode=_SEARCH_SYSTEM32)


@cache
def _function(name: str) -> Any:
    (home,) = (home for home, prototypes in _PROTOTYPES.items() if name in prototypes)
    result, parameters = _PROTOTYPES[home][name].split(" ")
    function = library(home)[name]
    function.restype, function.argtypes = _TYPES[result], [_TYPES[each] for each in parameters]
    return function


def attempt(name: str, *arguments: Any) -> int:
    """The function's result, which is 0 if it has failed."""
    result = _function(name)(*arguments) or 0
    return 0 if result == ctypes.c_void_p(-1).value else result  # INVALID_HANDLE_VALUE


def call(name: str, *arguments: Any) -> int:
    if result := attempt(name, *arguments):
        return result
    raise ctypes.WinError(ctypes.get_last_error())


def buffer(size: int) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(size)
