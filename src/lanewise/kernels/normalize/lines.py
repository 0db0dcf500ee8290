"""The ways to pass over lines: a few with vectors along them, one in pieces, or many side by side.

A long line is folded piece by piece, and so gives the same bits whether one task takes it whole or
threads share it, with a step for each pass.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, compress

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH
from lanewise.ir.types import Type
from lanewise.kernels.boxes import MOST_PIECES
from lanewise.kernels.epilogue import EpilogueCursor
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.gemm import widen
from lanewise.kernels.map.rows import RowReader, RowSchedule, RowWriter, prefetch_rows
from lanewise.kernels.operands import Access, Cursor, Operand, quotient
from lanewise.kernels.reduce.folds import Fold, RowFold

PARTIALS = 7 * MOST_PIECES  # elements: each piece's part of each quantity that a line folds

# These take a vector of each source, and then the line's numbers that the pass was given.
_Terms = Callable[..., Sequence[Expr]]
_Raw = Callable[..., Expr]
_Span = Callable[[Expr, Expr], list[Expr]]  # folds the positions from a first one, and so many


@dataclass(frozen=True)
class LineForm:
    type: Type  # the vector that is computed with
    compensated: bool
    unroll: int = 1
    together: int = 1  # lines whose folds end in one vector, which hides the latency of that
    schedule: RowSchedule | None = None  # of the last pass along a single line
    # For each source, and each operand of the epilogue: whether it differs from line to line.
    varies: tuple[bool, ...] = ()
    prefetched: tuple[bool, ...] = ()  # for each of those, and each output
    prefetch_pass: int = 0  # the fold, counted from 1, that asks for the next lines
    is_shared: bool = False  # whether a task takes some pieces of a line, in one of the passes
    totals: int = 0  # sums over the lines, for each position
    keeps_zeros: bool = False  # whether a gradient of 0 gives 0 beside a NaN or an infinity


class LinePasses(ABC):
    """What the first pass reads of a single source is kept in scratch, unless that serves as well.

    A line's *numbers* are what its folds give, and what is computed from those.
    """

    step = 1  # between the positions of two vectors

    def __init__(
        self, form: LineForm, sources: Sequence[Cursor], epilogue: EpilogueCursor, size: Expr
    ) -> None:
        self.form, self.sources, self.epilogue, self.size = form, sources, epilogue, size
        self.b, self.target = epilogue.b, epilogue.target
        self.sum = Fold("sum", form.compensated)
        self.kept, self.is_kept, self.folds = SCRATCH, False, 0

    @property
    def length(self) -> Expr:
        return ops.cast(self.size, self.form.type)

    @property
    def epsilon(self) -> Expr:
        return self.b.load(self.form.type.element, self.b.pointer("epsilon"))

    def fold(
        self, fold: Fold, terms: _Terms, *numbers: Expr, width: int = 1, keep: bool = False
    ) -> list[Expr]:
        """Fold each of `terms` over the line. With `keep`, the first replaces the one source."""
        b, form, step = self.b, self.form, self.step
        is_handy = self.sources[0].operand == Operand(form.type.element, Access.DENSE) and step > 1
        stores = keep or not (self.is_kept or is_handy or len(self.sources) > 1)
        spread, self.folds = list(map(self._spread, numbers)), self.folds + 1

        def absorb(leaves: Sequence[Expr], position: Expr, left: Expr | None) -> list[Expr]:
            lanes = leaves[0].type.lanes // form.together
            places = self._kept_places(position)
            if self.is_kept:
                read = [ops.concat([b.load(form.type.with_lanes(lanes), at) for at in places])]
            else:
                read = self._read(position, left, lanes)
            if left is None:
                self._prefetch(position, lanes)
            values = terms(*read, *spread)
            if stores:
                parts = self._apart(values[0] if keep else read[0])
                for place, part in zip(places, parts, strict=True):
                    b.store(place, part)
            if left is not None and step > 1:
                values = [self._masked(fold, value, left) for value in values]
            return list(map(fold.combine if keep else fold.fused, leaves, values))

        def span(first: Expr, size: Expr) -> list[Expr]:
            type = form.type.with_lanes(form.type.lanes * form.together)
            rows = RowFold(b, fold, type, step, form.unroll, width, joins=True)
            totals = rows.run(rows.start(), size, lambda x, i, left: absorb(x, first + i, left))
            return [b.let(self._across(fold, result)) for result in rows.results(totals)]

        results = self._folded(span, fold, width)
        self.is_kept |= stores
        return results

    def unless(
        self, is_good: Expr, numbers: Sequence[Expr], better: Callable[[], Sequence[Expr]]
    ) -> list[Expr]:
        """The numbers of the lines for which they are good, and for others `better()`."""

        def mixed() -> list[Expr]:
            return [ops.select(is_good, *pair) for pair in zip(numbers, better(), strict=True)]

        if self.form.is_shared:  # each pass is a step
            return mixed()
        is_bad = ~is_good if is_good.type.lanes == 1 else ops.ne(ops.mask_bits(~is_good), 0)
        return self.b.branch(is_bad, mixed, lambda: numbers)

    def add_to_totals(self, terms: _Terms, *numbers: Expr) -> None:
        """Only `FewLines` keep sums over the lines."""
        assert not self.form.totals

    @abstractmethod
    def finish(self, raw: _Raw, *numbers: Expr) -> None:
        """Hand `raw` to the epilogue, all along the line."""

    @abstractmethod
    def _read(self, position: Expr, left: Expr | None, lanes: int) -> list[Expr]: ...

    def _folded(self, span: _Span, fold: Fold, width: int) -> list[Expr]:
        return span(index(0), self.size)

    def _kept_places(self, position: Expr) -> list[Expr]:
        first = self.kept + position * (self.form.type.bytes // self.step)
        others = range(1, self.form.together)
        return [first, *[first + line * self.b.integer("kept_pitch") for line in others]]

    def _apart(self, x: Expr) -> list[Expr]:
        lanes = x.type.lanes // self.form.together
        return [ops.lanes_of(x, first, lanes) for first in range(0, x.type.lanes, lanes)]

    def _masked(self, fold: Fold, x: Expr, left: Expr) -> Expr:
        return ops.concat([fold.masked(part, left) for part in self._apart(x)])

    def _spread(self, number: Expr) -> Expr:
        return self.b.let(number)

    def _across(self, fold: Fold, x: Expr) -> Expr:
        return x

    def _prefetch(self, position: Expr, lanes: int) -> None:
        return


class FewLines(LinePasses):
    """Vectors run along `count` lines. The last of them stands in for those that are missing."""

    def __init__(
        self,
        form: LineForm,
        sources: Sequence[Cursor],
        epilogue: EpilogueCursor,
        size: Expr,
        count: Expr,
        totals: Sequence[Expr] = (),
    ) -> None:
        super().__init__(form, sources, epilogue, size)
        self.step, self.count, self.totals = form.type.lanes, count, totals
        self.rows = [index(0), *[ops.minimum(count - 1, i) for i in range(1, form.together)]]
        self.readers = self._by_line(sources, form.varies)

    def _by_line(self, cursors: Sequence[Cursor], varies: Sequence[bool]) -> list[list[Cursor]]:
        return [
            [cursor.moved(-2, row).at(()) for row in self.rows[: None if differs else 1]]
            for cursor, differs in zip(cursors, varies, strict=False)
        ]

    def _joined(self, arrays: Sequence[Sequence[Cursor]], vectors: Sequence[Expr]) -> list[Expr]:
        """From a vector for each cursor, one for each array."""
        loaded, together = iter(vectors), self.form.together
        parts = [[next(loaded) for _ in cursors] for cursors in arrays]
        return [ops.concat(each * (together // len(each))) for each in parts]

    def _read(self, position: Expr, left: Expr | None, lanes: int) -> list[Expr]:
        reader = RowReader(self.b, list(chain(*self.readers)), self.step)
        if left is None:
            loaded = reader.load_joined(position, lanes // self.step)
        else:
            loaded = reader.load_ragged(position, left)
        return self._joined(self.readers, [widen(x, self.form.type.element) for x in loaded])

    def _spread(self, number: Expr) -> Expr:
        if number.type.lanes > 1:
            lines = [lane // self.step for lane in range(number.type.lanes * self.step)]
            number = ops.shuffle([self.b.let(number)], lines)
        return self.b.let(number)

    def _across(self, fold: Fold, x: Expr) -> Expr:
        while (half := x.type.lanes // self.form.together // 2) > 0:
            first = [lane for lane in range(x.type.lanes) if not lane & half]
            x = fold.combine(*(ops.shuffle([x], [i + j for i in first]) for j in (0, half)))
        return x

    def _prefetch(self, position: Expr, lanes: int) -> None:
        """Memory would otherwise rest during the passes that stay in the cache."""
        form, arrays = self.form, (*self.sources, *self.epilogue.operands, *self.epilogue.outputs)
        ahead = 1 if form.together == 1 else 2 * form.together
        for cursor in compress(arrays, form.prefetched) if self.folds == form.prefetch_pass else ():
            prefetch_rows(cursor.moved(-2, ahead), form.together, position, lanes)

    def add_to_totals(self, terms: _Terms, *numbers: Expr) -> None:
        if not self.totals:
            return
        b, type, spread = self.b, self.form.type, list(map(self._spread, numbers))

        def add(position: Expr, left: Expr | None) -> None:
            values = terms(*self._read(position, left, self.step), *spread)
            for table, value in zip(self.totals, values, strict=True):
                first, *others = self._apart(value)
                parts = [ops.select(self.count > i, x, 0) for i, x in enumerate(others, 1)]
                place = table + position * type.element_bytes
                b.store(place, b.load(type, place) + self.sum.combine_all([first, *parts]))

        whole = b.let(self.size & -self.step)
        with b.range(whole, step=self.step) as position:
            add(position, None)
        with b.when(whole < self.size):
            add(whole, b.let(self.size - whole))

    def finish(self, raw: _Raw, *numbers: Expr) -> None:
        b, form, element = self.b, self.form, self.form.type.element
        sources, own = self.readers, list(map(self._spread, numbers))
        if self.is_kept:
            operand, strides = Operand(element, Access.DENSE), (index(element.bytes),)
            sources = [[Cursor(b, operand, at, strides) for at in self._kept_places(index(0))]]

        def prepare(*values: Expr) -> Expr:
            return raw(*[widen(each, element) for each in values], *own)

        if form.schedule is None:
            return self._finish_together(sources, prepare)
        epilogue = self.epilogue
        writer = RowWriter(b, epilogue.formula, form.schedule, self.target, prepare, len(sources))
        writer.write([*chain(*sources), *epilogue.operands], epilogue.outputs, self.size)

    def _finish_together(self, sources: list[list[Cursor]], prepare: _Raw) -> None:
        """The lines fill a vector. Their last ones overlap those before."""
        b, epilogue, lanes = self.b, self.epilogue, self.step
        arrays = sources + self._by_line(epilogue.operands, self.form.varies[len(sources) :])
        outputs = self._by_line(epilogue.outputs, [True] * len(epilogue.outputs))
        reader, last = RowReader(b, list(chain(*arrays)), lanes), b.let(self.size - lanes)
        with b.range(self.size, step=lanes, never_empty=True) as first:
            position = b.let(ops.minimum(first, last))
            values = self._joined(arrays, reader.load(position))
            values = [prepare(*values[: len(sources)]), *values[len(sources) :]]
            results = apply_formula(epilogue.formula, values, self.target)
            for cursors, result in zip(outputs, list(map(b.let, results)), strict=True):
                for cursor, part in zip(cursors, self._apart(result), strict=True):
                    cursor.moved(-1, position).store(part)


class LongLine(FewLines):
    """This task's `size` elements of a line, from `start` on.

    `memory` holds the line's `PARTIALS`, and then what is kept of it.
    """

    def __init__(
        self,
        form: LineForm,
        sources: Sequence[Cursor],
        epilogue: EpilogueCursor,
        size: Expr,
        start: Expr,
        memory: Expr,
    ) -> None:
        super().__init__(form, sources, epilogue, size, index(1))
        self.start, self.partials, self.begun = start, memory, 0
        self.kept = self.b.let(memory + (start + PARTIALS) * form.type.element_bytes)

    @property
    def length(self) -> Expr:
        return ops.cast(self.b.integer(f"size{len(self.sources[0].strides) - 1}"), self.form.type)

    def _next_pass(self) -> AbstractContextManager[None]:
        self.begun += 1
        if not self.form.is_shared:
            return nullcontext()
        return self.b.when(ops.eq(self.b.integer("pass"), self.begun - 1))

    def _folded(self, span: _Span, fold: Fold, width: int) -> list[Expr]:
        b, type, length = self.b, self.form.type, self.b.integer("piece_length")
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
        if self.form.is_shared:  # until the pass is over, other threads are writing the tables
            pieces = b.let(ops.select(b.integer("pass") >= self.begun, pieces, 0))
        rows = RowFold(b, fold, type, type.lanes, 0, width)
        totals = rows.results(rows.run(rows.start(), pieces, absorb))
        return [b.let(fold.across_lanes(total)) for total in totals]

    def finish(self, raw: _Raw, *numbers: Expr) -> None:
        with self._next_pass():
            super().finish(raw, *numbers)


class ManyLines(LinePasses):
    """`count` lines side by side, one in each lane."""

    def __init__(
        self,
        form: LineForm,
        sources: Sequence[Cursor],
        epilogue: EpilogueCursor,
        size: Expr,
        count: Expr,
    ) -> None:
        super().__init__(form, sources, epilogue, size)
        self.count = count

    def _read(self, position: Expr, left: Expr | None, lanes: int) -> list[Expr]:
        reader = RowReader(self.b, [each.moved(-2, position) for each in self.sources], lanes)
        return [widen(each, self.form.type.element) for each in reader.load_ragged(0, self.count)]

    def finish(self, raw: _Raw, *numbers: Expr) -> None:
        b, type, own = self.b, self.form.type, list(map(self.b.let, numbers))
        with b.range(self.size, never_empty=True) as position:
            if self.is_kept:
                value = raw(b.load(type, *self._kept_places(position)), *own)
            else:
                value = raw(*self._read(position, None, type.lanes), *own)
            self.epilogue.moved(-2, position).finish_row(self.count, type.lanes, lambda _: value)
