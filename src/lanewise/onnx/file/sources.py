"""The forms in which a model may be given."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from lanewise.base.errors import DTypeError


def path_or_contents(source: Any) -> Path | bytes:
    if isinstance(source, str | os.PathLike):
        return Path(os.fsdecode(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "SerializeToString"):
        return bytes(source.SerializeToString())
    if isinstance(source, io.TextIOBase):
        raise DTypeError("source is a file of text; expected one that is opened with 'rb'")
    if hasattr(source, "read"):
        return _whole_file(source) or bytes(source.read())
    raise DTypeError(
        f"source is of type {type(source).__name__}; "
        "expected a path or bytes, a ModelProto or an open file"
    )


def _whole_file(file: Any) -> Path | None:
    """Its path, beside which its external data lies, if reading that gives the same bytes."""
    if type(file) in (io.BufferedReader, io.FileIO) and isinstance(file.name, str):
        with suppress(OSError):  # a pipe, or a file that has lost its name
            if file.tell() == 0 and os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
                return Path(file.name)
    return None
