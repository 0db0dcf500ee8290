"""Several sums of one formula in one pass, as batch norm and its gradient need.

A task takes a box of the whole space, and writes its totals to its own row of a table.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import STRICT, Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.map.rows import RowReader
from lanewise.kernels.operands import Access, Cursor, Operand, quotient
from lanewise.kernels.reduce.folds import LEAF, Absorb, Fold, RowFold
from lanewise.targets.target import Target

_SUM = Fold("sum", compensated=True)


@dataclass(frozen=True)
class SumsSpec:
    """The axes are the kept ones and then the summed ones. If `along_kept`, the vectors run along
    one more that is kept, the channels."""

    pre: Formula
    inputs: tuple[Operand, ...]
    streamed: tuple[bool, ...]  # for each input, whether it varies along the last summed axis
    type: Type
    kept: int
    summed: int
    along_kept: bool
    is_packed: bool  # whether the rows of channels lie end to end
    unroll: int  # along a summed axis; 0 for rows of so few vectors that a leaf takes them whole

    def build(self, target: Target) -> Kernel:
        return _SumsWriter(self, target).kernel()


class _SumsWriter:
    def __init__(self, spec: SumsSpec, target: Target) -> None:
        self.spec, self.target, self.b = spec, target, Builder("sums")
        self.count = len(spec.pre.outputs)
        self.add = _SUM.combine if any(t.attr == STRICT for t in spec.pre.terms) else _SUM.fused

    def kernel(self) -> Kernel:
        spec, b = self.spec, self.b
        rank, kept = spec.kept + spec.summed + spec.along_kept, spec.kept
        starts, extents = task_box(b, rank)
        inputs = [o.declare(b, f"in{i}", rank).at(starts) for i, o in enumerate(spec.inputs)]
        for axis in range(kept, kept + spec.summed):
            starts[axis] = quotient(starts[axis], b.integer(f"box{axis}"))
        table = Operand(spec.type.element, Access.DENSE).declare(b, "table", rank + 1).at(starts)
        with walk(b, extents[:kept]) as indices:
            write = self._along_kept if spec.along_kept else self._along_summed
            write([each.at(indices) for each in inputs], extents, table.at(indices).pointer)
        return b.finish()

    def _values(self, loaded: Sequence[Expr]) -> list[Expr]:
        type, results = self.spec.type, apply_formula(self.spec.pre, loaded, self.target)
        return [ops.cast(broadcast(each, type.lanes), type.element) for each in results]

    def _prefetch(self, cursors: Sequence[Cursor]) -> None:
        for cursor, is_streamed in zip(cursors, self.spec.streamed, strict=True):
            if is_streamed and cursor.operand.access is Access.DENSE:
                cursor.prefetch(self.spec.type.lanes, level=1)

    def _along_summed(self, inputs: Sequence[Cursor], extents: Sequence[Expr], out: Expr) -> None:
        spec, b, last = self.spec, self.b, len(extents) - 1
        # A leaf takes whole rows if they are short, and a single such row needs no compensation.
        fold = Fold("sum", compensated=bool(spec.unroll) or spec.summed > 1)
        rows = RowFold(b, fold, spec.type, spec.type.lanes, spec.unroll, self.count)

        def add(axis: int, here: Sequence[Cursor], totals: Sequence[Expr]) -> Sequence[Expr]:
            if axis == last and spec.unroll:
                return rows.run(totals, extents[last], self._absorber(here))
            if axis == last:
                return rows.add(totals, self._short_row(here, extents[last], rows.empty()))
            is_leaves = axis == last - 1 and not spec.unroll
            step = b.integer("leaf_rows") if is_leaves else index(1)
            with b.loop(extents[axis], step=step, carry=totals, never_empty=True) as loop:
                if is_leaves:
                    stop = b.let(ops.minimum(loop.counter + step, extents[axis]))
                    with b.loop(
                        stop, start=loop.counter, carry=rows.empty(), never_empty=True
                    ) as row:
                        moved = [each.moved(axis, row.counter).at(()) for each in here]
                        row.next = self._short_row(moved, extents[last], row.carried)
                    loop.next = rows.add(loop.carried, row.results)
                else:
                    moved = [each.moved(axis, loop.counter).at(()) for each in here]
                    loop.next = add(axis + 1, moved, loop.carried)
            return loop.results

        for number, total in enumerate(rows.results(add(spec.kept, inputs, rows.start()))):
            b.store(out + number * b.integer("sum_stride"), fold.across_lanes(total))

    def _absorber(self, row: Sequence[Cursor]) -> Absorb:
        reader = RowReader(self.b, row, self.spec.type.lanes)

        def absorb(leaves: Sequence[Expr], column: Expr, left: Expr | None) -> list[Expr]:
            self._prefetch([each.moved(-1, column + self.b.integer("ahead")) for each in row])
            if left is None:
                values = self._values(reader.load(column))
            else:
                values = self._values(reader.load_ragged(column, left))
                values = [_SUM.masked(value, left) for value in values]
            return list(map(self.add, leaves, values))

        return absorb

    def _short_row(self, row: Sequence[Cursor], size: Expr, leaves: Sequence[Expr]) -> list[Expr]:
        b, lanes, absorb = self.b, self.spec.type.lanes, self._absorber(row)
        whole = b.let(size & -lanes)
        with b.loop(whole, step=lanes, carry=leaves) as loop:
            loop.next = absorb(loop.carried, loop.counter, None)
        left = b.let(size - whole)
        return b.branch(left > 0, lambda: absorb(loop.results, whole, left), lambda: loop.results)

    def _along_kept(self, inputs: Sequence[Cursor], extents: Sequence[Expr], out: Expr) -> None:
        """The running totals lie in scratch. The table's rows are padded to whole vectors."""
        spec, b, type = self.spec, self.b, self.spec.type
        *outer, pixels, channels = extents[spec.kept :]
        with b.range(channels, step=type.lanes, never_empty=True) as channel:
            for places in self._places(channel):
                for place in places:
                    b.store(place, const(type, 0))
        whole = b.let(channels & -type.lanes)
        with walk(b, outer) as indices, b.range(pixels, step=LEAF, never_empty=True) as first:
            block = [each.at([*[0] * spec.kept, *indices, first]) for each in inputs]
            rows = b.let(ops.minimum(pixels - first, LEAF))
            with b.range(whole, step=type.lanes) as channel:
                self._add_leaves(block, rows, channel, None)
            with b.when(whole < channels):
                self._add_leaves(block, rows, whole, b.let(channels - whole))
        with b.range(channels, step=type.lanes, never_empty=True) as channel:
            for number, places in enumerate(self._places(channel)):
                total = _SUM.result([b.load(type, place) for place in places])
                b.store(
                    out + number * b.integer("sum_stride") + channel * type.element_bytes, total
                )

    def _places(self, channel: Expr) -> list[list[Expr]]:
        type = self.spec.type
        first = SCRATCH + channel * (2 * self.count * type.element_bytes)
        return [[first + (2 * i + j) * type.bytes for j in range(2)] for i in range(self.count)]

    def _add_leaves(
        self, block: Sequence[Cursor], rows: Expr, channel: Expr, count: Expr | None
    ) -> None:
        b, type = self.b, self.spec.type
        top = [each.moved(-1, channel).at(()) for each in block]
        pairs = zip(top, self.spec.streamed, strict=True)
        fixed = [None if moves else b.let(each.load(type.lanes, count)) for each, moves in pairs]
        with b.loop(rows, carry=[const(type, 0)] * self.count, never_empty=True) as loop:
            here = [each.moved(-2, loop.counter) for each in top]
            ahead = here
            if self.spec.is_packed:  # memory is faster in its own order
                ahead = [
                    each.moved(-1, channel * rows + loop.counter * type.lanes) for each in block
                ]
            self._prefetch([each.moved(-2, LEAF) for each in ahead])
            loaded = [
                each.load(type.lanes, count) if value is None else value
                for each, value in zip(here, fixed, strict=True)
            ]
            loop.next = list(map(self.add, loop.carried, self._values(loaded)))
        for places, leaf in zip(self._places(channel), loop.results, strict=True):
            total = _SUM.add_leaf([b.load(type, place) for place in places], leaf)
            for place, part in zip(places, total, strict=True):
                b.store(place, part)
