"""Writes values into an array, at an index for each of some axes.

The array and the indices are seen in the values' shape. Tasks divide the axes along which the
array's own position moves, and each walks the others in order. So the last of equal indices wins,
and a sum has the same order on any number of threads.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import Kernel
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Cursor, Operand
from lanewise.kernels.take.indices import declared_indices, for_each_picked, picked_by_row
from lanewise.targets.target import Target


@dataclass(frozen=True)
class ScatterSpec:
    indices: tuple[Operand, ...]
    copy: Epilogue  # from the values to the array. A second operand is the array too.
    rank: int
    schedule: RowSchedule | None  # None where elements are written one by one

    def build(self, target: Target) -> Kernel:
        b = Builder("scatter")
        starts, extents = task_box(b, self.rank)
        indices = declared_indices(b, self.indices, starts)
        copy = self.copy.declare(b, self.rank, target).at(starts)
        (values, *old), (array,) = copy.operands, copy.outputs
        with walk(b, extents[:-1]) as place:
            row, varying = picked_by_row(array.at(place), indices, place)
            source = values.at(place)

            def write(element: Cursor, column: Expr) -> None:
                given = [source.moved(-1, column).load(1), *[element.load(1) for _ in old]]
                element.store(*apply_formula(copy.formula, given, target))

            if self.schedule is None:
                for_each_picked(row, varying, index(0), extents[-1], write, target)
            else:
                writer = RowWriter(b, copy.formula, self.schedule, target)
                writer.write([source, *[row] * len(old)], [row], extents[-1])
        return b.finish()
