"""Packs codes and their fields as `graph.blocks` describes, and takes such bytes apart again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.base.integers import ceil_div
from lanewise.graph.blocks import CHUNK, GROUP, LINE, PANEL, BlockFormat
from lanewise.runtime.memory.slabs import bytes_for_weights
from lanewise.runtime.memory.views import Array

_BATCH_BYTES = 1 << 18  # of codes that are packed at a time, so that they stay in cache
_EACH_BYTE = 0x0101_0101_0101_0101


def packed(format: BlockFormat, codes: Array, fields: Mapping[str, Array]) -> Array:
    """`[panel, record, byte]`. Each array has a row for each column. Signed codes are raised by
    half of their range."""
    columns, depth = codes.shape
    panels, records = ceil_div(columns, PANEL), ceil_div(depth, format.span)
    out = bytes_for_weights(panels * records * format.record_bytes).reshape(panels, records, -1)
    for name, field in format.fields.items():
        numbers = _padded(fields[name].astype(field.dtype, copy=False), records * field.length)
        place = out[..., field.start : field.stop].view(field.dtype)
        by_record = numbers.reshape(panels, PANEL, records, field.length).transpose(0, 2, 3, 1)
        place.reshape(by_record.shape)[...] = by_record
    lines = out[..., format.codes_start :].view("<u4")
    lines = lines.reshape(panels, records, format.span // CHUNK, format.bits, PANEL)
    step = max(1, _BATCH_BYTES // (PANEL * depth))
    for first in range(0, panels, step):
        batch = _unsigned(codes[first * PANEL : (first + step) * PANEL], format.bits)
        _pack_codes(format.bits, _padded(batch, records * format.span), lines[first : first + step])
    return out


def _padded(rows: Array, length: int) -> Array:
    missing = -len(rows) % PANEL, length - rows.shape[1]
    return np.pad(rows, [(0, n) for n in missing]) if any(missing) else rows


def _unsigned(codes: Array, bits: int) -> Array:
    half = 1 << bits - 1 if codes.dtype.kind == "i" else 0
    raised = np.ascontiguousarray(codes).view(np.uint8)
    raised = raised + np.uint8(half) if half else raised
    if bits < 8 and raised.max() >> bits:
        raise ArgumentError(
            f"values holds {codes[raised >> bits > 0][0]}; expected from {-half} to "
            f"{(1 << bits) - 1 - half}, which fit in {bits} bits"
        )
    return raised


def _pack_codes(bits: int, codes: Array, lines: Array) -> None:
    def put(words: Array, place: Array) -> None:
        by_column = words.reshape(len(place), PANEL, *place.shape[1:-1])
        place[...] = np.moveaxis(by_column, 1, -1)

    if bits == 8:
        put(codes.view("<u4"), lines)
        return
    pairs, extra = codes.view("<u8"), bits - 4  # of groups
    low = pairs & np.uint64(15 * _EACH_BYTE) if extra else pairs
    put(low | low >> np.uint64(28), lines[..., :4, :])
    if extra:
        high = (pairs ^ low) >> np.uint64(4)
        high = (high | high >> np.uint64(32 - extra)).astype("<u4").reshape(-1, 4 // extra)
        joined = high[:, 0]
        for pair in range(1, 4 // extra):
            joined = joined | high[:, pair] << np.uint32(2 * extra * pair)
        put(joined, lines[..., 4:, :])


def unpacked(
    format: BlockFormat, panels: Any, pick: Callable[[Any], Any], words: Any = None
) -> tuple[Any, dict[str, Any]]:
    """The codes and the fields of some columns, with their padding, from an array or a Tensor.

    `pick` is given `[panel, column, ...]`, and makes the first two axes one. `words`, if given,
    are the panels as uint32, in which 4-bit codes are picked and spread faster.
    """

    def section(start: int, stop: int, size: int) -> Any:
        rows = panels[:, :, start:stop].reshape(*panels.shape[:2], -1, PANEL, size)
        return pick(rows.transpose(0, 3, 1, 2, 4))

    fields = {}
    for name, field in format.fields.items():
        size = field.dtype.itemsize
        parts = section(field.start, field.stop, size).astype(f"u{size}")
        number = parts[..., 0]
        for byte in range(1, size):
            number = number | parts[..., byte] << 8 * byte
        fields[name] = number.view(field.dtype).reshape(number.shape[0], -1)
    if words is not None and format.bits == 4:
        rows = words[:, :, format.codes_start // 4 :].reshape(*words.shape[:2], -1, PANEL)
        picked = pick(rows.transpose(0, 3, 1, 2)[..., None])
        places = np.array([0, 8, 16, 24, 4, 12, 20, 28], np.uint32)
        return (picked >> places & 15).astype(np.uint8).reshape(picked.shape[0], -1), fields
    lines = section(format.codes_start, format.record_bytes, LINE // PANEL)
    count = lines.shape[0]
    if format.bits == 8:
        return lines.reshape(count, -1), fields

    def spread(words: Any, bits: int) -> Any:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
        return (words[:, :, :, None] >> shifts & (1 << bits) - 1).reshape(count, -1)

    lines = lines.reshape(count, -1, format.bits, GROUP)
    codes = spread(lines[:, :, :4], 4)
    if format.bits > 4:
        codes = codes | spread(lines[:, :, 4:], format.bits - 4) << 4
    return codes, fields
