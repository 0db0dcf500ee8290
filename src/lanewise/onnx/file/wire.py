"""Protocol Buffers' wire format, read in place.

The onnx package would do this too, but importing it takes longer than loading a model, and it
holds each weight in memory three times on the way.
"""

from __future__ import annotations

import mmap
from typing import BinaryIO

from lanewise.onnx.structure import ModelError

Buffer = bytes | mmap.mmap
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def damaged(detail: str) -> ModelError:
    return ModelError(f"the file is truncated, damaged or not an ONNX model: {detail}")


def _varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    """An unsigned number, and the position after it."""
    value = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value & (1 << 64) - 1, at
        shift += 7
    raise damaged(f"the number before byte {at:,} does not end")


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)


class Message:
    """Fields by their numbers. Nested messages and long data are not touched until asked for."""

    __slots__ = ("_data", "_file", "_numbers", "_spans")

    def __init__(self, data: Buffer, file: BinaryIO | None, at: int, end: int) -> None:
        """`file` is the one that `data` maps, if any."""
        self._data, self._file = data, file
        self._numbers: dict[int, list[int]] = {}
        self._spans: dict[int, list[tuple[int, int]]] = {}
        while at < end:
            key = data[at]
            key, at = (key, at + 1) if key < 128 else _varint(data, at, end)
            field, kind = key >> 3, key & 7
            if field == 0 or kind not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
                raise damaged(f"no field starts at byte {at - 1:,}")
            if kind == _VARINT:
                value, at = _varint(data, at, end)
                self._numbers.setdefault(field, []).append(value)
                continue
            size = 8 if kind == _FIXED64 else 4
            if kind == _DELIMITED:
                size, at = _varint(data, at, end)
            if at + size > end:
                raise damaged(
                    f"the field at byte {at:,} has {size:,} bytes, and {end - at:,} follow"
                )
            self._spans.setdefault(field, []).append((at, at + size))
            at += size

    def has(self, field: int) -> bool:
        return field in self._spans or field in self._numbers

    def integer(self, field: int) -> int:
        return _signed(self._numbers.get(field, (0,))[-1])

    def integers(self, field: int) -> list[int]:
        values = list(self._numbers.get(field, ()))
        for at, end in self._spans.get(field, ()):
            while at < end:
                value, at = _varint(self._data, at, end)
                values.append(value)
        return list(map(_signed, values))

    def texts(self, field: int) -> list[str]:
        spans = self._spans.get(field, ())
        return [self._data[at:end].decode(errors="backslashreplace") for at, end in spans]

    def text(self, field: int) -> str:
        return self.texts(field)[-1] if field in self._spans else ""

    def messages(self, field: int) -> list[Message]:
        return [Message(self._data, self._file, *span) for span in self._spans.get(field, ())]

    def message(self, field: int) -> Message:
        """An empty one if the field is absent."""
        return Message(self._data, self._file, *self._spans.get(field, ((0, 0),))[-1])

    def size(self, field: int) -> int:
        """The bytes of a string, or of repeated numbers of a fixed width."""
        return sum(end - at for at, end in self._spans.get(field, ()))

    def contents(self, field: int) -> bytes:
        return b"".join([self._data[at:end] for at, end in self._spans.get(field, ())])

    def read_into(self, field: int, memory: memoryview) -> None:
        """Like `contents`, but a long field never enters this process's mapping of the file."""
        spans = self._spans.get(field, ())
        if self._file is None or len(spans) != 1 or len(memory) < mmap.PAGESIZE:
            memory[:] = self.contents(field)
        else:
            read_exactly(self._file, spans[0][0], memory)


def read_exactly(file: BinaryIO, offset: int, memory: memoryview) -> None:
    file.seek(offset)
    while len(memory):
        count = file.readinto(memory)  # type: ignore[attr-defined]
        if not count:
            raise damaged("it became shorter while it was read")
        memory = memory[count:]
