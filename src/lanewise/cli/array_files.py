"""The files that `lanewise run` reads and writes."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Mapping

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.onnx.file.downloads import HEAD_BYTES, failed_download
from lanewise.runtime.memory.views import Array
from lanewise.runtime.system.files import is_pipe_or_device, replacing


def read_arrays(path: str) -> dict[str, Array]:
    with open(path, "rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        if fault := failed_download(file.read(HEAD_BYTES)):
            raise ArgumentError(f"{path} {fault}")
        try:
            with zipfile.ZipFile(file) as members, np.lib.npyio.NpzFile(file) as archive:
                # NumPy stops where a header says, which if damaged may be short of the checksum.
                if member := members.testzip():
                    raise zipfile.BadZipFile(f"{member} is damaged")
                arrays = dict(archive)
        except Exception as error:  # zipfile, each decompressor and NumPy's parser have their own
            reason = " ".join(str(error).split()) or type(error).__name__
            raise ArgumentError(
                f"{path} cannot be read ({reason}); expected a file that np.savez wrote"
            ) from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ArgumentError(
                f"{path} holds {name!r}, which is no array; expected a file that np.savez wrote"
            )
    return arrays


def check_output(flag: str, path: str, sources: Mapping[str, str]) -> None:
    """Refuses a path where writing would fail, or destroy another file of the run."""
    if os.path.isdir(path):
        raise ArgumentError(f"{flag} is {path}, a folder; expected the name of a file")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ArgumentError(
            f"{flag} is {path}, whose folder does not exist; expected one that does"
        )
    if is_pipe_or_device(path):
        return
    for source, role in sources.items():
        if _is_same_file(path, source):
            raise ArgumentError(
                f"{flag} is {path}, {role}, which would be overwritten; expected another file"
            )


def _is_same_file(first: str, second: str) -> bool:
    """Either may be yet to be written."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return len({os.path.normcase(os.path.realpath(each)) for each in (first, second)}) == 1


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """As np.savez, whose own parameters would clash with an output named `file`."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            # The format has no bfloat16, and f32 holds each of its values.
            stored = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, allow_pickle=False)
