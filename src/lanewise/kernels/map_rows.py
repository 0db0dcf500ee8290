"""The innermost loop of the map kernel: a formula along one row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, index
from lanewise.ir.types import I64
from lanewise.kernels.formula import Formula
from lanewise.kernels.operands import Access, Cursor
from lanewise.runtime.views import CACHE_LINE
from lanewise.targets.target import Target


@dataclass(frozen=True)
class RowSchedule:
    lanes: int
    unroll: int  # vectors in a round of the main loop; 0 leaves only the loop for ragged ends
    aligns: bool = False  # whether the main loop starts at a cache line of the first output
    streams: bool = False  # whether dense outputs bypass the caches; this needs `aligns`


class RowReader:
    """Loads vectors from a row of each operand. Broadcast ones are read once, when it is made."""

    def __init__(self, b: Builder, operands: Sequence[Cursor], lanes: int) -> None:
        self._b, self._operands, self._lanes = b, operands, lanes
        self._fixed = {
            position: b.let(cursor.load(lanes))
            for position, cursor in enumerate(operands)
            if cursor.operand.access is Access.BROADCAST
        }

    def load(self, column: Value, count: Value | None = None) -> list[Expr]:
        return self._merged(self._moving(column, count))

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
        return [
            cursor.moved(-1, column).load(self._lanes, count)
            for position, cursor in enumerate(self._operands)
            if position not in self._fixed
        ]

    def _merged(self, moving: Sequence[Expr]) -> list[Expr]:
        loaded, fixed = iter(moving), self._fixed
        return [fixed[i] if i in fixed else next(loaded) for i in range(len(self._operands))]


@dataclass(frozen=True)
class RowWriter:
    b: Builder
    formula: Formula
    schedule: RowSchedule
    target: Target
    prepare: Callable[[Expr], Expr] | None = None  # makes the formula's first input of an operand

    def write(self, operands: Sequence[Cursor], outputs: Sequence[Cursor], columns: Expr) -> None:
        b, schedule = self.b, self.schedule
        reader = RowReader(b, operands, schedule.lanes)
        head = index(0)
        if schedule.aligns:
            gap = -ops.cast(outputs[0].pointer, I64) & CACHE_LINE - 1
            shift = outputs[0].operand.type.bytes.bit_length() - 1
            head = b.let(ops.minimum(gap >> shift, columns))
        tail = head
        if schedule.unroll:
            tail = b.let(head + (columns - head & -schedule.unroll * schedule.lanes))
            self._whole_vectors(reader, outputs, head, tail)
        if not schedule.aligns:
            self._ragged(reader, outputs, tail, columns)
            return
        with b.range(2, never_empty=True) as end:
            is_head = ops.eq(end, 0)
            start, stop = ops.select(is_head, 0, tail), ops.select(is_head, head, columns)
            self._ragged(reader, outputs, b.let(start), b.let(stop))

    def _results(self, values: Sequence[Expr]) -> list[Expr]:
        lanes = self.schedule.lanes
        if self.prepare:
            values = [self.prepare(values[0]), *values[1:]]
        return [broadcast(result, lanes) for result in self.formula.apply(values, self.target)]

    def _whole_vectors(
        self, reader: RowReader, outputs: Sequence[Cursor], start: Expr, stop: Expr
    ) -> None:
        b, lanes, unroll = self.b, self.schedule.lanes, self.schedule.unroll
        with b.range(stop, start=start, step=lanes * unroll) as column:
            loaded = [reader.load(column + part * lanes) for part in range(unroll)]
            results = [self._results(values) for values in loaded]
            for position, output in enumerate(outputs):
                vectors = [b.let(result[position]) for result in results]
                self._store(output.moved(-1, column), vectors)

    def _store(self, output: Cursor, vectors: Sequence[Expr]) -> None:
        b, size = self.b, vectors[0].type.bytes

        def cached() -> None:
            for part, vector in enumerate(vectors):
                output.moved(-1, part * vector.type.lanes).store(vector)

        def streamed() -> None:
            for part, vector in enumerate(vectors):
                b.store(output.pointer + part * size, vector, streaming=True)

        if self.schedule.streams and output.operand.access is Access.DENSE and size >= 16:
            misalignment = ops.cast(output.pointer, I64) & min(size, CACHE_LINE) - 1
            b.branch(ops.eq(misalignment, 0), streamed, cached)
        else:
            cached()

    def _ragged(
        self, reader: RowReader, outputs: Sequence[Cursor], start: Expr, stop: Expr
    ) -> None:
        b, lanes = self.b, self.schedule.lanes
        with b.range(stop, start=start, step=lanes) as column:
            left = b.let(stop - column)
            results = [b.let(r) for r in self._results(reader.load_ragged(column, left))]

            def store(count: Expr | None) -> None:
                for output, result in zip(outputs, results, strict=True):
                    output.moved(-1, column).store(result, count)

            b.branch(left >= lanes, lambda: store(None), lambda: store(left))
