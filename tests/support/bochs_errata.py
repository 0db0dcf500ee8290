"""Steers machine code around the one error that Bochs 3.0 is known to have.

A one-byte displacement of vdpbf16ps counts in whole vectors, unless the operand is broadcast.
Bochs counts it in 4 bytes either way. So each such instruction becomes a jump to a copy of it
that has the same displacement in four bytes, which are never scaled.
"""

import re
import struct

_MAP_0F38 = bytes(n for n in range(256) if n & 0x0F == 0x02)
_W0_F3 = bytes(n for n in range(256) if n & 0x87 == 0x06)
_NO_BROADCAST = bytes(n for n in range(256) if not n & 0x10)
_SHORT_VDPBF16PS = re.compile(
    b"\x62[%s][%s][%s]\x52" % tuple(map(re.escape, (_MAP_0F38, _W0_F3, _NO_BROADCAST)))
    + rb"(?:[\x44\x4c\x54\x5c\x64\x6c\x74\x7c].|[\x40-\x7f]).",  # ModRM, maybe SIB, displacement
    re.DOTALL,
)
_PREFIX_LAST, _MODRM = 3, 5


def _jump(start, target):
    return struct.pack("<Bi", 0xE9, target - (start + 5))


def _with_long_displacement(instruction):
    vector_bytes = 16 << (instruction[_PREFIX_LAST] >> 5 & 3)
    (vectors,) = struct.unpack("b", instruction[-1:])
    head = bytearray(instruction[:-1])
    head[_MODRM] += 0x40
    return head + struct.pack("<i", vectors * vector_bytes)


def with_detours(code, distance):
    """The changed code, and the detours, which belong `distance` bytes after its start."""
    detours = bytearray()

    def divert(match):
        jump = _jump(match.start(), distance + len(detours))
        detours.extend(_with_long_displacement(match[0]))
        detours.extend(_jump(distance + len(detours), match.end()))
        return jump.ljust(len(match[0]), b"\xcc")

    return _SHORT_VDPBF16PS.sub(divert, code), bytes(detours)
