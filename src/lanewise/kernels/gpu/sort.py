"""Sorts the rows of a matrix: tiles by a bitonic network in local memory, then merges of pairs.

An entry is a key, and in a sort of positions also the key's position, which breaks ties.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import I64, U32, Kind, Type
from lanewise.kernels.gpu.items import ItemSpec
from lanewise.kernels.gpu.search import bisected
from lanewise.kernels.operands import unravel
from lanewise.targets.gpu import GROUP_LIMIT
from lanewise.targets.target import Target

MERGED = 8  # entries that one thread of a merge writes
Entry = Sequence[Expr]


@dataclass(frozen=True)
class Entries:
    """The matrices `source0` and `destination0` hold elements, and those with a 1 i64 positions."""

    element: Type
    has_positions: bool

    @property
    def types(self) -> tuple[Type, ...]:
        key = self.element.with_kind(Kind.INT) if self.element.is_float else self.element
        return (key, U32) if self.has_positions else (key,)

    def key(self, b: GpuBuilder, row: Expr, column: Expr) -> Expr:
        """Floats become integers in their order, one to one. Negative NaNs wrap to the top."""
        bits = b.load(self.types[0], _element(b, "source0", row, column))
        return self._flipped(bits) - self._nans if self.element.is_float else bits

    def load(self, b: GpuBuilder, row: Expr, column: Expr) -> Entry:
        entry = [self.key(b, row, column)]
        if self.has_positions:
            entry.append(ops.cast(b.load(I64, _element(b, "source1", row, column)), U32))
        return entry

    def store(self, b: GpuBuilder, row: Expr, column: Expr, entry: Entry) -> None:
        bits = self._flipped(entry[0] + self._nans) if self.element.is_float else entry[0]
        for number, value in enumerate([bits, *map(wide, entry[1:])]):
            b.store(_element(b, f"destination{number}", row, column), value)

    @property
    def _nans(self) -> int:
        return (1 << (23 if self.element.bits == 32 else 52)) - 1

    def _flipped(self, bits: Expr) -> Expr:
        return bits ^ (bits >> bits.type.bits - 1 & bits.type.highest)


def _element(b: GpuBuilder, name: str, row: Expr, column: Expr) -> Expr:
    down, across = (b.integer(f"{name}_stride{axis}") for axis in (0, 1))
    return b.pointer(name) + wide(row) * down + wide(column) * across


def _chosen(condition: Expr, first: Entry, second: Entry) -> list[Expr]:
    return [ops.select(condition, *pair) for pair in zip(first, second, strict=True)]


@dataclass(frozen=True)
class TileSortSpec:
    """Each row is cut into `pieces` of `1 << span_bits` entries, and a tile holds whole pieces."""

    threads: ClassVar[int] = GROUP_LIMIT

    entries: Entries
    tile: int
    counter: Type

    def build(self, target: Target) -> Kernel:
        b, entries, types = GpuBuilder("sort_tiles"), self.entries, self.entries.types
        memories, thread = [b.local(self.tile * type.bytes) for type in types], b.thread()

        def read(slot: Expr) -> Entry:
            pairs = zip(types, memories, strict=True)
            return [b.load(type, memory + wide(slot * type.bytes)) for type, memory in pairs]

        def write(slot: Expr, entry: Entry) -> None:
            for memory, value in zip(memories, entry, strict=True):
                b.store(memory + wide(slot * value.type.bytes), value)

        for slot, row, column, exists in self._slots(b, thread):
            write(slot, [const(type, type.highest) for type in types])
            with b.when(exists):
                write(slot, [entries.key(b, row, column), ops.cast(column, U32)][: len(types)])
        b.barrier()
        with b.range(b.integer("span_bits", U32)) as level, b.range(level + 1) as stage:
            distance = b.let(const(U32, 1) << level - stage)
            # The first stage mirrors one half, so that every comparison sorts upwards.
            partner = b.let(ops.select(ops.eq(stage, 0), 2 * distance - 1, distance))
            for first in range(0, self.tile // 2, self.threads):
                pair = thread + first
                low = b.let(2 * pair - (pair & distance - 1))
                lower, upper = read(low), read(low ^ partner)
                swaps = upper[0] < lower[0]
                if entries.has_positions:
                    swaps |= ops.eq(upper[0], lower[0]) & (upper[1] < lower[1])
                write(low, _chosen(swaps, upper, lower))
                write(low ^ partner, _chosen(swaps, lower, upper))
            b.barrier()
        for slot, row, column, exists in self._slots(b, thread):
            with b.when(exists):
                entries.store(b, row, column, read(slot))
        return b.finish()

    def _slots(self, b: GpuBuilder, thread: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """A loop over this thread's slots, with the row and column of each, and if that exists."""
        bits = ops.cast(b.integer("span_bits", U32), self.counter)
        start = b.let(ops.cast(b.group(), self.counter) * self.tile)
        with b.range(const(U32, self.tile), step=self.threads) as first:
            place = start + ops.cast(first + thread, self.counter)
            row, piece = unravel(b, place >> bits, [b.integer("pieces", self.counter)])
            column = b.let((piece << bits) + (place - (place >> bits << bits)))
            rows, length = (b.integer(name, self.counter) for name in ("rows", "length"))
            yield first + thread, row, column, b.let((row < rows) & (column < length))


@dataclass(frozen=True)
class GpuMergeSpec(ItemSpec):
    """Merges neighbouring runs of `run` entries, a power of two. A thread finds by bisection how
    many entries of each run come before its own results."""

    entries: Entries

    def build(self, target: Target) -> Kernel:
        b, entries = GpuBuilder("merge"), self.entries
        run, length = (b.integer(name, self.grid.counter) for name in ("run", "length"))
        with self.grid.place(b) as (row, item):
            start = b.let(item * MERGED)
            before = b.let(start & 2 * run - 1)
            base = b.let(start - before)
            middle, end = (b.let(ops.minimum(base + run * n, length)) for n in (1, 2))
            mirror = b.let(start + middle)  # the sum of the two runs' positions
            left = bisected(
                b,
                ops.maximum(mirror, base + end) - end,
                ops.minimum(start, middle),
                lambda at: entries.key(b, row, at) <= entries.key(b, row, mirror - 1 - at),
            )
            heads = [left, b.let(mirror - left)]
            first, second = (entries.load(b, row, ops.minimum(at, length - 1)) for at in heads)
            count, stop = len(first), b.let(ops.minimum(start + MERGED, end))
            with b.loop(stop, start=start, carry=[*heads, *first, *second]) as loop:
                left, right, *held = loop.carried
                first, second = held[:count], held[count:]
                is_left = b.let((right >= end) | ((left < middle) & (first[0] <= second[0])))
                entries.store(b, row, loop.counter, _chosen(is_left, first, second))
                at = b.let(ops.select(is_left, left, right) + 1)
                new = entries.load(b, row, ops.minimum(at, length - 1))
                loop.next = _chosen(is_left, [at, right, *new, *second], [left, at, *first, *new])
        return b.finish()
