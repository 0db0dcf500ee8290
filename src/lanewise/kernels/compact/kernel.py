"""Copies between the selected rows of one array and the leading rows of another.

Each task takes a piece of the mask. A first step counts what each piece selects, which tells the
tasks where their rows start. No branch depends on a single bool: a table turns eight of them into
positions, and the copy then runs over those.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, TASK, Fail, Kernel
from lanewise.ir.types import I64, U8, U16
from lanewise.kernels.boxes import walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.operands import Cursor, Operand
from lanewise.targets.target import Target

BATCH = 1024  # bools whose positions are in scratch at once
_GROUP = 8
SCRATCH_BYTES = (BATCH + _GROUP) * U16.bytes
TOO_FEW = "ValueError: the values have {rows} rows; expected one for each that the mask selects"


@dataclass(frozen=True)
class CountSpec:
    mask: Operand

    def build(self, target: Target) -> Kernel:
        b, lanes = Builder("count_selected"), target.vector_bytes
        mask, (start, stop) = self.mask.declare(b, "mask", 1), _piece(b)
        with b.loop(
            stop, start=start, step=lanes, carry=[const(I64.with_lanes(lanes // 8), 0)]
        ) as loop:
            chosen = ops.minimum(mask.moved(0, loop.counter).load(lanes, stop - loop.counter), 1)
            inside = ops.ramp(chosen.type) < ops.cast(ops.minimum(stop - loop.counter, lanes), U8)
            chosen = ops.select(inside, chosen, 0)  # a broadcast mask fills all lanes
            loop.next = [loop.carried[0] + ops.reduce(Op.REDUCE_ADD, ops.cast(chosen, I64), 8)]
        b.store(b.pointer("counts") + TASK * 8, ops.reduce(Op.REDUCE_ADD, loop.results[0]))
        return b.finish()


@dataclass(frozen=True)
class CompactSpec:
    mask: Operand
    copy: Epilogue | None  # of one row. None writes the positions themselves.
    rank: int  # of a row
    schedule: RowSchedule | None  # None where a row is one element
    expands: bool  # whether it copies from the leading rows to the selected ones

    def build(self, target: Target) -> Kernel:
        b = Builder("expand" if self.expands else "compact")
        mask, (start, stop) = self.mask.declare(b, "mask", 1), _piece(b)
        move = self._mover(b, target)
        with b.loop(TASK, carry=[index(0)]) as earlier:
            count = b.load(I64, b.pointer("counts") + earlier.counter * 8)
            earlier.next = [earlier.carried[0] + count]
        with b.loop(stop, start=start, step=BATCH, carry=earlier.results) as batch:
            first, (done,) = batch.counter, batch.carried
            found = _list_selected(mask.at([first]), b.let(ops.minimum(stop - first, BATCH)))
            room = b.let(b.integer("rows") - done)
            if self.expands:
                with b.when(found > room):
                    b.add(Fail(TOO_FEW))
            with b.range(ops.minimum(found, room)) as i:
                move(first + ops.cast(b.load(U16, SCRATCH + i * U16.bytes), I64), done + i)
            batch.next = [done + found]
        return b.finish()

    def _mover(self, b: Builder, target: Target) -> Callable[[Expr, Expr], None]:
        """Gives `move(selected, leading)`, which takes the numbers of two rows."""
        if self.copy is None:
            return lambda selected, leading: b.store(
                b.pointer("positions") + leading * b.integer("destination_step"), selected
            )
        copy = self.copy.declare(b, self.rank, target)

        def move(selected: Expr, leading: Expr) -> None:
            read, written = (leading, selected) if self.expands else (selected, leading)
            source = copy.operands[0].shifted(read * b.integer("source_step"))
            destination = copy.outputs[0].shifted(written * b.integer("destination_step"))
            if self.schedule is None:
                destination.store(source.load(1))
                return
            extents = [b.integer(f"extent{axis}") for axis in range(self.rank)]
            with walk(b, extents[:-1]) as place:
                writer = RowWriter(b, copy.formula, self.schedule, target)
                writer.write([source.at(place)], [destination.at(place)], extents[-1])

        return move


def _piece(b: Builder) -> tuple[Expr, Expr]:
    start = b.let(TASK * b.integer("piece"))
    return start, b.let(ops.minimum(start + b.integer("piece"), b.integer("length")))


def _list_selected(mask: Cursor, count: Expr) -> Expr:
    """Writes to scratch the positions of the true ones among `count` bools. Gives their number."""
    b = mask.b
    rows = (sorted(range(_GROUP), key=lambda lane: ~bits >> lane & 1) for bits in range(256))
    table = ops.table(b"".join(map(bytes, rows)))

    def listed(first: Expr, found: Expr, left: Expr | None) -> Expr:
        chosen = ops.ne(mask.moved(0, first).load(_GROUP, left), 0)
        bits = ops.mask_bits(chosen)
        if left is not None:  # a broadcast mask fills all lanes
            bits &= (index(1) << left) - 1
        lanes = b.load(U8.with_lanes(_GROUP), table + bits * _GROUP)
        b.store(SCRATCH + found * U16.bytes, ops.cast(lanes, U16) + ops.cast(first, U16))
        return found + ops.unary(Op.POPCOUNT, bits)

    whole = b.let(count & -_GROUP)
    with b.loop(whole, step=_GROUP, carry=[index(0)]) as loop:
        loop.next = [listed(loop.counter, loop.carried[0], None)]
    (found,) = loop.results
    (total,) = b.branch(
        whole < count, lambda: [listed(whole, found, count - whole)], lambda: [found]
    )
    return total
