"""Keys of the disk cache: digests of all that a piece of compiled code depends on."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.frozen import field_names
from lanewise.base.version import VERSION
from lanewise.ir.types import Type
from lanewise.runtime.system.current import system

try:
    from _blake2 import blake2b  # what hashlib gives, without the time that loading OpenSSL takes
except ImportError:
    from hashlib import blake2b

if TYPE_CHECKING:
    from lanewise.runtime.steps import KernelSpec
    from lanewise.targets.target import Target

_PACKAGE = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
# No machine code depends on these packages, which `kernels` may not import. Reading them would take
# milliseconds of each start.
_ABOVE_KERNELS = frozenset({"schedule", "ops", "dispatch", "onnx", "torch", "llm", "cli"})


class _IndescribableError(Exception):
    """A value may hold more than its description would say."""


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=20).digest()


def key_of(*parts: object) -> str:
    """A key for plain data, under this source of Lanewise and these versions of what it uses."""
    return digest(_environment() + _describe(parts).encode()).hex()


def kernel_key(spec: KernelSpec, target: Target) -> str:
    """One of our own specs and our source determine the IR, which then need not be built."""
    with suppress(_IndescribableError):
        return key_of(spec, target)
    from lanewise.ir.printer import format_kernel

    return key_of(format_kernel(spec.build(target)), target)


def _describe(value: Any) -> str:
    kind = type(value)
    if value is None or kind in (bool, int, str, bytes):
        return repr(value)
    if kind is float:
        return f"float({struct.pack('<d', value).hex()})"
    if kind in (tuple, list):
        return f"({','.join(map(_describe, value))})"
    if kind is frozenset:
        return f"{{{','.join(sorted(map(_describe, value)))}}}"
    if isinstance(value, np.dtype):
        # One integer type may have two names, as C's int and long do on Windows.
        return f"dtype({value.str},{'' if value.kind in 'iu' else value.type.__name__})"
    if isinstance(value, np.generic):
        return f"{_describe(value.dtype)}({value.tobytes().hex()})"
    if kind is Type:
        return f"Type({value})"
    if kind.__module__.startswith("lanewise."):
        name = f"{kind.__module__}.{kind.__qualname__}"
        if isinstance(value, Enum):
            return f"{name}.{value.name}"
        if isinstance(value, tuple):
            return name + _describe(tuple(value))
        if hasattr(kind, "__dataclass_params__"):
            names = field_names(value.__class__)
            return name + _describe([getattr(value, field) for field in names])
    raise _IndescribableError


@cache
def _environment() -> bytes:
    import llvmlite  # only its version, which also fixes LLVM's: this does not load the library

    versions = (VERSION, llvmlite.__version__, np.__version__, sys.platform)
    return digest(repr(versions).encode() + source_digest(_PACKAGE, _ABOVE_KERNELS))


def source_digest(package: str, left_out: Collection[str] = ()) -> bytes:
    """Of the files' content and not their dates, so a cache outlives copying an installation."""
    total = blake2b(digest_size=20)
    if not os.path.isdir(package):
        total.update(_archived_checksums())
    for path in _source_files(package, left_out):
        total.update(path[len(package) :].encode(errors="replace") + b"\0")
        # File objects would double the time.
        descriptor = os.open(path, os.O_RDONLY | system.binary_flag)
        try:
            while chunk := os.read(descriptor, 1 << 16):
                total.update(chunk)
        finally:
            os.close(descriptor)
    return total.digest()


def _archived_checksums() -> bytes:
    """Of our files, if they are imported from a zip file. Two builds may share a version."""
    archive = getattr(__spec__.loader, "archive", None)
    if archive is None:
        return b""
    import zipfile

    with zipfile.ZipFile(archive) as opened:
        ours = [each for each in opened.infolist() if "lanewise" in each.filename.split("/")]
    return repr(sorted((each.filename, each.CRC) for each in ours)).encode()


def _source_files(folder: str, left_out: Collection[str] = ()) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name.endswith((".py", ".pyc", ".ll")) and entry.is_file():
            yield entry.path
        elif entry.is_dir() and entry.name != "__pycache__" and entry.name not in left_out:
            yield from _source_files(entry.path)
