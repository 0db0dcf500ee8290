"""The relocations of position-independent code in the small code model, by the ELF ABIs."""

from __future__ import annotations

import struct
from collections.abc import Callable

from lanewise.runtime.load import elf

# What a relocation refers to: the symbol; a word that holds its address; or, for a call, a stub
# that jumps through that word if the symbol lies outside the object.
SYMBOL, SLOT, CALLEE = range(3)
# Takes the image, the offset of the place in it, the place's address and the address referred to.
Patch = Callable[[memoryview, int, int, int], None]

STUB_SIZE = 16  # 8 bytes of code, then the slot
STUB_CODE = {
    elf.X86_64: bytes.fromhex("ff2502000000cccc"),  # jmp *2(%rip)
    elf.AARCH64: struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
}


def _absolute(image: memoryview, offset: int, place: int, address: int) -> None:
    struct.pack_into("<Q", image, offset, address)


def _relative(layout: str) -> Patch:
    return lambda image, offset, place, address: struct.pack_into(
        layout, image, offset, address - place
    )


def _set_bits(image: memoryview, offset: int, bits: int) -> None:
    (instruction,) = struct.unpack_from("<I", image, offset)
    struct.pack_into("<I", image, offset, instruction | bits)


def _branch(image: memoryview, offset: int, place: int, address: int) -> None:
    _set_bits(image, offset, (address - place) >> 2 & 0x3FFFFFF)


def _page(image: memoryview, offset: int, place: int, address: int) -> None:
    pages = (address >> 12) - (place >> 12)
    _set_bits(image, offset, (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5)


def _within_page(access_bytes: int) -> Patch:
    return lambda image, offset, place, address: _set_bits(
        image, offset, (address & 0xFFF) // access_bytes << 10
    )


RELOCATIONS: dict[int, dict[int, tuple[int, Patch]]] = {
    elf.X86_64: {
        1: (SYMBOL, _absolute),  # 64
        2: (SYMBOL, _relative("<i")),  # PC32
        4: (CALLEE, _relative("<i")),  # PLT32
        9: (SLOT, _relative("<i")),  # GOTPCREL
        24: (SYMBOL, _relative("<q")),  # PC64
        41: (SLOT, _relative("<i")),  # GOTPCRELX
        42: (SLOT, _relative("<i")),  # REX_GOTPCRELX
    },
    elf.AARCH64: {
        257: (SYMBOL, _absolute),  # ABS64
        260: (SYMBOL, _relative("<q")),  # PREL64
        261: (SYMBOL, _relative("<i")),  # PREL32
        275: (SYMBOL, _page),  # ADR_PREL_PG_HI21
        277: (SYMBOL, _within_page(1)),  # ADD_ABS_LO12_NC
        278: (SYMBOL, _within_page(1)),  # LDST8_ABS_LO12_NC
        282: (CALLEE, _branch),  # JUMP26
        283: (CALLEE, _branch),  # CALL26
        284: (SYMBOL, _within_page(2)),  # LDST16_ABS_LO12_NC
        285: (SYMBOL, _within_page(4)),  # LDST32_ABS_LO12_NC
        286: (SYMBOL, _within_page(8)),  # LDST64_ABS_LO12_NC
        299: (SYMBOL, _within_page(16)),  # LDST128_ABS_LO12_NC
        311: (SLOT, _page),  # ADR_GOT_PAGE
        312: (SLOT, _within_page(8)),  # LD64_GOT_LO12_NC
    },
}
