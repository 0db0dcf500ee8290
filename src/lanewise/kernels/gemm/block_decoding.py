"""Reads a panel of block-quantised weights in IR, as its `BlockFormat` says."""

from __future__ import annotations

from lanewise.graph.blocks import CHUNK, GROUP, LINE, BlockFormat
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.types import F32, I32, U32, stored_type
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import quotient

EACH_BYTE = 0x0101_0101


class ChunkPlace:
    """Where a chunk's codes and fields lie in any panel."""

    def __init__(self, b: Builder, format: BlockFormat, chunk: Expr) -> None:
        self.format, chunks = format, format.span // CHUNK
        record = b.let(quotient(chunk, chunks))
        self.record = b.let(record * format.record_bytes)
        self.codes, self.block = self.record, None
        if chunks > 1:
            within = b.let(chunk - record * chunks)
            self.codes = b.let(self.record + within * format.chunk_bytes)
            if format.span > format.block:
                self.block = b.let(quotient(within * CHUNK, format.block))


class ChunkReader:
    """One vector of a panel's columns, from `column` on, in one chunk."""

    def __init__(self, b: Builder, place: ChunkPlace, panel: Expr, column: int, lanes: int) -> None:
        self.b, self.place, self.format = b, place, place.format
        self.panel, self.column, self.lanes = panel, column, lanes
        self._lines: dict[int, Expr] = {}

    def group(self, group: int) -> Expr:
        """A u32 for each column, whose bytes are the group's four codes."""
        bits = self.format.bits
        if bits == 8:
            return self._line(group)
        codes = self._line(group // 2) >> 4 * (group % 2) & 15 * EACH_BYTE
        if bits == 4:
            return codes
        line, shift = self.format.high_bits(group)
        high = self._line(line) << 4 - shift if shift < 4 else self._line(line) >> shift - 4
        return codes | high & ((1 << bits) - 16) * EACH_BYTE

    def parameter(self, name: str, part: int) -> Expr:
        """The f32 scale, zero point or offset of the chunk's first or second block."""
        numbers = self._field(name, part)
        if f"{name}_factor" in self.format.fields:
            numbers *= self._field(f"{name}_factor", 0)
        return self.b.let(numbers)

    def _line(self, line: int) -> Expr:
        if line not in self._lines:
            offset = self.format.codes_start + line * LINE + self.column * GROUP
            at = self.panel + self.place.codes + offset
            self._lines[line] = self.b.load(U32.with_lanes(self.lanes), at)
        return self._lines[line]

    def _field(self, name: str, part: int) -> Expr:
        field, at = self.format.fields[name], self.panel + self.place.record
        if field.length > 1 and self.place.block is not None:
            at += self.place.block * field.row_bytes
        at += field.start + part * field.row_bytes + self.column * field.dtype.itemsize
        numbers = self.b.load(stored_type(field.dtype).with_lanes(self.lanes), at)
        return widen(ops.cast(numbers, I32) if numbers.type.is_integer else numbers, F32)
