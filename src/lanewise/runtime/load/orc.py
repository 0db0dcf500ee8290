"""Loads object code with LLVM's own linker."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from lanewise.base.errors import CompileError
from lanewise.runtime.system.current import system

_library_numbers = itertools.count()


@cache
def _linker() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The older RuntimeDyld may place sections too far apart for Arm, and then ends the process.
    return binding.create_lljit_compiler(use_jit_link=system.has_jit_link)


def link(
    code: bytes, symbols: Sequence[str], imports: Mapping[str, int]
) -> tuple[list[int], object]:
    """The addresses of `symbols`, and an object that keeps them valid."""
    from llvmlite import binding

    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, address in imports.items():
        library.import_symbol(symbol, address)
    for symbol in symbols:
        library.export_symbol(symbol)
    try:
        tracker = library.link(_linker(), f"lanewise{next(_library_numbers)}")
    except RuntimeError as error:
        raise CompileError(f"a kernel could not be linked: {error}") from None
    return [tracker[symbol] for symbol in symbols], tracker
