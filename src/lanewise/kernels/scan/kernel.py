"""Combines the elements of each line in order, so a running sum of positive terms never falls.

The operands are seen without the scanned axis, and vectors run across neighbouring lines.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F64
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.functions import function_named
from lanewise.kernels.operands import Operand
from lanewise.targets.target import Target


@dataclass(frozen=True)
class ScanSpec:
    function: str
    source: Operand
    output: Operand
    rank: int
    lanes: int
    is_ragged: bool  # whether the last vector of lines may be partial
    keeps_last: bool
    follows_zero: bool

    def build(self, target: Target) -> Kernel:
        b, element = Builder("scan"), self.source.type
        # In f64, so that the error does not grow with the length.
        wide = F64 if element.is_float else element
        starts, extents = task_box(b, self.rank)
        source = self.source.declare(b, "x", self.rank).at(starts)
        output = self.output.declare(b, "y", self.rank).at(starts)
        with walk(b, extents[:-1]) as place, b.range(extents[-1], step=self.lanes) as column:
            x, y = source.at([*place, column]), output.at([*place, column])
            count = b.let(ops.minimum(extents[-1] - column, self.lanes)) if self.is_ragged else None
            first = b.let(x.load(self.lanes, count))
            first = b.let(first + 0) if self.follows_zero else first
            if not self.keeps_last:
                y.store(first, count)
            with b.loop(b.integer("length"), start=1, carry=[ops.cast(first, wide)]) as loop:
                term = x.shifted(loop.counter * b.integer("x_step")).load(self.lanes, count)
                combine = function_named(self.function).build
                loop.next = [b.let(combine(loop.carried[0], ops.cast(term, wide), target))]
                if not self.keeps_last:
                    y.shifted(loop.counter * b.integer("y_step")).store(
                        ops.cast(loop.next[0], element), count
                    )
            if self.keeps_last:
                y.store(ops.cast(loop.results[0], element), count)
        return b.finish()
