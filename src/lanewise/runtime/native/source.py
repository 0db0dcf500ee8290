"""Joins the .ll files into one LLVM module, spelling out the notation of records.py."""

from __future__ import annotations

import itertools
import re
from importlib.resources import files
from string import Template

from lanewise.runtime.native.records import CONSTANTS, RECORDS
from lanewise.runtime.system.current import system

# What tells the CPU that a thread is spinning.
_RELAX = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",  # `yield` does nothing on most cores
}
_FIELD = re.compile(r"(%(?:\w+_)?([a-z]+))->(\w+)")


def module_text(arch: str, triple: str) -> str:
    names = ["pool", "team", "memory", "entry", "binder"]
    names.append(f"fp_{arch if arch in _RELAX else 'other'}")
    texts = [_read("system", system.threads_file), *(_read("native", name) for name in names)]
    lines = [line.partition(";")[0] for text in texts for line in text.splitlines()]
    text = Template("\n".join(_with_field_addresses(lines))).substitute(
        CONSTANTS, RELAX=_RELAX.get(arch, ""), **system.threads_constants()
    )
    return f'target triple = "{triple}"\n{text}'


def _read(package: str, name: str) -> str:
    return files(f"lanewise.runtime.{package}").joinpath(f"{name}.ll").read_text("ascii")


def _with_field_addresses(lines: list[str]) -> list[str]:
    written: list[str] = []
    numbers = itertools.count()

    def address(field: re.Match[str]) -> str:
        base, record, name = field.groups()
        variable = f"{base}.{name}.{next(numbers)}"
        offset = RECORDS[record].offsets[name]
        written.append(f"  {variable} = getelementptr i8, ptr {base}, i64 {offset}")
        return variable

    for line in lines:
        written.append(_FIELD.sub(address, line))
    return written
