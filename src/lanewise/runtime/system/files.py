"""Writes a user's file so that an earlier one stays whole until the new one is."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from lanewise.runtime.system.current import system

_PATIENCE_SECONDS = 2  # with a program that has the file open


def is_pipe_or_device(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    if is_pipe_or_device(path):
        whole = io.BytesIO()  # zipfile needs true positions, which /dev/null does not give
        yield whole
        with open(path, "wb") as file:
            file.write(whole.getbuffer())
        return
    real = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(real), f".lanewise-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            if os.path.exists(real):
                os.close(os.open(real, os.O_WRONLY))  # renaming would ignore a read-only mode
                shutil.copymode(real, partial)
            yield file
        system.replace(partial, real, _PATIENCE_SECONDS)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(partial)
