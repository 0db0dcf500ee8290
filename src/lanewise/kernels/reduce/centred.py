"""Two sums for each channel in one pass over the pixels, as batch norm and its gradient need."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.statements import TASK, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Cursor, Operand
from lanewise.kernels.reduce.folds import LEAF
from lanewise.targets.target import Target


@dataclass(frozen=True)
class CentredSumsSpec:
    """The axes are those that stay, the summed ones, and the channels. A task sums a box of pixels
    into its row of each table of partial sums, which are padded to whole vectors."""

    inputs: tuple[Operand, ...]  # the centre, x, and perhaps the weights
    type: Type
    rank: int

    def build(self, target: Target) -> Kernel:
        b, type = Builder("centred_sums"), self.type
        starts, (*outer, pixels, channels) = task_box(b, self.rank)
        centre, *arrays = (
            each.declare(b, f"in{i}", self.rank).at(starts) for i, each in enumerate(self.inputs)
        )
        tables = [b.let(b.pointer(f"sums{i}") + TASK * b.integer("sums_stride")) for i in range(2)]
        with b.range(channels * type.element_bytes, step=type.bytes, never_empty=True) as offset:
            for table in tables:
                b.store(table + offset, const(type, 0))

        def add(
            here: list[Cursor], rows: Expr, ahead: Expr, channel: Expr, count: Expr | None
        ) -> None:
            middle = b.let(widen(centre.moved(-1, channel).load(type.lanes, count), type.element))
            here = [cursor.moved(-1, channel).at(()) for cursor in here]
            with b.loop(rows, carry=[const(type, 0)] * 2, never_empty=True) as loop:
                places = [cursor.moved(-2, loop.counter) for cursor in here]
                for place in places:
                    b.prefetch(place.moved(-2, ahead).pointer)
                x, *weights = (widen(at.load(type.lanes, count), type.element) for at in places)
                deviation = b.let(x - middle)
                weight = weights[0] if weights else deviation
                loop.next = [
                    loop.carried[0] + weight,
                    ops.muladd(weight, deviation, loop.carried[1]),
                ]
            for table, total in zip(tables, loop.results, strict=True):
                address = table + channel * type.element_bytes
                b.store(address, b.load(type, address) + total)

        whole = b.let(channels & -type.lanes)
        with walk(b, outer) as indices, b.range(pixels, step=LEAF, never_empty=True) as first:
            block = [cursor.at([*indices, first]) for cursor in arrays]
            rows = b.let(ops.minimum(pixels - first, LEAF))
            ahead = b.let(ops.minimum(pixels - first - rows, LEAF))
            with b.range(whole, step=type.lanes) as channel:
                add(block, rows, ahead, channel, None)
            with b.when(whole < channels):
                add(block, rows, ahead, whole, b.let(channels - whole))
        return b.finish()
