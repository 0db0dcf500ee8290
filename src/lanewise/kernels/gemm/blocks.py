"""Multiplies by block-quantised weights of any format, with the target's usual micro-kernel.

That sums each block's products of activations and codes, exactly if the activations are bytes.
The sums are then scaled and added to f32 totals, which lie in memory and leave it all registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from lanewise.base.frozen import dataclass
from lanewise.graph.blocks import CHUNK, GROUP, LINE, PANEL, BlockFormat
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I8, I16, I32, U8, U32
from lanewise.kernels.gemm import Gemm, Tile
from lanewise.kernels.gemm.block_decoding import EACH_BYTE, ChunkPlace, ChunkReader
from lanewise.kernels.gemm.broadcast import BroadcastGemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.formats import FORMATS
from lanewise.kernels.gemm.short_sums import ShortSums
from lanewise.targets.target import Target

_LARGEST_BYTE = 127
_LEAST_MAGNITUDE = 0x0400_0000  # the bits of 2**-119, whose scale and its inverse are normal
_ROUNDER = 0x4B40_0000  # the bits of 1.5 * 2**23: a sum with it has the integer in its low bits
_TWO_TO_23 = 0x4B00_0000
_VECTORS_AT_ONCE = 4


@dataclass(frozen=True)
class BlockGemm:
    """The left operand is packed in *slots*, one for each chunk of a row. A slot holds the values,
    and then a word for each of `words`. A tile's slots lie chunk by chunk, and then row by row.

    A *part* is as much of a chunk as lies in one block.
    """

    format: BlockFormat
    inner: BroadcastGemm
    rows: int  # of a tile
    panels: int

    @property
    def lanes(self) -> int:
        return self.inner.lanes

    @property
    def rounds_left(self) -> bool:
        return self.inner.left is not F32

    @property
    def words(self) -> list[tuple[str, int]]:
        """By name and part: the activations' scale; the compensation term for a zero point that
        all blocks share; the sum of the bytes, for other zero points; and the activations' total,
        for offsets."""
        format, parts = self.format, range(self._parts)
        words = [("scale", 0)] * self.rounds_left
        # A matrix unit is selected only for products that are added to something.
        has_term = format.zero_point not in (None, self._lowered) or self.inner.ROWS_AT_ONCE == 2
        if self.rounds_left and has_term:
            words += [("term", part) for part in parts]
        if self.rounds_left and format.zero_point is None:
            words += [("sum", part) for part in parts]
        if format.offset:
            words += [("total", part) for part in parts]
        return words

    @property
    def slot_bytes(self) -> int:
        return CHUNK * self.inner.left.bytes + 4 * len(self.words)

    def pack_slot(self, b: Builder, x: Expr, slot: Expr) -> None:
        """`x` is a chunk of f32. If they are rounded, a NaN or an infinity gives the scale NaN."""
        scale = const(F32, 1)
        if self.rounds_left:
            magnitudes = ops.bitcast(x, I32) & I32.highest
            largest = ops.maximum(ops.reduce(Op.REDUCE_MAX, magnitudes), _LEAST_MAGNITUDE)
            largest = b.let(ops.bitcast(largest, F32))
            scale = b.let(largest / _LARGEST_BYTE + (largest - largest))
            rounder = ops.bitcast(const(I32, _ROUNDER), F32)
            x = b.let(ops.bitcast(ops.muladd(x, _LARGEST_BYTE / largest, rounder), I32) - _ROUNDER)
        values = ops.saturating_cast(x, self.inner.left) if self.rounds_left else x
        if self.inner.factor == 2:  # a group's even codes are parted from its odd ones
            values = ops.shuffle([values], (i & -4 | (0, 2, 1, 3)[i & 3] for i in range(CHUNK)))
        b.store(slot, values)
        steps = CHUNK // self._parts
        for name, part in self.words:
            total = ops.reduce(Op.REDUCE_ADD, ops.lanes_of(x, part * steps, steps))
            if name == "term":
                zero_point = self.format.zero_point
                word = total * (0 if zero_point is None else self._lowered - zero_point)
            elif name == "sum":
                word = ops.cast(total, F32)
            else:
                word = scale if name == "scale" else ops.cast(total, F32) * scale
            b.store(slot + self._word_offset(name, part), word)

    def accumulate(
        self,
        b: Builder,
        total_at: Callable[[int, int], Expr],
        slots: Expr,
        panels: Sequence[Expr],
        chunks: Expr,
        ahead: int,
    ) -> None:
        """Writes the products of a tile, and prefetches each panel so many bytes `ahead`.

        `total_at(row, panel)` is where 16 totals lie.
        """
        format, lanes = self.format, self.lanes
        vectors = [(p, column) for p in range(self.panels) for column in range(0, PANEL, lanes)]
        totals = [[total_at(r, p) + F32.bytes * c for p, c in vectors] for r in range(self.rows)]
        for row in totals:
            for at in row:
                b.store(at, const(F32.with_lanes(lanes), 0))
        mean_bytes = format.record_bytes * CHUNK // format.span
        with b.range(chunks, never_empty=True) as chunk:
            place = ChunkPlace(b, format, chunk)
            first = b.let(slots + chunk * (self.rows * self.slot_bytes))
            rows = [first + row * self.slot_bytes for row in range(self.rows)]
            position = b.let(chunk * mean_bytes)
            for start in range(0, len(vectors), _VECTORS_AT_ONCE):
                some = slice(start, start + _VECTORS_AT_ONCE)
                for panel in (panels[p] for p, column in vectors[some] if not column):
                    for offset in range(ahead, ahead + mean_bytes, LINE):
                        b.prefetch(panel + position + offset)
                readers = [ChunkReader(b, place, panels[p], c, lanes) for p, c in vectors[some]]
                for part in range(self._parts):
                    sums = self._sums(b, rows, readers, part)
                    self._add_scaled(b, sums, rows, readers, part, [row[some] for row in totals])

    @property
    def _parts(self) -> int:
        return max(1, CHUNK // self.format.block)

    @property
    def _lowered(self) -> int:
        """What is taken off the codes, so that they suit a unit that multiplies signed bytes."""
        return 128 if self.inner.weights.element is I8 and self.format.bits == 8 else 0

    def _word_offset(self, name: str, part: int) -> int:
        return CHUNK * self.inner.left.bytes + 4 * self.words.index((name, part))

    def _word(self, b: Builder, row: Expr, name: str, part: int = 0) -> Expr:
        word = b.load(I32 if name == "term" else F32, row + self._word_offset(name, part))
        return broadcast(word, self.lanes)

    def _sums(
        self, b: Builder, rows: Sequence[Expr], readers: Sequence[ChunkReader], part: int
    ) -> Tile:
        inner, width, steps = self.inner, len(readers), CHUNK // self._parts
        has_terms, is_short = ("term", part) in self.words, isinstance(inner, ShortSums)
        if has_terms and not is_short:
            sums = inner.start_from(b, [[self._word(b, row, "term", part)] * width for row in rows])
        else:
            sums = inner.zeros(b, len(rows), width)
        zeros = [self._raised_zero_point(b, reader, part) for reader in readers]
        for step in range(part * steps, (part + 1) * steps, inner.factor):
            weights = [
                b.let(self._weights(*each, step)) for each in zip(readers, zeros, strict=True)
            ]
            sums = inner.add_group(
                b, sums, [row + step * inner.left.bytes for row in rows], weights
            )
        return inner.read(b, sums)

    def _raised_zero_point(self, b: Builder, reader: ChunkReader, part: int) -> Expr:
        if self.rounds_left or self.format.zero_point is not None:
            return const(F32, 2**23 + (self.format.zero_point or 0))
        return b.let(reader.parameter("zero_point", part) + 2**23)

    def _weights(self, reader: ChunkReader, raised_zero_point: Expr, step: int) -> Expr:
        """The codes from `step` on, as the inner micro-kernel multiplies them."""
        group, byte = divmod(step, GROUP)
        words, factor = reader.group(group), self.inner.factor
        if factor == 2 * GROUP:
            words = ops.interleave([words, reader.group(group + 1)])
        if factor >= GROUP:
            lowered = words ^ self._lowered * EACH_BYTE if self._lowered else words
            return ops.bitcast(lowered, self.inner.weights.element)
        if factor == 2:
            pairs = ops.bitcast(words, U32.with_bits(16))
            return ops.bitcast(pairs >> 8 if byte else pairs & 0xFF, I16)
        codes = words >> 8 * byte & 0xFF
        if self.rounds_left:
            return ops.cast(codes, self.inner.left)
        return ops.bitcast(codes | _TWO_TO_23, F32) - raised_zero_point

    def _add_scaled(
        self,
        b: Builder,
        sums: Tile,
        rows: Sequence[Expr],
        readers: Sequence[ChunkReader],
        part: int,
        places: Sequence[Sequence[Expr]],
    ) -> None:
        names = {name for name, _ in self.words}
        names -= set() if isinstance(self.inner, ShortSums) else {"term"}
        scales = [reader.parameter("scale", part) for reader in readers]
        offsets = [reader.parameter("offset", part) for reader in readers if "total" in names]
        zero_points = [reader.parameter("zero_point", part) for reader in readers if "sum" in names]
        for row, row_sums, row_places in zip(rows, sums, places, strict=True):
            words = {n: self._word(b, row, n, 0 if n == "scale" else part) for n in sorted(names)}
            for vector, (x, at) in enumerate(zip(row_sums, row_places, strict=True)):
                x = ops.cast(x + words["term"] if "term" in names else x, F32)
                if zero_points:  # exact, as all these integers are below 2**24
                    x = ops.muladd(self._lowered - zero_points[vector], words["sum"], x)
                if self.rounds_left:
                    total = ops.muladd(x * scales[vector], words["scale"], b.load(x.type, at))
                else:
                    total = ops.muladd(x, scales[vector], b.load(x.type, at))
                if offsets:
                    total = ops.muladd(offsets[vector], words["total"], total)
                b.store(at, total)


@cache
def block_gemm_for(
    format: BlockFormat, rounds_left: bool, is_one_row: bool, target: Target
) -> BlockGemm:
    """One row of bytes takes a panel for each stream that a core should read. One of floats needs
    four vectors of sums, which would otherwise wait for each other."""
    inner = _byte_gemm(format, target, is_one_row) if rounds_left else gemm_for(F32, F32, target)
    assert isinstance(inner, BroadcastGemm)
    if is_one_row:
        panels = max(target.costs.streams, 1 if rounds_left else 4 * inner.lanes // PANEL)
        return BlockGemm(format, inner, 1, panels)
    panels = max(1, 2 * inner.lanes // PANEL)
    # Each vector needs a register for its packed codes, and one for the decoded ones.
    rows = (target.registers - 4) // (panels * PANEL // inner.lanes) - 2
    return BlockGemm(format, inner, min(8, max(2, rows // 2 * 2)), panels)


def _byte_gemm(format: BlockFormat, target: Target, is_one_row: bool) -> Gemm:
    """All give the same sums."""
    for codes in (I8, U8):
        gemm = gemm_for(I8, codes, target, pairs_rows=not is_one_row)
        if gemm.left is I8 and not gemm.flips_left:
            return gemm
    largest = (1 << format.bits) - 1
    if not target.sums_byte_pairs or format.bits == 8:
        return gemm
    is_short = min(format.block, CHUNK) // 2 * largest * _LARGEST_BYTE <= I16.highest
    kind = ShortSums if is_short else BroadcastGemm
    weights = replace(FORMATS[U8, I8], largest=largest)
    return kind(weights, I32, GROUP, gemm.lanes, gemm.vectors, gemm.registers)
