"""Attention over a KV cache, whose number of keys is read at run time.

Each piece of `PIECE` keys gives a partial result by itself, and these are joined in order. A score
is summed feature by feature, and a result key by key. So a query's bits do not depend on the
queries beside it, on the cache's capacity, or on which thread took which piece.

A *row* is one query of one head. Heads that share their keys lie side by side in a tile of rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise.base.frozen import dataclass
from lanewise.base.integers import round_up
from lanewise.graph.records import BAD_KEY_LENGTH
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.statements import SCRATCH, Fail, Kernel
from lanewise.ir.types import I64, U64, Type
from lanewise.kernels.attention.kernel import head_matrices
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout, Order
from lanewise.kernels.normalize.weights import (
    finite_level,
    masked_score,
    normalized,
    share_of,
    weight,
)
from lanewise.kernels.operands import quotient
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.transpose import transpose
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

PIECE = 128
_KEYS_AHEAD = 32  # of the prefetches
_HIGHEST, _SUM = Fold("max", keeps_nan=False), Fold("sum")

# The bytes of a row's partial result: its highest score, the sum of its weights, and the weighted
# sum of its values. In scratch, it also has how many keys the row sees, and its row of the mask.
_HIGHEST_AT, _TOTAL_AT, _LIMIT_AT, _MASK_AT, _VALUES_AT = 0, 8, 16, 24, CACHE_LINE


@dataclass(frozen=True)
class CachedSpec:
    """`layouts` are those of Q, K, V, the lengths and perhaps a mask.

    The tasks' space is the batch, the heads that share keys, and the queries. Without an epilogue
    a task has all rows, and its last axis is a share of the pieces, which `JoinSpec` joins.
    """

    type: Type
    layouts: tuple[MatrixLayout, ...]
    mask_is_bool: bool
    causal: bool
    depth: int
    value_depth: int
    tile_rows: int
    tile_vectors: int
    copies_values: bool  # which pays where many tiles read them
    epilogue: Epilogue | None
    batch_rank: int

    def row_bytes(self, count: int) -> int:
        return round_up(count, self.type.lanes) * self.type.element_bytes

    @property
    def partial_bytes(self) -> int:
        return _VALUES_AT + round_up(self.row_bytes(self.value_depth), CACHE_LINE)

    @property
    def state_bytes(self) -> int:
        """A row's part of scratch: its partial result so far, and its query."""
        return self.partial_bytes + round_up(self.row_bytes(self.depth), CACHE_LINE)

    @property
    def parts(self) -> list[int]:
        """Where scratch has the keys, the values, a tile's scores and results, and the rows."""
        keys = PIECE * self.row_bytes(self.depth)
        values = keys + PIECE * self.row_bytes(self.value_depth) * self.copies_values
        scores = values + self.tile_rows * self.row_bytes(PIECE)
        return [0, keys, values, scores, scores + self.tile_rows * self.partial_bytes]

    def scratch_bytes(self, rows: int) -> int:
        return self.parts[-1] + (rows + self.tile_rows) * self.state_bytes

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("attention_cached"), self.batch_rank
        starts, extents = task_box(b, rank + (1 if self.epilogue is None else 2))
        with places(b, starts, extents[:rank]) as place:
            if self.epilogue is None:
                rows = _Box(place, [index(0)] * 2, [b.integer("heads"), b.integer("queries")])
                _Task(self, b, target, rows).write_partials(starts[-1], extents[-1])
            else:
                rows = _Box(place, starts[rank:], extents[rank:])
                _Task(self, b, target, rows).attend(self.epilogue)
        return b.finish()


@dataclass(frozen=True)
class JoinSpec:
    """Joins the partial results that `pieces` left. Scratch has one partial result."""

    pieces: CachedSpec
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        b, spec = Builder("attention_join"), self.pieces
        starts, extents = task_box(b, spec.batch_rank + 2)
        with places(b, starts, extents) as place:
            *batch, head, query = place
            row = query * b.integer("heads") + head
            first = b.let(_partials(b, batch) + row * spec.partial_bytes)
            length = _length(b, head_matrices(b, spec.layouts, [*batch, index(0)])[3])
            joined = _Partial(b, spec, target, SCRATCH)
            joined.clear()
            with b.range(quotient(length + (PIECE - 1), PIECE)) as piece:
                joined.add(b.let(first + piece * b.integer("piece_stride")))
            joined.finish(self.epilogue, place)
        return b.finish()


def _partials(b: Builder, batch: Sequence[Expr]) -> Expr:
    """Their axes are those of the batch, then pieces, rows and bytes."""
    pointer = b.pointer("partials")
    for axis, position in enumerate(batch):
        pointer += b.integer(f"partials_stride{axis}") * position
    return b.let(pointer)


def _length(b: Builder, lengths: Matrix) -> Expr:
    length = b.let(ops.cast(b.load(lengths.layout.type, lengths.pointer), I64))
    with b.when(ops.cast(length, U64) > ops.cast(b.integer("keys"), U64)):
        b.add(Fail(f"ValueError: {BAD_KEY_LENGTH}"))
    return length


@dataclass(frozen=True)
class _Box:
    """A place in the batch, and the first and the number of heads and of queries."""

    place: Sequence[Expr]
    starts: Sequence[Expr]
    extents: Sequence[Expr]


@dataclass(frozen=True)
class _Partial:
    b: Builder
    spec: CachedSpec
    target: Target
    pointer: Expr

    @contextmanager
    def _vectors(self) -> Iterator[Expr]:
        stop, step = _VALUES_AT + self.spec.row_bytes(self.spec.value_depth), self.spec.type.bytes
        with self.b.range(stop, start=_VALUES_AT, step=step, never_empty=True) as offset:
            yield offset

    def clear(self) -> None:
        b, type = self.b, self.spec.type
        b.store(self.pointer + _HIGHEST_AT, const(type.element, -math.inf))
        b.store(self.pointer + _TOTAL_AT, const(type.element, 0))
        with self._vectors() as offset:
            b.store(self.pointer + offset, const(type, 0))

    def add(self, other: Expr) -> None:
        """One that saw no key changes no bit."""
        b, type, both = self.b, self.spec.type, (self.pointer, other)
        highest = [broadcast(b.load(type.element, p + _HIGHEST_AT), type.lanes) for p in both]
        top = b.let(ops.maximum(*highest))
        level = b.let(finite_level(top))
        decays = [b.let(weight(each, level, self.target)) for each in highest]

        def joined(old: Expr, new: Expr) -> Expr:
            return ops.muladd(new, decays[1], b.let(old * decays[0]))

        totals = [broadcast(b.load(type.element, p + _TOTAL_AT), type.lanes) for p in both]
        b.store(self.pointer + _HIGHEST_AT, ops.lanes_of(top, 0))
        b.store(self.pointer + _TOTAL_AT, ops.lanes_of(b.let(joined(*totals)), 0))
        with self._vectors() as offset:
            b.store(self.pointer + offset, joined(*[b.load(type, p + offset) for p in both]))

    def finish(self, epilogue: Epilogue, place: Sequence[Expr]) -> None:
        b, type = self.b, self.spec.type
        total = b.load(type.element, self.pointer + _TOTAL_AT)
        share, values = b.let(broadcast(share_of(total), type.lanes)), self.pointer + _VALUES_AT
        epilogue.declare(b, len(place) + 1, self.target).at(place).finish_row(
            self.spec.value_depth,
            type.lanes,
            lambda i: normalized(b.load(type, values + i * type.element_bytes), share, False),
        )


class _Task:
    """Some rows that share their keys."""

    def __init__(self, spec: CachedSpec, b: Builder, target: Target, box: _Box) -> None:
        self.spec, self.b, self.target, self.box = spec, b, target, box
        self.type, self.size = spec.type, spec.type.element_bytes
        _, self.k, self.v, lengths, *self.masks = self._matrices(index(0))
        self.length, self.rows = _length(b, lengths), b.let(box.extents[0] * box.extents[1])
        self.keys, self.values, self.scores, self.results, self.states = (
            SCRATCH + offset for offset in spec.parts
        )

    def attend(self, epilogue: Epilogue) -> None:
        b, spec = self.b, self.spec
        self._start_rows()

        def join(row: Expr) -> None:
            with b.range(spec.tile_rows, never_empty=True) as i:
                self._partial(row + i).add(b.let(self.results + i * spec.partial_bytes))

        stop = self._limit(self.rows - 1)
        with b.range(stop, step=PIECE) as key:
            self._attend_piece(key, stop, lambda row: self.results, join)
        with self._each_row() as (row, head, query):
            self._partial(row).finish(epilogue, [*self.box.place, head, query])

    def write_partials(self, share: Expr, count: Expr) -> None:
        b = self.b
        pieces = b.let(quotient(self.length + (PIECE - 1), PIECE))
        first, stop = (
            b.let(quotient(pieces * each, b.integer("shares"))) for each in (share, share + count)
        )
        with b.when(first < stop):
            self._start_rows()
            partials = _partials(b, self.box.place)
            with b.range(stop, start=first, never_empty=True) as piece:
                start = b.let(partials + piece * b.integer("piece_stride"))
                self._attend_piece(
                    b.let(piece * PIECE),
                    self.length,
                    lambda row: b.let(start + row * self.spec.partial_bytes),
                )

    def _matrices(self, head: Expr) -> list[Matrix]:
        return head_matrices(self.b, self.spec.layouts, [*self.box.place, head])

    def _state(self, row: Expr) -> Expr:
        return self.states + row * self.spec.state_bytes

    def _partial(self, row: Expr) -> _Partial:
        return _Partial(self.b, self.spec, self.target, self.b.let(self._state(row)))

    def _limit(self, row: Expr) -> Expr:
        """How many keys it sees. No later row sees fewer."""
        return self.b.load(I64, self._state(row) + _LIMIT_AT)

    def _load(self, matrix: Matrix, row: Value, column: Value, count: Value | None) -> Expr:
        loaded = matrix.load_row(self.b, row, column, self.type.lanes, count)
        return widen(loaded, self.type.element)

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        b, (first_head, first_query), (heads, queries) = self.b, self.box.starts, self.box.extents
        with b.range(queries, never_empty=True) as query, b.range(heads, never_empty=True) as head:
            yield b.let(query * heads + head), first_head + head, first_query + query

    def _in_vectors(self, size: int, write: Callable[[Expr, int | None], None]) -> None:
        """Calls `write` with a column, and how many are left if those do not fill a vector."""
        lanes = self.type.lanes
        if size >= lanes:
            with self.b.range(size & -lanes, step=lanes, never_empty=True) as column:
                write(column, None)
        if size % lanes:
            write(index(size & -lanes), size % lanes)

    def _start_rows(self) -> None:
        """The last row is repeated to fill its tile."""
        b, spec = self.b, self.spec
        scale = b.load(self.type.element, b.pointer("scale"))
        with self._each_row() as (row, head, query):
            q, _, _, _, *masks = self._matrices(head)
            partial = self._partial(row)
            partial.clear()
            hidden = b.integer("queries") - 1 - query if spec.causal else 0
            b.store(partial.pointer + _LIMIT_AT, self.length - hidden)
            if masks:
                offset = b.integer(f"in4_stride{spec.batch_rank}") * head
                b.store(partial.pointer + _MASK_AT, offset + masks[0].row_stride * query)

            def copy(column: Expr, count: int | None) -> None:
                place = partial.pointer + spec.partial_bytes + column * self.size
                b.store(place, self._load(q, query, column, count) * scale)

            self._in_vectors(spec.depth, copy)
        last, end = self._state(self.rows - 1), b.let(self._state(self.rows))
        spare = spec.tile_rows - 1 - (self.rows + (spec.tile_rows - 1)) % spec.tile_rows
        with b.range(spare) as row, b.range(spec.state_bytes, step=self.type.bytes) as offset:
            b.store(end + row * spec.state_bytes + offset, b.load(self.type, last + offset))

    def _attend_piece(
        self,
        key: Expr,
        stop: Expr,
        results_of: Callable[[Expr], Expr],
        then: Callable[[Expr], None] | None = None,
    ) -> None:
        """Writes each tile's partial results where `results_of` its first row says."""
        b, spec = self.b, self.spec
        count = b.let(ops.minimum(stop - key, PIECE))
        values = self.v.starting_at(b, key, 0)
        self._transpose_keys(self.k.starting_at(b, key, 0), values, count)
        if spec.copies_values:
            values = self._copied(values, count)
        with b.range(self.rows, step=spec.tile_rows, never_empty=True) as row:
            visible = b.let(ops.minimum(self._limit(row + (spec.tile_rows - 1)) - key, count))
            with b.when(visible > 0 if then else count > 0):
                results = results_of(row)
                self._write_scores(row, visible)
                self._weigh_scores(row, key, visible, results)
                self._add_values(values, visible, results)
                if then:
                    then(row)

    def _transpose_keys(self, keys: Matrix, values: Matrix, count: Expr) -> None:
        """Into panels, which have a key in each lane. The last key fills its vector."""
        b, spec, lanes = self.b, self.spec, self.type.lanes
        width = spec.tile_vectors * lanes
        with b.range(count, step=lanes, never_empty=True) as first:
            rows = [keys.starting_at(b, ops.minimum(first + i, count - 1), 0) for i in range(lanes)]
            panel = (first & -width) * spec.row_bytes(spec.depth)
            place = b.let(self.keys + panel + (first & width - 1) * self.size)

            def square(column: Expr, left: int | None) -> None:
                # A square's worth of both arrays, if their rows lie end to end.
                for matrix, ahead in ((keys, _KEYS_AHEAD), (values, 0)):
                    size = matrix.layout.type.bytes
                    start = b.let(matrix.address(first + ahead, 0) + column * (lanes * size))
                    for offset in range(0, lanes * lanes * size, CACHE_LINE):
                        b.prefetch(start + offset)
                loaded = [self._load(row, 0, column, left) for row in rows]
                for i, vector in enumerate(transpose(loaded)):
                    b.store(place + column * (width * self.size) + i * width * self.size, vector)

            self._in_vectors(spec.depth, square)

    def _copied(self, values: Matrix, count: Expr) -> Matrix:
        b, layout = self.b, MatrixLayout(self.type.element, Order.ROWS)
        copy = layout.at(self.values, self.spec.row_bytes(self.spec.value_depth), self.size)
        with b.range(count, never_empty=True) as row:
            self._in_vectors(
                self.spec.value_depth,
                lambda i, left: b.store(copy.address(row, i), self._load(values, row, i, left)),
            )
        return copy

    def _product(
        self,
        count: Value,
        left: Sequence[Expr],
        vectors: int,
        right_at: Callable[[Expr], Sequence[Expr]],
    ) -> list[Sequence[Expr]]:
        """A tile of `left`'s rows times `count` rows of vectors."""
        b = self.b
        with b.loop(count, carry=[const(self.type, 0)] * (len(left) * vectors)) as loop:
            right, sums = [b.let(each) for each in right_at(loop.counter)], iter(loop.carried)
            loop.next = []
            for row in left:
                factor = b.load(self.type.element, row + loop.counter * self.size)
                loop.next += [b.let(ops.muladd(each, factor, next(sums))) for each in right]
        return [loop.results[i * vectors : (i + 1) * vectors] for i in range(len(left))]

    def _score_rows(self) -> list[Expr]:
        return [self.scores + i * PIECE * self.size for i in range(self.spec.tile_rows)]

    def _write_scores(self, row: Expr, visible: Expr) -> None:
        b, spec, type = self.b, self.spec, self.type
        first = b.let(self._state(row) + spec.partial_bytes)
        queries = [first + i * spec.state_bytes for i in range(spec.tile_rows)]
        offsets = range(0, spec.tile_vectors * type.bytes, type.bytes)
        with b.range(visible, step=spec.tile_vectors * type.lanes) as key:
            panel = b.let(self.keys + key * spec.row_bytes(spec.depth))
            tile = self._product(
                spec.depth,
                queries,
                spec.tile_vectors,
                lambda i: [b.load(type, panel + i * offsets.stop + each) for each in offsets],
            )
            for scores, sums in zip(self._score_rows(), tile, strict=True):
                for offset, vector in zip(offsets, sums, strict=True):
                    b.store(scores + key * self.size + offset, vector)

    def _weigh_scores(self, row: Expr, key: Expr, visible: Expr, results: Expr) -> None:
        """Turns a tile's scores into weights. Its rows' chains of instructions interleave."""
        b, spec, type, rows = self.b, self.spec, self.type, self._score_rows()
        limits = [b.let(self._limit(row + i) - key) for i in range(len(rows))]
        with b.loop(visible, step=type.lanes, carry=[_HIGHEST.identity(type)] * len(rows)) as loop:
            column, highest = loop.counter, []
            for i, (start, limit) in enumerate(zip(rows, limits, strict=True)):
                scores = b.load(type, start + column * self.size)
                for mask in self.masks:
                    place = mask.pointer + b.load(I64, self._state(row + i) + _MASK_AT)
                    mask = Matrix(mask.layout, place, mask.row_stride, mask.column_stride)
                    entries = self._load(mask, 0, key + column, visible - column)
                    scores = masked_score(scores, [entries], spec.mask_is_bool)
                scores = b.let(_HIGHEST.masked(scores, ops.maximum(limit - column, 0)))
                b.store(start + column * self.size, scores)
                highest.append(_HIGHEST.combine(loop.carried[i], scores))
            loop.next = highest
        tops = [b.let(_HIGHEST.across_lanes(each)) for each in loop.results]
        levels = [b.let(finite_level(broadcast(top, type.lanes))) for top in tops]
        with b.loop(visible, step=type.lanes, carry=[const(type, 0)] * len(rows)) as loop:
            totals = []
            for i, start in enumerate(rows):
                place = start + loop.counter * self.size
                weights = b.let(weight(b.load(type, place), levels[i], self.target))
                b.store(place, weights)
                totals.append(loop.carried[i] + weights)
            loop.next = totals
        for i, (top, total) in enumerate(zip(tops, loop.results, strict=True)):
            b.store(results + i * spec.partial_bytes + _HIGHEST_AT, top)
            b.store(results + i * spec.partial_bytes + _TOTAL_AT, _SUM.across_lanes(total))

    def _add_values(self, values: Matrix, visible: Expr, results: Expr) -> None:
        b, spec, lanes = self.b, self.spec, self.type.lanes

        def add(first: Expr, columns: int) -> None:
            starts, part = range(0, columns, lanes), values.starting_at(b, 0, first)
            tile = self._product(
                visible,
                self._score_rows(),
                len(starts),
                lambda key: [self._load(part, key, each, columns - each) for each in starts],
            )
            for i, sums in enumerate(tile):
                place = results + i * spec.partial_bytes + _VALUES_AT + first * self.size
                for start, vector in zip(starts, sums, strict=True):
                    b.store(place + start * self.size, vector)

        width = spec.tile_vectors * lanes
        whole = spec.value_depth // width * width
        if whole:
            with b.range(whole, step=width, never_empty=True) as first:
                add(first, width)
        if spec.value_depth > whole:
            add(index(whole), spec.value_depth - whole)
