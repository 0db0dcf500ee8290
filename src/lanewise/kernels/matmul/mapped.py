"""Computes a block of a product's operand, which is element-wise work, in the task's scratch."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Cursor, Operand
from lanewise.targets.target import Target


@dataclass(frozen=True)
class MappedOperand:
    """The sources have the operand's batch axes, and then its lines and their elements."""

    name: str  # left or right
    formula: Formula
    sources: tuple[Operand, ...]
    result: Operand
    schedule: RowSchedule
    by_columns: bool  # whether the lines are the matrix's columns

    def block(
        self,
        b: Builder,
        target: Target,
        batch: Sequence[Expr],
        corner: Sequence[Expr],
        shape: Sequence[Expr],
    ) -> Expr:
        """Gives the address at which the matrix would start, if all of it lay like this block."""
        turn, name = -1 if self.by_columns else 1, self.name
        (first, start), (lines, length) = corner[::turn], shape[::turn]
        sources = [
            source.declare(b, f"{name}_source{number}", len(batch) + 2).at([*batch, first, start])
            for number, source in enumerate(self.sources)
        ]
        strides = b.integer(f"{name}_line"), index(self.result.type.bytes)
        block = Cursor(b, self.result, b.let(SCRATCH + b.integer(f"{name}_block")), strides)
        writer = RowWriter(b, self.formula, self.schedule, target)
        with b.range(lines, never_empty=True) as line:
            here = [source.moved(-2, line).at(()) for source in sources]
            writer.write(here, [block.at([line])], b.let(length))
        return block.at([-first, -start]).pointer
