"""The stencil kernel. Its code holds each different formula once, and a table says where to run it.

The table starts with a record for each buffer: its offset in scratch, and for each axis of the
tiles the bytes by which its indices move with the tile. Then comes a record for each patch:

    HEAD
    for each axis: AXIS
    for each operand, and then each output: array, offset, a stride for each axis, column stride

Scratch starts with the address of index 0 of each array, for the present tile.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, PTR, stored_type
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

WORD = I64.bytes
# A patch runs by its `routine` where a tile has at least `lanes` columns of it, and else by the
# `narrow` one. An index along the last axis stands for `run` columns.
HEAD = ("routine", "narrow", "lanes", "run", "aligns", "arrays")
AXIS = ("axis", "scale", "low", "high", "start", "stop")  # a Reach, and the patch's box


@dataclass(frozen=True)
class Routine:
    """A formula over rows. With one lane, it takes any strides."""

    formula: Formula
    lanes: int = 1
    operands: tuple[Operand, ...] = ()
    # For each operand, the one in its row whose register it shares, and the bytes from there.
    anchors: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class StencilSpec:
    routines: tuple[Routine, ...]
    pointers: int
    tile_rank: int
    rank: int  # of each patch, at least 2

    def build(self, target: Target) -> Kernel:
        b = Builder("stencil")
        starts, extents = task_box(b, self.tile_rank)
        bounds = b.allocate(2 * WORD * self.tile_rank)
        for axis, extent in enumerate(extents):
            starts[axis] = b.let(starts[axis] + b.integer(f"origin{axis}"))
            b.store(bounds + 2 * axis * WORD, starts[axis])
            b.store(bounds + (2 * axis + 1) * WORD, starts[axis] + extent)
        formulas = [routine.formula for routine in self.routines]
        addresses = b.allocate(WORD * max(len(f.inputs) + len(f.outputs) for f in formulas))
        first = self._place_arrays(b, starts)
        with b.loop(b.integer("patches"), carry=[first], never_empty=True) as loop:
            record = _PatchRecord(b, loop.carried[0], self.rank, addresses)
            with record.within(bounds) as (rows, columns):
                is_wide = columns >= record.field("lanes")
                chosen = b.let(ops.select(is_wide, record.field("routine"), record.field("narrow")))
                for number, routine in enumerate(self.routines):
                    with b.when(ops.eq(chosen, number)):
                        _run(routine, record, rows, columns, target)
            loop.next = [record.entry(record.field("arrays"))]
        return b.finish()

    def _place_arrays(self, b: Builder, starts: Sequence[Expr]) -> Expr:
        """Gives the first patch's record."""
        for number in range(self.pointers):
            b.store(SCRATCH + number * WORD, b.pointer(f"array{number}"))
        with b.loop(b.integer("buffers"), carry=[b.pointer("table")]) as loop:
            (record,) = loop.carried
            offset = b.load(I64, record)
            for axis, start in enumerate(starts, 1):
                offset -= start * b.load(I64, record + axis * WORD)
            b.store(SCRATCH + (loop.counter + self.pointers) * WORD, SCRATCH + offset)
            loop.next = [record + (1 + len(starts)) * WORD]
        return loop.results[0]


class _PatchRecord:
    def __init__(self, b: Builder, pointer: Expr, rank: int, addresses: Expr) -> None:
        self.b, self._pointer, self._rank, self._addresses = b, pointer, rank, addresses

    def field(self, name: str) -> Expr:
        return self._word(self._pointer, HEAD.index(name))

    def entry(self, array: Value) -> Expr:
        words = len(HEAD) + self._rank * len(AXIS) + index(array) * (self._rank + 3)
        return self._pointer + words * WORD

    def address(self, array: int) -> Expr:
        return self.b.load(PTR, self._addresses + array * WORD)

    def row_stride(self, array: int) -> Expr:
        return self._word(self.entry(array), self._rank)

    def column_stride(self, array: int) -> Expr:
        return self._word(self.entry(array), self._rank + 2)

    @contextmanager
    def within(self, bounds: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Loops over the planes that a tile needs of the patch. Gives their rows and columns."""
        b, starts, extents = self.b, [], []
        for axis in range(self._rank):
            first = len(HEAD) + axis * len(AXIS)
            words = [self._word(self._pointer, first + i) for i in range(len(AXIS))]
            along, scale, low, high, start, stop = words
            begin, end = (self._word(bounds, 2 * along + i) * scale for i in (0, 1))
            starts.append(b.let(ops.maximum(start, begin + low)))
            extents.append(b.let(ops.minimum(stop, end + high) - starts[-1]))
        shortest = extents[0]
        for extent in extents[1:]:
            shortest = ops.minimum(shortest, extent)
        with b.when(shortest > 0), places(b, starts, extents[:-2]) as outer:
            with b.range(self.field("arrays"), never_empty=True) as array:
                entry = b.let(self.entry(array))
                offset = self._word(entry, 1)
                for axis, at in enumerate([*outer, *starts[-2:]], 2):
                    offset += at * self._word(entry, axis)
                base = b.load(PTR, SCRATCH + self._word(entry, 0) * WORD)
                b.store(self._addresses + array * WORD, base + offset)
            yield extents[-2], b.let(extents[-1] * self.field("run"))

    def _word(self, pointer: Expr, number: Value) -> Expr:
        return self.b.load(I64, pointer + number * WORD)


def _run(routine: Routine, record: _PatchRecord, rows: Expr, columns: Expr, target: Target) -> None:
    b, formula, lanes = record.b, routine.formula, routine.lanes
    inputs, dtypes = len(formula.inputs), formula.dtypes
    types = [stored_type(dtypes[number]) for number in (*range(inputs), *formula.outputs)]
    if lanes == 1:
        operands = [Operand(type, Access.STRIDED) for type in types]
    else:
        operands = [*routine.operands, *[Operand(type, Access.DENSE) for type in types[inputs:]]]
    anchors = [*routine.anchors, *[(i, 0) for i in range(len(routine.anchors), len(types))]]
    own = sorted({anchor for anchor, _ in anchors})
    strides = [
        record.column_stride(i) if each.access is Access.STRIDED and not each.step else _fixed(each)
        for i, each in enumerate(operands)
    ]
    with b.loop(rows, carry=list(map(record.address, own)), never_empty=True) as loop:
        pointers = dict(zip(own, loop.carried, strict=True))
        cursors = [
            Cursor(b, operand, pointers[anchor] + offset, (stride,))
            for operand, (anchor, offset), stride in zip(operands, anchors, strides, strict=True)
        ]
        fixed = {
            i: b.let(cursor.load(lanes))
            for i, cursor in enumerate(cursors)
            if cursor.operand.access is Access.BROADCAST
        }
        with _columns(record, cursors[inputs], columns, lanes) as column:
            here = [cursor.moved(-1, column) for cursor in cursors]
            loaded = _with_neighbours(routine, here[:inputs], target) | fixed
            values = [loaded[i] if i in loaded else here[i].load(lanes) for i in range(inputs)]
            results = list(map(b.let, apply_formula(formula, values, target)))
            for output, result in zip(here[inputs:], results, strict=True):
                output.store(broadcast(result, lanes))
        loop.next = [pointer + record.row_stride(i) for i, pointer in pointers.items()]


def shares_loads(operand: Operand, target: Target) -> bool:
    """Whether a shuffle beats a load with an offset, since that would span two cache lines."""
    is_dense = operand.access is Access.DENSE
    return is_dense and operand.type.bytes >= 4 and target.vector_bytes == CACHE_LINE


def _with_neighbours(
    routine: Routine, cursors: Sequence[Cursor], target: Target
) -> dict[int, Expr]:
    """By their number, the operands that share registers with the middle one of their row."""
    values: dict[int, Expr] = {}
    rows: dict[int, list[tuple[int, int]]] = {}
    for number, (anchor, offset) in enumerate(routine.anchors):
        operand = cursors[number].operand
        if shares_loads(operand, target):
            rows.setdefault(anchor, []).append((offset // operand.type.bytes, number))
    for taps in map(sorted, rows.values()):
        centre, middle = taps[len(taps) // 2]
        width = target.lanes(cursors[middle].operand.type.bits)
        if routine.lanes < 2 * width:
            continue
        whole = cursors[middle].load(routine.lanes)
        for column, number in taps:
            parts = [
                ops.lanes_of(whole, at + column - centre, width)
                if 0 <= at + column - centre <= routine.lanes - width
                else cursors[number].moved(-1, at).load(width)
                for at in range(0, routine.lanes, width)
            ]
            values[number] = whole if column == centre else ops.concat(parts)
    return values


def _fixed(operand: Operand) -> Expr:
    return index((operand.step or operand.access is Access.DENSE) * operand.type.bytes)


@contextmanager
def _columns(record: _PatchRecord, output: Cursor, columns: Expr, lanes: int) -> Iterator[Expr]:
    """Where each vector of a row starts. The first and the last overlap their neighbours, so none
    needs a mask, and those between them are aligned."""
    b, size = record.b, output.operand.type.bytes
    if lanes == 1:
        with b.range(columns, never_empty=True) as column:
            yield column
        return
    mask = record.field("aligns") * (min(lanes * size, CACHE_LINE) - 1)
    start = -((ops.cast(output.pointer, I64) & mask) >> size.bit_length() - 1)
    last = b.let(columns - lanes)
    with b.loop(columns, start=start, step=lanes, carry=[index(0)], never_empty=True) as loop:
        yield loop.carried[0]
        loop.next = [ops.minimum(loop.counter + lanes, last)]
