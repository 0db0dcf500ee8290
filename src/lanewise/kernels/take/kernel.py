"""Gathers. Source and indices are seen in the result's shape, and each index moves the source
along an axis of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Fail, Fence, Kernel
from lanewise.ir.types import BOOL, I64, U64
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target

GATHERED = 512  # elements at a time, in scratch
_MOST_LANES = 8
OUT_OF_RANGE = (
    "indices holds {culprit#}, which is out of range; "
    "expected at least -{axis_size#} and less than {axis_size#}, the size of x along the axis"
)


@dataclass(frozen=True)
class TakeSpec:
    source: Operand
    indices: tuple[Operand, ...]
    epilogue: Epilogue
    rank: int
    schedule: RowSchedule

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("take"), self.rank
        starts, extents = task_box(b, rank)
        source = self.source.declare(b, "x", rank).at(starts)
        indices = declared_indices(b, self.indices, starts)
        epilogue = self.epilogue.declare(b, rank, target).at(starts)
        writer = RowWriter(b, epilogue.formula, self.schedule, target)
        with walk(b, extents[:-1]) as place:
            source, varying = picked_by_row(source.at(place), indices, place)
            epilogue = epilogue.at(place)
            if not varying:
                writer.write([source, *epilogue.operands], epilogue.outputs, extents[-1])
            elif not epilogue.formula.terms and len(epilogue.outputs) == 1:
                _gather(source, varying, index(0), extents[-1], epilogue.outputs[0], target)
            else:
                type = self.source.type
                row = Cursor(b, Operand(type, Access.DENSE), SCRATCH, (index(type.bytes),))
                with b.range(extents[-1], step=GATHERED, never_empty=True) as first:
                    count = b.let(ops.minimum(extents[-1] - first, GATHERED))
                    _gather(source, varying, first, count, row, target)
                    here = epilogue.moved(-1, first).at(())
                    writer.write([row, *here.operands], here.outputs, count)
        if self.schedule.streams:
            b.add(Fence())
        return b.finish()


def declared_indices(
    b: Builder, indices: Sequence[Operand], starts: Sequence[Expr]
) -> list[Cursor]:
    """Adds the parameters that `index_arguments` binds."""
    return [
        each.declare(b, f"indices{n}", len(starts)).at(starts) for n, each in enumerate(indices)
    ]


def picked_by_row(
    array: Cursor, indices: Sequence[Cursor], place: Sequence[Expr]
) -> tuple[Cursor, dict[int, Cursor]]:
    """`array`, moved by the indices that one row shares, and the others by their numbers."""
    rows = dict(enumerate(each.at(place) for each in indices))
    shared = {n: each for n, each in rows.items() if each.operand.access is Access.BROADCAST}
    return picked(array, shared, index(0)).at(()), {n: rows[n] for n in rows if n not in shared}


def picked(array: Cursor, indices: Mapping[int, Cursor], column: Expr) -> Cursor:
    """`array`, moved by the indices in a column. The kernel fails if one is out of range."""
    b = array.b
    for number, cursor in indices.items():
        size, given = _size(b, number), cursor.moved(-1, column).load(1)
        position = b.let(_from_start(given, size))
        with b.when(ops.cast(position, U64) >= ops.cast(size, U64)):
            b.store(b.pointer(f"culprit{number}"), ops.cast(given, I64))
            b.add(Fail(OUT_OF_RANGE.replace("#", str(number))))
        array = array.shifted(position * b.integer(f"axis_stride{number}"))
    return array


def for_each_picked(
    row: Cursor,
    indices: Mapping[int, Cursor],
    first: Expr,
    count: Expr,
    visit: Callable[[Cursor, Expr], None],
    target: Target,
) -> None:
    """Calls `visit(element, i)` for the `count` columns from `first` on, in order.

    Vectors check the indices and make offsets of them. That leaves so few instructions for each
    element that many cache misses overlap.
    """
    b, lanes = row.b, min(target.lanes(64), _MOST_LANES)
    row, whole = row.moved(-1, first).at(()), index(0)
    indices = {number: each.moved(-1, first).at(()) for number, each in indices.items()}
    if lanes >= 4 and indices:
        whole, listed = b.let(count & -lanes), b.allocate(lanes * 8)
        ramp = b.let(ops.ramp(I64.with_lanes(lanes)) * row.strides[-1])
        with b.range(whole, step=lanes) as i:
            offsets, is_outside = ramp, const(BOOL.with_lanes(lanes), 0)
            for number, cursor in indices.items():
                positions = b.let(_from_start(cursor.moved(-1, i).load(lanes), _size(b, number)))
                offsets += positions * b.integer(f"axis_stride{number}")
                is_outside |= ops.cast(positions, U64) >= ops.cast(_size(b, number), U64)
            b.store(listed, offsets)
            with b.when(ops.ne(ops.mask_bits(is_outside), 0)):
                with b.range(lanes) as lane:
                    picked(row, indices, i + lane)  # which names the culprit
                b.add(Fail("an index changed while it was read; expected nothing to write to it"))
            for n in range(lanes):
                visit(row.moved(-1, i).shifted(b.load(I64, listed + n * 8)), i + n)
    with b.range(count, start=whole) as i:
        visit(picked(row.moved(-1, i), indices, i), i)


def _size(b: Builder, number: int) -> Expr:
    return b.integer(f"axis_size{number}")


def _from_start(indices: Expr, size: Expr) -> Expr:
    wide = ops.cast(indices, I64)
    return wide + (wide >> 63 & size) if indices.type.is_signed else wide


def _gather(
    source: Cursor,
    indices: Mapping[int, Cursor],
    first: Expr,
    count: Expr,
    to: Cursor,
    target: Target,
) -> None:
    def visit(element: Cursor, i: Expr) -> None:
        to.moved(-1, i).store(element.load(1))

    for_each_picked(source, indices, first, count, visit, target)
