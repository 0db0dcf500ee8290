"""Writes slices of values into an array, at indices along one axis.

Tasks divide the other axes, and each walks the indices in order. So the last of equal ones wins,
and a sum has the same order on any number of threads.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir.builder import Builder
from lanewise.ir.statements import Kernel
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Operand
from lanewise.kernels.take.kernel import picked
from lanewise.targets.target import Target


@dataclass(frozen=True)
class ScatterSpec:
    indices: Operand
    # From the first slice of the values to the first of the array. A second operand is that too.
    copy: Epilogue
    rank: int  # of a slice
    schedule: RowSchedule

    def build(self, target: Target) -> Kernel:
        b = Builder("scatter")
        starts, extents = task_box(b, self.rank)
        indices = self.indices.declare(b, "indices", 1)
        copy = self.copy.declare(b, self.rank, target).at(starts)
        (values, *old), (array,) = copy.operands, copy.outputs
        writer = RowWriter(b, copy.formula, self.schedule, target)
        with b.range(b.integer("count"), never_empty=True) as i:
            source = values.shifted(i * b.integer("values_stride"))
            destination = picked(array, indices.moved(0, i))
            with walk(b, extents[:-1]) as place:
                row = destination.at(place)
                writer.write([source.at(place), *[row] * len(old)], [row], extents[-1])
        return b.finish()
