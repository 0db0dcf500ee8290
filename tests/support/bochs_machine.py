"""A PC in Bochs that runs a kernel on copies of this process's pages, at their own addresses.

It has no BIOS, system or network. A job goes in as its disk, and comes back through the debugger.
"""

import platform
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from support.tools import missing, program

PAGE = 4096
_ROOT = Path(__file__).resolve().parents[2] / ".tools" / "x86"
_LIBRARIES = _ROOT / "usr/lib/x86_64-linux-gnu"
# This Bochs needs a newer glibc than the system's, so it starts through its own loader.
_LOADER = [_LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", _LIBRARIES]
_JOB = 2 << 20  # as in bochs_boot.s
_SECTOR = 512
_CYLINDERS = 128
_DISK_BYTES = _CYLINDERS * 16 * 63 * _SECTOR
_PRESENT, _WRITABLE, _LARGE = 1, 2, 0x80
_EXCEPTIONS = {0: "division error", 6: "invalid opcode", 13: "protection fault", 14: "page fault"}
_CONFIGURATION = """
display_library: term, options=hideIPS
plugin_ctrl: speaker=0, parallel=0, serial=0, gameport=0
sound: driver=dummy
pci: enabled=0
vga: extension=none, update_freq=1, realtime=0
cpu: model={model}, ips=1000000, reset_on_triple_fault=0
megs: 80
romimage: file=boot.rom
vgaromimage: file="{root}/usr/share/vgabios/vgabios.bin"
ata0-master: type=disk, path=disk, mode=flat, cylinders={cylinders}, heads=16, spt=63
magic_break: enabled=1
log: log
panic: action=fatal
"""


class GuestError(AssertionError):
    pass


class Call(NamedTuple):
    """The addresses of a kernel and of its arguments, and how many tasks to run."""

    kernel: int
    words: int
    buffers: int
    tasks: int
    scratch: int


class _Image:
    """Physical memory from `_JOB` up: a header, then pages and the tables that map them."""

    def __init__(self):
        self.data = bytearray(PAGE)
        self.root = self.append(bytes(PAGE))
        self._set(self._slot(0, level=1), _PRESENT | _WRITABLE | _LARGE)  # firmware and stack

    def append(self, page):
        self.data += page
        return len(self.data) - PAGE

    def map(self, address, page):
        offset = self.append(page)
        self._set(self._slot(address, level=0), _JOB + offset | _PRESENT | _WRITABLE)
        return offset

    def _set(self, slot, entry):
        struct.pack_into("<Q", self.data, slot, entry)

    def _slot(self, address, level):
        slot = self.root + (address >> 39 & 511) * 8
        for below in range(2, level - 1, -1):
            (entry,) = struct.unpack_from("<Q", self.data, slot)
            if not entry:
                entry = _JOB + self.append(bytes(PAGE)) | _PRESENT | _WRITABLE
                self._set(slot, entry)
            slot = (entry & -PAGE) - _JOB + (address >> 12 + 9 * below & 511) * 8
        return slot


def require_bochs():
    if platform.machine() != "x86_64":
        pytest.skip("the firmware is assembled by an x86-64 host's tools")
    if not (_ROOT / ".complete").exists():
        missing("Bochs 3.0")


class Machine:
    """Boots once, in `folder`, and then runs any number of jobs."""

    def __init__(self, model, folder):
        assembler, objcopy = program("as"), program("objcopy")
        self._folder = folder = Path(folder)
        source = Path(__file__).with_name("bochs_boot.s")
        subprocess.run([assembler, source, "-o", "boot.o"], cwd=folder, check=True)
        extract = [objcopy, "-O", "binary", "-j", ".text", "boot.o", "boot.rom"]
        subprocess.run(extract, cwd=folder, check=True)
        settings = _CONFIGURATION.format(model=model, root=_ROOT, cylinders=_CYLINDERS)
        (folder / "bochsrc").write_text(settings)
        with (folder / "disk").open("wb") as disk:
            disk.truncate(_DISK_BYTES)
        self._process = subprocess.Popen(
            [*_LOADER, _ROOT / "usr/bin/bochs-bin", "-q", "-debugger", "-f", "bochsrc"],
            cwd=folder,
            env={"TERM": "vt100", "LTDL_LIBRARY_PATH": _LIBRARIES / "bochs/plugins"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._command("continue", "Magic breakpoint")

    def close(self):
        self._process.kill()
        self._process.communicate()

    def run(self, call, pages):
        """The kernel's status, and `pages`, which are by address, as it left them."""
        image = _Image()
        offsets = {address: image.map(address, page) for address, page in pages.items()}
        size = len(image.data)
        assert size <= _DISK_BYTES, "the step's buffers are too large for the emulated machine"
        struct.pack_into("<7Q", image.data, 0, size // _SECTOR, _JOB + image.root, *call)
        with (self._folder / "disk").open("r+b") as disk:
            disk.write(image.data)
        self._command("continue", "Magic breakpoint")
        self._command(f'writemem "memory" {_JOB} {size}\ncalc 0x600d', "0x600d")
        memory = (self._folder / "memory").read_bytes()
        status, exception, address, instruction = struct.unpack_from("<4Q", memory, 56)
        if exception:
            name = _EXCEPTIONS.get(exception - 1, f"exception {exception - 1}")
            where = f" on {address:#x}" if name == "page fault" else ""
            raise GuestError(f"{name}{where}, {instruction - call.kernel:#x} into the kernel")
        return status, {address: memory[at : at + PAGE] for address, at in offsets.items()}

    def _command(self, command, answer):
        self._process.stdin.write(f"{command}\n".encode())
        self._process.stdin.flush()
        said = []
        for line in self._process.stdout:
            said.append(line.decode(errors="replace"))
            if answer in said[-1]:
                return
        raise GuestError(f"Bochs has ended:\n{''.join(said[-20:])}")
