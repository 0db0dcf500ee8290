"""The innermost loop of the map kernel: a formula along one row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, index
from lanewise.ir.types import I64
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.map.gathers import Gatherer
from lanewise.kernels.map.interleaving import Bundles
from lanewise.kernels.operands import Access, Cursor
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target


@dataclass(frozen=True)
class RowSchedule:
    lanes: int
    unroll: int  # vectors in a round of the main loop; 0 leaves only the loop for ragged ends
    joins: bool = False  # whether the formula takes a round's vectors as one
    aligns: bool = False  # whether the main loop starts where the first output is aligned
    streams: bool = False  # whether dense outputs bypass the caches; this needs `aligns`
    bundles: Bundles = ()


def prefetch_rows(first: Cursor, rows: int, column: Expr, lanes: int) -> None:
    """For a loop over the columns of rows that lie end to end. It asks for them in the order of
    memory, which is faster than the loop's own."""
    start = first.moved(-1, column * rows).pointer
    for offset in range(0, rows * lanes * first.operand.type.bytes, CACHE_LINE):
        first.b.prefetch(start + offset)


class RowReader:
    """Loads vectors from a row of each operand. Broadcast ones are read once, when it is made."""

    def __init__(
        self,
        b: Builder,
        operands: Sequence[Cursor],
        lanes: int,
        formula: Formula | None = None,
        target: Target | None = None,
    ) -> None:
        """Given the formula that takes them, it looks up those operands that are tables."""
        self._b, self._operands, self._lanes = b, operands, lanes
        self._tables = {n for each in formula.lookups for n in each.inputs} if formula else set()
        self._fixed = {
            position: b.let(cursor.load(lanes))
            for position, cursor in enumerate(operands)
            if cursor.operand.access is Access.BROADCAST and position not in self._tables
        }
        if formula and target and formula.lookups:
            self._gatherer = Gatherer(formula, operands, self._fixed, lanes, target)

    def load(self, column: Value, count: Value | None = None) -> list[Expr]:
        return self._merged(self._moving(column, count))

    def load_joined(self, column: Value, parts: int) -> list[Expr]:
        """Several neighbouring vectors of each operand, as one.

        The instructions for its parts then alternate, which hides the latency of long chains.
        """
        loaded = [self.load(index(column) + part * self._lanes) for part in range(parts)]
        return [ops.concat(vectors) for vectors in zip(*loaded, strict=True)]

    def load_ragged(self, column: Value, left: Expr) -> list[Expr]:
        """As `load`, but masks, which are slow on many CPUs, serve only where `left` needs them."""
        if len(self._fixed) == len(self._operands):
            return self._merged([])
        return self._merged(
            self._b.branch(
                left >= self._lanes,
                lambda: self._moving(column, None),
                lambda: self._moving(column, left),
            )
        )

    def _moving(self, column: Value, count: Value | None) -> list[Expr]:
        moving = [n for n in range(len(self._operands)) if n not in self._fixed]
        values = dict(self._fixed)
        for n in moving:
            if n not in self._tables:
                values[n] = self._operands[n].moved(-1, column).load(self._lanes, count)
        if self._tables:
            self._gatherer.complete(values, column, count)
        return [values[n] for n in moving]

    def _merged(self, moving: Sequence[Expr]) -> list[Expr]:
        loaded, fixed = iter(moving), self._fixed
        return [fixed[i] if i in fixed else next(loaded) for i in range(len(self._operands))]


@dataclass(frozen=True)
class RowWriter:
    b: Builder
    formula: Formula
    schedule: RowSchedule
    target: Target
    prepare: Callable[..., Expr] | None = None  # makes the formula's first input
    prepared: int = 1  # of so many operands

    def write(self, operands: Sequence[Cursor], outputs: Sequence[Cursor], columns: Expr) -> None:
        """A row's ragged ends are whole vectors that overlap their neighbours.

        Their operands are read first of all, since an output may be an operand's own memory.
        Only a row that is shorter than a vector needs masks, which are slow on many CPUs.
        """
        b, schedule, lanes = self.b, self.schedule, self.schedule.lanes
        reader = RowReader(b, operands, lanes, self.formula, self.target)
        apart, outputs = outputs, [outputs[bundle[0]] for bundle in schedule.bundles] or outputs
        is_long, last_column = columns >= lanes, b.let(ops.maximum(columns - lanes, 0))
        last = b.branch(is_long, lambda: reader.load(last_column), lambda: reader.load(0, columns))
        head, first = index(0), last
        if schedule.aligns:
            width = len((schedule.bundles or [[0]])[0])
            size = outputs[0].operand.type.bytes * (width & -width)
            gap = -ops.cast(outputs[0].pointer, I64) * pow(
                width // (width & -width), -1, CACHE_LINE
            )
            gap &= min(lanes * size, CACHE_LINE) - 1
            head = b.let(ops.select(is_long, gap >> size.bit_length() - 1, 0))
            first = b.branch(is_long, lambda: reader.load(0), lambda: last)
        tail = head
        if schedule.unroll:
            tail = b.let(head + (columns - head & -schedule.unroll * lanes))
            self._whole_vectors(reader, outputs, head, tail)

        # A head is taken as the vector before the tail.
        start = ops.select(head > 0, tail - lanes, tail) if schedule.aligns else tail
        with b.range(columns, start=start, step=lanes) as column:

            def in_tail() -> list[Expr]:
                return b.branch(column < last_column, lambda: reader.load(column), lambda: last)

            place = ops.minimum(column, last_column)
            if schedule.aligns:
                values = b.branch(column < tail, lambda: first, in_tail)
                place = ops.select(column < tail, 0, place)
            else:
                values = in_tail()
            results = [b.let(result) for result in self._results(values)]

            # LLVM takes a bundle of three apart lane by lane, if it is masked or leaves its block.
            def store_whole() -> None:
                for output, result in zip(outputs, self._bundled(results), strict=True):
                    self._store_one(output.moved(-1, place), result)

            def store_part() -> None:
                for output, result in zip(apart, results, strict=True):
                    output.moved(-1, place).store(result, ops.minimum(columns, lanes - 1))

            b.branch(is_long, store_whole, store_part)

    def _results(self, values: Sequence[Expr], parts: int = 1) -> list[Expr]:
        lanes = self.schedule.lanes * parts
        if self.prepare:
            values = [self.prepare(*values[: self.prepared]), *values[self.prepared :]]
        return [
            broadcast(result, lanes) for result in apply_formula(self.formula, values, self.target)
        ]

    def _bundled(self, results: list[Expr]) -> list[Expr]:
        bundles = self.schedule.bundles
        return [ops.interleave([results[i] for i in bundle]) for bundle in bundles] or results

    def _store_one(self, output: Cursor, vector: Expr) -> None:
        if vector.type.lanes == self.schedule.lanes:
            output.store(vector)
        else:
            self.b.store(output.pointer, vector)

    def _whole_vectors(
        self, reader: RowReader, outputs: Sequence[Cursor], start: Expr, stop: Expr
    ) -> None:
        b, lanes, unroll = self.b, self.schedule.lanes, self.schedule.unroll
        with b.range(stop, start=start, step=lanes * unroll) as column:
            if self.schedule.joins:
                joined = list(map(b.let, self._results(reader.load_joined(column, unroll), unroll)))
                starts = range(0, lanes * unroll, lanes)
                results = [[ops.lanes_of(r, start, lanes) for r in joined] for start in starts]
            else:
                loaded = [reader.load(column + part * lanes) for part in range(unroll)]
                results = [self._results(values) for values in loaded]
            results = list(map(self._bundled, results))
            for position, output in enumerate(outputs):
                vectors = [b.let(result[position]) for result in results]
                self._store(output.moved(-1, column), vectors)

    def _store(self, output: Cursor, vectors: Sequence[Expr]) -> None:
        b, lanes = self.b, vectors[0].type.lanes & -vectors[0].type.lanes  # a third of 3 channels
        size = lanes * vectors[0].type.element_bytes

        def cached() -> None:
            for part, vector in enumerate(vectors):
                self._store_one(output.moved(-1, part * self.schedule.lanes), vector)

        def streamed() -> None:
            starts = range(0, vectors[0].type.lanes, lanes)
            for part, (vector, start) in enumerate(product(vectors, starts)):
                piece = ops.lanes_of(vector, start, lanes)
                b.store(output.pointer + part * size, piece, streaming=True)

        is_dense = (
            output.operand.access is Access.DENSE or vectors[0].type.lanes > self.schedule.lanes
        )
        if self.schedule.streams and is_dense and size >= 16:
            misalignment = ops.cast(output.pointer, I64) & min(size, CACHE_LINE) - 1
            b.branch(ops.eq(misalignment, 0), streamed, cached)
        else:
            cached()
