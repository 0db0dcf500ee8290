"""Makes object code executable.

On Linux and Windows this is done here. Importing LLVM would take longer than all else that
a process with a warm cache does, and its linker never frees the last kilobytes of a kernel.
Anything that this loader does not know goes to LLVM's linker.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from lanewise.base.errors import CompileError, OutOfMemoryError
from lanewise.base.integers import round_up
from lanewise.runtime.load import elf
from lanewise.runtime.load.relocations import CALLEE, RELOCATIONS, SLOT, STUB_CODE, STUB_SIZE
from lanewise.runtime.system.current import system
from lanewise.runtime.system.libc import address_of

_ARM_BRANCH_REACH = 128 << 20


def load(
    code: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None
) -> tuple[list[int], object]:
    """The addresses of `exports`, and an object that keeps them valid.

    A symbol that the code lacks is looked for in `imports`, then in the process.
    """
    if system.loads_elf and elf.is_elf(code) and len(code) < _ARM_BRANCH_REACH:
        file = elf.ObjectFile(code)
        sections = _loaded_sections(file)
        if _is_simple(file, sections):
            return _link(file, sections, exports, imports or {})
    from lanewise.runtime.load import orc

    return orc.link(code, exports, imports or {})


def _loaded_sections(file: elf.ObjectFile) -> dict[int, elf.Section]:
    return {
        index: section
        for index, section in enumerate(file.sections)
        if section.flags & elf.ALLOCATED and file.name_of(section) != ".eh_frame"
    }


def _is_simple(file: elf.ObjectFile, sections: Mapping[int, elf.Section]) -> bool:
    known = RELOCATIONS.get(file.machine)
    return (
        known is not None
        and not any(section.flags & elf.WRITABLE for section in sections.values())
        and all(entry.type in known for entry in file.relocations() if entry.section in sections)
    )


def _link(
    file: elf.ObjectFile,
    sections: Mapping[int, elf.Section],
    exports: Sequence[str],
    imports: Mapping[str, int],
) -> tuple[list[int], object]:
    symbols = file.symbols()
    size = len(symbols) * STUB_SIZE  # the image starts with a stub for each symbol
    starts = {}
    for index, section in sections.items():
        starts[index] = round_up(size, max(section.alignment, 64))
        size = starts[index] + section.size
    try:
        pages = system.allocate_pages(size)
    except OSError as error:
        raise OutOfMemoryError(f"out of memory for {size:,} bytes of code: {error}") from None
    base, image = address_of(pages), memoryview(pages).cast("B")
    for index, section in sections.items():
        image[starts[index] : starts[index] + section.size] = file.content(section)

    addresses = {}
    for number, symbol in enumerate(symbols):
        if symbol.section in starts:
            addresses[number] = base + starts[symbol.section] + symbol.value
        elif symbol.section == elf.UNDEFINED and symbol.name:
            addresses[number] = _resolve(symbol.name, imports)
        stub = (STUB_CODE[file.machine], addresses.get(number, 0))
        struct.pack_into("<8sQ", image, number * STUB_SIZE, *stub)

    for entry in file.relocations():
        if entry.section in starts:
            refers_to, patch = RELOCATIONS[file.machine][entry.type]
            address = addresses[entry.symbol]
            if refers_to == SLOT:
                address = base + entry.symbol * STUB_SIZE + 8
            elif refers_to == CALLEE and symbols[entry.symbol].section == elf.UNDEFINED:
                address = base + entry.symbol * STUB_SIZE
            offset = starts[entry.section] + entry.offset
            patch(image, offset, base + offset, address + entry.addend)

    system.make_executable(base, size)
    by_name = {symbols[number].name: address for number, address in addresses.items()}
    return [by_name[name] for name in exports], pages


def _resolve(name: str, imports: Mapping[str, int]) -> int:
    address = imports.get(name) or system.symbol_address(name)
    if address is None:
        raise CompileError(f"a kernel could not be linked: it calls {name}, which is missing")
    return address
