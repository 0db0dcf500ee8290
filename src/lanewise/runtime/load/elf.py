"""Reads the little-endian, 64-bit ELF object files that LLVM writes."""

from __future__ import annotations

import struct
from collections import namedtuple
from collections.abc import Iterator

X86_64, AARCH64 = 62, 183
WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4  # a section's flags
UNDEFINED = 0  # a symbol's section
_SYMBOL_TABLE, _RELOCATIONS, _WITHOUT_CONTENT = 2, 4, 8

Section = namedtuple("Section", "name type flags address offset size link info alignment entry")
Symbol = namedtuple("Symbol", "name section value")
Relocation = namedtuple("Relocation", "section offset type symbol addend")


def is_elf(data: bytes) -> bool:
    return data.startswith(b"\x7fELF\x02\x01")


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        (self.machine,) = struct.unpack_from("<H", data, 18)
        (start,) = struct.unpack_from("<Q", data, 40)
        size, count, self._names = struct.unpack_from("<HHH", data, 58)
        headers = data[start : start + size * count]
        self.sections = list(map(Section._make, struct.iter_unpack("<IIQQQQIIQQ", headers)))

    def content(self, section: Section) -> bytes:
        if section.type == _WITHOUT_CONTENT:
            return bytes(section.size)
        return self._data[section.offset : section.offset + section.size]

    def name_of(self, section: Section) -> str:
        return self._string(self._names, section.name)

    def symbols(self) -> list[Symbol]:
        (table,) = (section for section in self.sections if section.type == _SYMBOL_TABLE)
        return [
            Symbol(self._string(table.link, name), section, value)
            for name, _, _, section, value, _ in struct.iter_unpack("<IBBHQQ", self.content(table))
        ]

    def relocations(self) -> Iterator[Relocation]:
        for section in self.sections:
            if section.type == _RELOCATIONS:
                for fields in struct.iter_unpack("<QIIq", self.content(section)):
                    yield Relocation(section.info, *fields)

    def _string(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return self._data[start : self._data.index(b"\0", start)].decode()
