"""Softmax, the norms and their gradients: a few passes over each line of an array.

Each is written once, in passes.py, for any of the kinds of `LinePasses`.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.statements import SCRATCH, TASK, Fence, Kernel
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.normalize.lines import FewLines, LineForm, LongLine, ManyLines
from lanewise.kernels.normalize.passes import WRITERS
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target


@dataclass(frozen=True)
class NormalizeSpec:
    """Lines run along the last axis, or if `side_by_side` along the one before it."""

    kind: str
    sources: tuple[Operand, ...]
    form: LineForm
    epilogue: Epilogue
    rank: int
    side_by_side: bool = False
    in_pieces: bool = False

    def build(self, target: Target) -> Kernel:
        b, form = Builder(self.kind), self.form
        starts, extents = task_box(b, self.rank)
        sources = [o.declare(b, f"in{i}", self.rank).at(starts) for i, o in enumerate(self.sources)]
        epilogue = self.epilogue.declare(b, self.rank, target).at(starts)
        totals = [self._zeroed(b, number, extents[-1]) for number in range(form.totals)]
        with walk(b, extents[: -1 if self.in_pieces else -2]) as indices:
            sources, epilogue = [each.at(indices) for each in sources], epilogue.at(indices)
            if self.in_pieces:
                memory = SCRATCH
                if form.is_shared:
                    shared = Operand(form.type.element, Access.DENSE).declare(
                        b, "shared", self.rank
                    )
                    memory = shared.at(starts[:-1]).at(indices).pointer
                WRITERS[self.kind](
                    LongLine(form, sources, epilogue, extents[-1], starts[-1], memory)
                )
            else:
                self._groups(sources, epilogue, extents, totals)
        if form.schedule and form.schedule.streams:
            b.add(Fence())
        return b.finish()

    def _groups(
        self,
        sources: Sequence[Cursor],
        epilogue: EpilogueCursor,
        extents: Sequence[Expr],
        totals: Sequence[Expr],
    ) -> None:
        b, form = epilogue.b, self.form
        axis, step = (-1, form.type.lanes) if self.side_by_side else (-2, form.together)
        with b.range(extents[axis], step=step, never_empty=True) as first:
            here = [each.moved(axis, first).at(()) for each in sources]
            count = b.let(ops.minimum(extents[axis] - first, step))
            place = form, here, epilogue.moved(axis, first).at(())
            if self.side_by_side:
                WRITERS[self.kind](ManyLines(*place, extents[-2], count))
            else:
                WRITERS[self.kind](FewLines(*place, extents[-1], count, totals))

    def _zeroed(self, b: Builder, number: int, size: Expr) -> Expr:
        """This task's row of a table of partial sums, which is padded to whole vectors."""
        type = self.form.type
        row = b.let(b.pointer(f"totals{number}") + TASK * b.integer("totals_stride"))
        with b.range(size * type.element_bytes, step=type.bytes, never_empty=True) as offset:
            b.store(row + offset, const(type, 0))
        return row
