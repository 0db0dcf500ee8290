"""Gathers. Source and indices are seen in the result's shape, and each index moves the source
along an axis of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH, Fail, Fence, Kernel
from lanewise.ir.types import I64, U64
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target

GATHERED = 512  # elements at a time, in scratch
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
            else:
                with b.range(extents[-1], step=GATHERED, never_empty=True) as first:
                    count = b.let(ops.minimum(extents[-1] - first, GATHERED))
                    row = _gathered(source, varying, first, count)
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
        size = b.integer(f"axis_size{number}")
        position = given = b.let(ops.cast(cursor.moved(-1, column).load(1), I64))
        if cursor.operand.type.is_signed:
            position = b.let(position + (size & position >> 63))
        with b.when(ops.cast(position, U64) >= ops.cast(size, U64)):
            b.store(b.pointer(f"culprit{number}"), given)
            b.add(Fail(OUT_OF_RANGE.replace("#", str(number))))
        array = array.shifted(position * b.integer(f"axis_stride{number}"))
    return array


def _gathered(source: Cursor, indices: Mapping[int, Cursor], first: Expr, count: Expr) -> Cursor:
    b, type = source.b, source.operand.type
    source = source.moved(-1, first).at(())
    indices = {number: each.moved(-1, first).at(()) for number, each in indices.items()}
    with b.range(count, never_empty=True) as i:
        b.store(SCRATCH + i * type.bytes, picked(source.moved(-1, i), indices, i).load(1))
    return Cursor(b, Operand(type, Access.DENSE), SCRATCH, (index(type.bytes),))
