"""Windows' security descriptors: one for private files, and who may write under any other."""

from __future__ import annotations

import ctypes
import struct
import sys
from functools import cache

from lanewise.runtime.system import win32

assert sys.platform == "win32"

_TOKEN_USER = 1
_OWNER_AND_ACCESS_LIST = 0x1 | 0x4
_LARGEST_DESCRIPTOR = 66 << 10  # an access list has under 64 KiB
# The system and the administrators can take over any file, so nothing is gained by doubting them.
_SYSTEM, _ADMINISTRATORS, _OWNER_RIGHTS = "S-1-5-18", "S-1-5-32-544", "S-1-3-4"
_ALLOWS, _DENIES = 0, 1  # types of an access list's entry
_ONLY_FOR_CHILDREN = 0x8
# To write or append data, to change the access list or the owner, and the generic rights.
_WRITING = 0x2 | 0x4 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000


class _Attributes(ctypes.Structure):
    _fields_ = (
        ("length", ctypes.c_uint32),
        ("descriptor", ctypes.c_void_p),
        ("is_inherited", ctypes.c_int32),
    )


@cache
def user() -> str:
    answer = win32.buffer(256)  # a pointer and flags, then the identifier that it points at
    size = ctypes.byref(ctypes.c_uint32())
    win32.call("GetTokenInformation", win32.THIS_TOKEN, _TOKEN_USER, answer, len(answer), size)
    return _identifier(answer.raw, struct.unpack_from("<Q", answer)[0] - ctypes.addressof(answer))


@cache
def private_attributes() -> object:
    """For a new file or folder of this user's, which inherits no rights from its parent."""
    text = f"O:{user()}D:P(A;OICI;FA;;;{user()})(A;OICI;FA;;;{_SYSTEM})"
    descriptor = ctypes.c_void_p()
    convert = "ConvertStringSecurityDescriptorToSecurityDescriptorW"
    win32.call(convert, text, 1, ctypes.byref(descriptor), None)
    return ctypes.pointer(_Attributes(ctypes.sizeof(_Attributes), descriptor, False))


def descriptor_of(handle: int) -> bytes:
    answer, size = win32.buffer(_LARGEST_DESCRIPTOR), ctypes.byref(ctypes.c_uint32())
    win32.call("GetKernelObjectSecurity", handle, _OWNER_AND_ACCESS_LIST, answer, len(answer), size)
    return answer.raw


def only_we_may_write(descriptor: bytes) -> bool:
    trusted = {user(), _SYSTEM, _ADMINISTRATORS}
    owner, access_list = struct.unpack_from("<4xI8xI", descriptor)
    # Without a list, as on FAT, everybody may do everything.
    if not owner or not access_list or _identifier(descriptor, owner) not in trusted:
        return False
    (count,) = struct.unpack_from("<4xH", descriptor, access_list)
    entry = access_list + 8
    for _ in range(count):
        kind, flags, size, rights = struct.unpack_from("<BBHI", descriptor, entry)
        grants = kind != _DENIES and rights & _WRITING and not flags & _ONLY_FOR_CHILDREN
        if grants and (
            kind != _ALLOWS or _identifier(descriptor, entry + 8) not in trusted | {_OWNER_RIGHTS}
        ):
            return False
        entry += size
    return True


def _identifier(data: bytes, start: int) -> str:
    """A security identifier, in its usual spelling."""
    revision, count = data[start : start + 2]
    authority = int.from_bytes(data[start + 2 : start + 8])
    parts = struct.unpack_from(f"<{count}I", data, start + 8)
    return "-".join(map(str, ("S", revision, authority, *parts)))
