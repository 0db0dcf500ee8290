"""Gathers along one axis. Source and indices are seen in the result's shape, each with stride 0
along the other's axes, and an index moves the source by `axis_stride` bytes."""

from __future__ import annotations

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
    "indices holds {culprit}, which is out of range; "
    "expected at least -{axis_size} and less than {axis_size}, the size of x along the axis"
)


@dataclass(frozen=True)
class TakeSpec:
    source: Operand
    indices: Operand
    epilogue: Epilogue
    rank: int
    schedule: RowSchedule

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("take"), self.rank
        starts, extents = task_box(b, rank)
        source = self.source.declare(b, "x", rank).at(starts)
        indices = self.indices.declare(b, "indices", rank).at(starts)
        epilogue = self.epilogue.declare(b, rank, target).at(starts)
        writer = RowWriter(b, epilogue.formula, self.schedule, target)
        with walk(b, extents[:-1]) as place:
            source, indices, epilogue = source.at(place), indices.at(place), epilogue.at(place)
            if self.indices.access is Access.BROADCAST:
                row = picked(source, indices).at(())
                writer.write([row, *epilogue.operands], epilogue.outputs, extents[-1])
            else:
                with b.range(extents[-1], step=GATHERED, never_empty=True) as first:
                    count = b.let(ops.minimum(extents[-1] - first, GATHERED))
                    row = _gathered(source.moved(-1, first), indices.moved(-1, first), count)
                    here = epilogue.moved(-1, first).at(())
                    writer.write([row, *here.operands], here.outputs, count)
        if self.schedule.streams:
            b.add(Fence())
        return b.finish()


def picked(source: Cursor, indices: Cursor) -> Cursor:
    """`source`, moved by the index under `indices`. The kernel fails if that is out of range."""
    b = source.b
    size = b.integer("axis_size")
    position = given = b.let(ops.cast(indices.load(1), I64))
    if indices.operand.type.is_signed:
        position = b.let(position + (size & position >> 63))
    with b.when(ops.cast(position, U64) >= ops.cast(size, U64)):
        b.store(b.pointer("culprit"), given)
        b.add(Fail(OUT_OF_RANGE))
    return source.shifted(position * b.integer("axis_stride"))


def _gathered(source: Cursor, indices: Cursor, count: Expr) -> Cursor:
    b, type = source.b, source.operand.type
    source, indices = source.at(()), indices.at(())
    with b.range(count, never_empty=True) as i:
        element = picked(source.moved(-1, i), indices.moved(-1, i)).load(1)
        b.store(SCRATCH + i * type.bytes, element)
    return Cursor(b, Operand(type, Access.DENSE), SCRATCH, (index(type.bytes),))
