"""Softmax, log-softmax, layer norm and RMS norm: a few passes over each line of an array.

Each is written once, on a `_Line`. That is either one line, with vectors along it, or as many
lines as there are lanes, side by side. A long line is folded piece by piece, and so gives the same
bits whether one task takes it whole or threads share it, with a step for each pass.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, Fence, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.boxes import MOST_PIECES, task_box, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.map.rows import RowReader, RowSchedule, RowWriter
from lanewise.kernels.math.logarithm import log1p
from lanewise.kernels.normalize.weights import weight
from lanewise.kernels.operands import Access, Cursor, Operand, quotient
from lanewise.kernels.reduce.folds import Fold, RowFold
from lanewise.targets.target import Target

_HIGHEST = Fold("max", keeps_nan=False)  # a NaN reaches the results through the sum

PASSES = {"softmax": 3, "log_softmax": 3, "layer_norm": 3, "rms_norm": 2}
PARTIALS = 3 * MOST_PIECES  # elements: each piece's part of each quantity that a line folds

_Terms = Callable[[Expr], Sequence[Expr]]
_Span = Callable[[Expr, Expr], list[Expr]]  # folds the positions from a first one, and so many


@dataclass(frozen=True)
class NormalizeSpec:
    """Lines run along the last axis, or if `side_by_side` along the one before it."""

    kind: str
    source: Operand
    type: Type  # the vector that is computed with
    epilogue: Epilogue
    rank: int
    side_by_side: bool
    compensated: bool
    unroll: int
    schedule: RowSchedule | None  # of the last pass along a single line
    in_pieces: bool = False
    is_shared: bool = False  # whether a task takes some pieces of a line, in one of the passes

    def build(self, target: Target) -> Kernel:
        b = Builder(self.kind)
        starts, extents = task_box(b, self.rank)
        source = self.source.declare(b, "x", self.rank).at(starts)
        epilogue = self.epilogue.declare(b, self.rank, target).at(starts)
        write = _WRITERS[self.kind]
        with walk(b, extents[: -1 - self.side_by_side]) as indices:
            source, epilogue = source.at(indices), epilogue.at(indices)
            if self.in_pieces:
                memory = SCRATCH
                if self.is_shared:
                    shared = Operand(self.type.element, Access.DENSE).declare(
                        b, "shared", self.rank
                    )
                    memory = shared.at(starts[:-1]).at(indices).pointer
                write(_LongLine(self, source, epilogue, extents[-1], starts[-1], memory))
            elif not self.side_by_side:
                write(_SingleLine(self, source, epilogue, extents[-1]))
            else:
                with b.range(extents[-1], step=self.type.lanes, never_empty=True) as first:
                    here = source.moved(-1, first).at(()), epilogue.moved(-1, first).at(())
                    count = b.let(ops.minimum(extents[-1] - first, self.type.lanes))
                    write(_ManyLines(self, *here, extents[-2], count))
        if self.schedule and self.schedule.streams:
            b.add(Fence())
        return b.finish()


class _Line(ABC):
    """What the first pass reads is kept in scratch, unless the source serves as well."""

    def __init__(
        self, spec: NormalizeSpec, source: Cursor, epilogue: EpilogueCursor, size: Expr
    ) -> None:
        self.spec, self.source, self.epilogue, self.size = spec, source, epilogue, size
        self.b, self.target = source.b, epilogue.target
        self.sum = Fold("sum", spec.compensated)
        self.kept, self.is_kept = SCRATCH, False

    @property
    def length(self) -> Expr:
        return ops.cast(self.size, self.spec.type)

    @property
    def epsilon(self) -> Expr:
        return self.b.load(self.spec.type.element, self.b.pointer("epsilon"))

    def fold(self, fold: Fold, terms: _Terms, width: int = 1, keep: bool = False) -> list[Expr]:
        """Fold each of `terms(x)` over the line. With `keep`, the first of them replaces x."""
        b, spec = self.b, self.spec
        step = 1 if spec.side_by_side else spec.type.lanes
        is_handy = spec.source == Operand(spec.type.element, Access.DENSE) and step > 1
        stores = keep or not (self.is_kept or is_handy)

        def absorb(leaves: Sequence[Expr], position: Expr, left: Expr | None) -> list[Expr]:
            place = self.kept + position * (spec.type.bytes // step)
            type = leaves[0].type
            x = b.load(type, place) if self.is_kept else self._read(position, left, type.lanes)
            values = terms(x)
            if stores:
                b.store(place, values[0] if keep else x)
            if left is not None and step > 1:
                values = [fold.masked(value, left) for value in values]
            return [fold.combine(leaf, value) for leaf, value in zip(leaves, values, strict=True)]

        def span(first: Expr, size: Expr) -> list[Expr]:
            rows = RowFold(b, fold, spec.type, step, spec.unroll, width, joins=True)
            totals = rows.run(rows.start(), size, lambda x, i, left: absorb(x, first + i, left))
            results = rows.results(totals)
            return [b.let(r if spec.side_by_side else fold.across_lanes(r)) for r in results]

        results = self._folded(span, fold, width)
        self.is_kept |= stores
        return results

    def _folded(self, span: _Span, fold: Fold, width: int) -> list[Expr]:
        return span(index(0), self.size)

    @abstractmethod
    def _read(self, position: Expr, left: Expr | None, lanes: int) -> Expr: ...

    @abstractmethod
    def finish(self, raw: Callable[[Expr], Expr]) -> None:
        """Hand `raw(x)` to the epilogue, all along the line."""


class _SingleLine(_Line):
    def _read(self, position: Expr, left: Expr | None, lanes: int) -> Expr:
        reader = RowReader(self.b, [self.source], self.spec.type.lanes)
        if left is None:
            (x,) = reader.load_joined(position, lanes // self.spec.type.lanes)
        else:
            (x,) = reader.load_ragged(position, left)
        return widen(x, self.spec.type.element)

    def finish(self, raw: Callable[[Expr], Expr]) -> None:
        source, epilogue, element = self.source, self.epilogue, self.spec.type.element
        if self.is_kept:
            source = Cursor(
                self.b, Operand(element, Access.DENSE), self.kept, (index(element.bytes),)
            )
        assert self.spec.schedule
        writer = RowWriter(self.b, epilogue.formula, self.spec.schedule, self.target, raw)
        writer.write([source, *epilogue.operands], epilogue.outputs, self.size)


class _LongLine(_SingleLine):
    """This task's `size` elements of a line, from `start` on.

    `memory` holds the line's `PARTIALS`, and then what is kept of it.
    """

    def __init__(
        self,
        spec: NormalizeSpec,
        source: Cursor,
        epilogue: EpilogueCursor,
        size: Expr,
        start: Expr,
        memory: Expr,
    ) -> None:
        super().__init__(spec, source, epilogue, size)
        self.start, self.partials, self.passes = start, memory, 0
        self.kept = self.b.let(memory + (start + PARTIALS) * spec.type.element_bytes)

    @property
    def length(self) -> Expr:
        return ops.cast(self.b.integer(f"size{self.spec.rank - 1}"), self.spec.type)

    def _next_pass(self) -> AbstractContextManager[None]:
        self.passes += 1
        if not self.spec.is_shared:
            return nullcontext()
        return self.b.when(ops.eq(self.b.integer("pass"), self.passes - 1))

    def _folded(self, span: _Span, fold: Fold, width: int) -> list[Expr]:
        b, type, length = self.b, self.spec.type, self.b.integer("piece_length")
        table_bytes = MOST_PIECES * type.element_bytes
        tables = [self.partials + quantity * table_bytes for quantity in range(width)]
        self.partials += width * table_bytes
        with self._next_pass(), b.range(self.size, step=length, never_empty=True) as first:
            parts = span(first, b.let(ops.minimum(self.size - first, length)))
            piece = b.let(quotient(self.start + first, length))
            for table, part in zip(tables, parts, strict=True):
                b.store(table + piece * type.element_bytes, part)

        def absorb(leaves: Sequence[Expr], piece: Expr, left: Expr | None) -> list[Expr]:
            assert left is not None
            loaded = (b.load(type, table + piece * type.element_bytes) for table in tables)
            return [fold.masked(parts, left) for parts in loaded]

        pieces = b.integer("pieces")
        if self.spec.is_shared:  # until the pass is over, other threads are writing the tables
            pieces = b.let(ops.select(b.integer("pass") >= self.passes, pieces, 0))
        rows = RowFold(b, fold, type, type.lanes, 0, width)
        totals = rows.results(rows.run(rows.start(), pieces, absorb))
        return [b.let(fold.across_lanes(total)) for total in totals]

    def finish(self, raw: Callable[[Expr], Expr]) -> None:
        with self._next_pass():
            super().finish(raw)


class _ManyLines(_Line):
    def __init__(
        self, spec: NormalizeSpec, source: Cursor, epilogue: EpilogueCursor, size: Expr, count: Expr
    ) -> None:
        super().__init__(spec, source, epilogue, size)
        self.count = count

    def _read(self, position: Expr, left: Expr | None, lanes: int) -> Expr:
        reader = RowReader(self.b, [self.source.moved(-2, position)], lanes)
        return widen(reader.load_ragged(0, self.count)[0], self.spec.type.element)

    def finish(self, raw: Callable[[Expr], Expr]) -> None:
        b, type = self.b, self.spec.type
        with b.range(self.size, never_empty=True) as position:
            value = raw(b.load(type, SCRATCH + position * type.bytes))
            self.epilogue.moved(-2, position).finish_row(self.count, type.lanes, lambda _: value)


def _softmax(line: _Line) -> None:
    (highest,) = line.fold(_HIGHEST, lambda x: [x])
    (total,) = line.fold(line.sum, lambda x: [weight(x, highest, line.target)], keep=True)
    share = line.b.let(1 / total)
    line.finish(lambda weight: weight * share)


def _log_softmax(line: _Line) -> None:
    (highest,) = line.fold(_HIGHEST, lambda x: [x])

    def apart(x: Expr) -> list[Expr]:
        """The weights of 1 are counted by themselves, or they would swamp tiny ones."""
        is_highest = ops.eq(x - highest, 0)
        others = ops.select(is_highest, 0, weight(x, highest, line.target))
        return [others, ops.select(is_highest, const(x.type, 1), 0)]

    others, ones = line.fold(line.sum, apart, width=2)
    log_total = line.b.let(log1p(others + (ones - 1), line.target))
    line.finish(lambda x: (x - highest) - log_total)


def _layer_norm(line: _Line) -> None:
    b = line.b
    (total,) = line.fold(line.sum, lambda x: [x])
    guess = b.let(total / line.length)
    # The deviations would sum to 0 but for the guess's rounding error, which they thus reveal.
    drift, squares = line.fold(line.sum, lambda x: [x - guess, (x - guess) * (x - guess)], width=2)
    error = drift / line.length
    variance = ops.maximum(0, squares / line.length - error * error)
    mean, scale = b.let(guess + error), b.let(1 / ops.unary(Op.SQRT, variance + line.epsilon))
    line.finish(lambda x: (x - mean) * scale)


def _rms_norm(line: _Line) -> None:
    (squares,) = line.fold(line.sum, lambda x: [x * x])
    scale = line.b.let(1 / ops.unary(Op.SQRT, squares / line.length + line.epsilon))
    line.finish(lambda x: x * scale)


_WRITERS = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
