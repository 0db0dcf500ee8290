"""Flash attention: a block of keys at a time, with a running maximum and sum for each query.

All is computed transposed, with a query in each lane: scores as K times a panel of Q, and
results as V's transpose times the panel of weights. So keys and values need no transposition,
and softmax never combines the lanes of a vector.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.kernels.attention.prefetch import ComingRows
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import Gemm, Tile, widen
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout, left_row_bytes, pack_left, pack_right
from lanewise.kernels.normalize.weights import (
    finite_level,
    masked_score,
    normalized,
    share_of,
    weight,
)
from lanewise.kernels.problem import NOT_ROUNDED
from lanewise.kernels.transpose import transpose
from lanewise.targets.target import Target

SPARE_ROWS = 8  # by which a tile may overshoot the rows that are wanted
SLOWDOWN_BY_VECTORS = {1: 1.6, 2: 1.05}  # of narrow tiles, which load more for each product
_INTERLEAVED = 4  # vectors


@dataclass(frozen=True)
class AttentionSpec:
    """Its layouts are those of Q's transpose, K, V and the masks' transposes."""

    KEYS_TOGETHER = 1  # in a step of the weighted sum
    MOST_QUERIES = 256  # that share one copy of a block
    COPY_COST = 2  # of that copy, in queries

    gemm: Gemm
    layouts: tuple[MatrixLayout, ...]
    mask_is_bool: bool  # of the first
    masks_per_query: tuple[bool, ...]  # otherwise all queries share one row of that mask
    causal: bool
    clears_nans: bool
    depth: int
    value_depth: int
    epilogue: Epilogue
    batch_rank: int
    has_tail: bool = False  # a last panel with only one vector of queries has code of its own
    prefetches: bool = False  # the rows of Q, K and V, which are then dense

    @cached_property
    def result_rows(self) -> int:
        return -(-self.value_depth // self.gemm.lanes) * self.gemm.lanes + SPARE_ROWS

    @property
    def query_rows(self) -> int:
        return self.depth

    @property
    def panel_bytes(self) -> int:
        """A panel's part of scratch: rows for the maximum, the sum, the results and Q."""
        return (2 + self.result_rows + self.query_rows) * self.gemm.panel_step

    @property
    def key_pitch(self) -> int:
        return left_row_bytes(self.gemm, self.depth)

    @property
    def value_pitch(self) -> int:
        return left_row_bytes(self.gemm, self.value_depth)

    @property
    def rounding(self) -> str:
        """For `explain`: what it makes of a lower `precision`."""
        return NOT_ROUNDED

    def further_scratch(self, keys: int) -> dict[str, int]:
        return {}

    def head(self, b: Builder, target: Target, inputs: Sequence[Matrix], first: Expr) -> Head:
        return Head(self, b, target, inputs, first)

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("attention"), self.batch_rank
        starts, extents = task_box(b, rank + 1)
        epilogue = self.epilogue.declare(b, rank + 2, target)
        with places(b, starts, extents[:-1]) as place:
            head = self.head(b, target, head_matrices(b, self.layouts, place), starts[-1])
            following = list(place)
            if place:
                following[-1] = ops.minimum(place[-1] + 1, b.integer(f"size{rank - 1}") - 1)
            next_head = head_matrices(b, self.layouts[:3], following) if self.prefetches else []
            head.attend(extents[-1], epilogue.at([*place, starts[-1]]), next_head)
        return b.finish()


def head_matrices(
    b: Builder, layouts: Sequence[MatrixLayout], place: Sequence[Expr]
) -> list[Matrix]:
    """The matrices at a place in the batch of the parameters `in0`, `in1`..."""
    matrices = []
    for position, layout in enumerate(layouts):
        pointer = b.pointer(f"in{position}")
        strides = [b.integer(f"in{position}_stride{axis}") for axis in range(len(place) + 2)]
        for stride, distance in zip(strides, place, strict=False):
            pointer += stride * distance
        matrices.append(layout.at(b.let(pointer), *strides[-2:]))
    return matrices


@dataclass(frozen=True)
class QueryRows:
    """Rows in scratch, each with a lane for every query of a panel."""

    b: Builder
    gemm: Gemm
    pointer: Expr
    step: int  # bytes

    def moved(self, rows: Value) -> QueryRows:
        return replace(self, pointer=self.pointer + index(rows) * self.step)

    def vectors(self) -> list[Expr]:
        return self.gemm.panel_vectors(self.pointer, self.gemm.vectors)

    def load(self, row: Value = 0) -> list[Expr]:
        return [self.b.load(self.gemm.sum_vector, place) for place in self.moved(row).vectors()]

    def store(self, row: Value, values: Sequence[Expr]) -> None:
        for place, value in zip(self.moved(row).vectors(), values, strict=True):
            self.b.store(place, value)

    def filled(self, number: float) -> list[Expr]:
        return [const(self.gemm.sum_vector, number)] * self.gemm.vectors


class Head:
    """Some panels of queries of one head."""

    def __init__(
        self, spec: AttentionSpec, b: Builder, target: Target, inputs: Sequence[Matrix], first: Expr
    ) -> None:
        self.spec, self.gemm, self.b, self.target = spec, spec.gemm, b, target
        self.q, self.k, self.v, *self.masks = inputs
        self.first_query = first
        self.coming: ComingRows | None = None  # what the panel in hand prefetches
        self.keys, self.values, self.panels, scores = map(
            self._part, ("keys", "values", "panels", "scores")
        )
        self.staged_masks = {
            i: self._part(f"mask{i}")
            for i, is_per_query in enumerate(spec.masks_per_query)
            if is_per_query
        }
        self.scores = QueryRows(b, self.gemm, scores, self.gemm.panel_step)

    def _part(self, name: str) -> Expr:
        return SCRATCH + self.b.integer(f"{name}_offset")

    def _panel(self, query: Expr) -> tuple[QueryRows, QueryRows, QueryRows, QueryRows]:
        """The maxima, sums, results and Q of the panel that holds one of this task's queries."""
        wide = self.spec.gemm
        start = self.b.let(self.panels + query // wide.panel_columns * self.spec.panel_bytes)
        rows = QueryRows(self.b, self.gemm, start, wide.panel_step)
        return rows, rows.moved(1), rows.moved(2), rows.moved(2 + self.spec.result_rows)

    def attend(self, queries: Expr, epilogue: EpilogueCursor, next_head: Sequence[Matrix]) -> None:
        b, gemm, width = self.b, self.gemm, self.gemm.panel_columns
        with b.range(queries, step=width, never_empty=True) as query:
            self._start(query, b.let(ops.minimum(queries - query, width)))
        key_count, block = self._visible(b.integer("keys"), queries), b.integer("key_block")
        with b.range(key_count, step=block) as key:
            count = b.let(ops.minimum(key_count - key, block))
            self._copy_block(self.k.starting_at(b, key, 0), self.v.starting_at(b, key, 0), count)
            self._repeat_last_key(count)
            coming = self._coming(next_head, key, key_count, queries) if next_head else []
            with b.range(queries, step=width, never_empty=True) as query:
                visible = b.let(self._visible(key + count, query + width) - key)
                self.coming = ComingRows.choose(b, query // width, coming) if coming else None
                with b.when(visible > 0):
                    self._attend_panel(
                        query, b.let(ops.minimum(queries - query, width)), key, visible
                    )
        with b.range(queries, step=gemm.lanes, never_empty=True) as query:
            self._finish(query, ops.minimum(queries - query, gemm.lanes), epilogue.moved(-2, query))

    def _coming(
        self, next_head: Sequence[Matrix], key: Expr, keys: Expr, queries: Expr
    ) -> list[ComingRows]:
        """What the first panels prefetch: the next block's keys and values, and a block of the
        next head's queries."""
        b, (q, k, v), following = self.b, next_head, key + self.b.integer("key_block")
        is_last = following >= keys
        found = [
            ComingRows(
                b.let(ops.select(is_last, new.pointer, old.address(following, 0))),
                old.row_stride,
                b.let(ops.select(is_last, keys, keys - following)),
            )
            for old, new in ((self.k, k), (self.v, v))
        ]
        start = b.let(q.address(0, self.first_query + key))
        return [*found, ComingRows(start, q.column_stride, queries - key)]

    def _copy_block(self, keys: Matrix, values: Matrix, count: Expr) -> None:
        b, spec, gemm = self.b, self.spec, self.gemm
        pack_left(b, gemm, keys, count, index(spec.depth), self.keys, spec.key_pitch)
        pack_left(b, gemm, values, count, index(spec.value_depth), self.values, spec.value_pitch)

    def _repeat_last_key(self, count: Expr) -> None:
        """Tiles that overshoot then find no score that a real key has not."""
        b, type, pitch = self.b, self.gemm.sum_vector, self.spec.key_pitch
        end = b.let(self.keys + count * pitch)
        with b.range(SPARE_ROWS * pitch, step=type.bytes, never_empty=True) as offset:
            b.store(end + offset, b.load(type, end + offset - pitch))

    def _visible(self, keys: Expr, queries: Expr) -> Expr:
        """How many of the first `keys` are visited for this task's first `queries`."""
        if not self.spec.causal:
            return keys
        # The same for any panel width, so that a NaN among the values spreads alike.
        widest = gemm_for(self.gemm.left, self.gemm.left, self.target).panel_columns
        return self.b.let(ops.minimum(keys, self.first_query + queries + (widest - 1) & -widest))

    def _start(self, query: Expr, count: Expr) -> None:
        b, spec = self.b, self.spec
        highest, total, _, q = self._panel(query)
        highest.store(0, highest.filled(-math.inf))
        unwritten = ops.select(count < self.gemm.panel_columns, spec.query_rows, 0)
        with b.range(1 + spec.result_rows + unwritten) as row:
            total.store(row, total.filled(0))
        self._copy_queries(self.q.starting_at(b, 0, self.first_query + query), count, q)

    def _copy_queries(self, source: Matrix, count: Expr, q: QueryRows) -> None:
        b, spec = self.b, self.spec
        pack_right(b, self.gemm, source, index(spec.depth), count, q.pointer, 0)
        scale = b.load(self.gemm.sum_type, b.pointer("scale"))
        with b.range(spec.depth) as row:
            q.store(row, [vector * scale for vector in q.load(row)])

    def _tiles(self, rows: Expr, write: Callable[[Expr, int], None]) -> None:
        """Covers `rows` with the tallest tiles, and a few that are two rows lower."""
        b, tall = self.b, self.gemm.most_rows(self.gemm.vectors) & -2
        low_tiles = (tall - 1 - (rows + (tall - 1)) % tall) // 2
        split = b.let(ops.maximum((rows + 1 & -2) - low_tiles * (tall - 2), 0))
        for height, start, stop in ((tall, index(0), split), (tall - 2, split, rows)):
            with b.range(stop, start=start, step=height) as row:
                write(row, height)

    def _attend_panel(self, query: Expr, queries: Expr, key: Expr, keys: Expr) -> None:
        if not self.spec.has_tail:
            self._attend_block(query, queries, key, keys)
            return
        tail = copy.copy(self)
        tail.gemm = replace(self.gemm, vectors=1)
        tail.scores = replace(self.scores, gemm=tail.gemm, step=tail.gemm.panel_step)
        self.b.branch(
            queries > self.gemm.lanes,
            lambda: self._attend_block(query, queries, key, keys),
            lambda: tail._attend_block(query, queries, key, keys),
        )

    def _attend_block(self, query: Expr, queries: Expr, key: Expr, keys: Expr) -> None:
        b = self.b
        highest, total, results, q = self._panel(query)

        before = highest.load()
        self._write_scores(q, highest, self.first_query + query, queries, key, keys)
        after = highest.load()
        levels = [b.let(finite_level(vector)) for vector in after]
        sums = self._weigh_scores(levels, keys)
        decay = [b.let(weight(*pair, self.target)) for pair in zip(before, levels, strict=True)]
        total.store(0, _decayed(total.load(), decay, sums))

        def result_tile(first: Expr, height: int) -> None:
            tile = results.moved(first)
            for i, row in enumerate(self._weighted_values(first, height, keys)):
                tile.store(i, _decayed(tile.load(i), decay, row))

        self._tiles(index(self.spec.value_depth), result_tile)

    def _scores(self, q: QueryRows, first: Expr, height: int) -> Tile:
        """Of some of the block's keys."""
        b, spec, gemm = self.b, self.spec, self.gemm
        unroll = 2 if spec.depth and spec.depth % 2 == 0 else 1
        sums = gemm.accumulate(
            b,
            gemm.zeros(b, height, gemm.vectors),
            self._key_rows(first, height),
            q.vectors(),
            spec.depth,
            right_step=q.step,
            unroll=unroll,
            whole_rounds=unroll > 1,
        )
        return gemm.read(b, sums)

    def _key_rows(self, first: Expr, height: int) -> list[Expr]:
        pitch = self.spec.key_pitch
        return [self.keys + first * pitch + i * pitch for i in range(height)]

    def _weighted_values(self, first: Expr, height: int, keys: Expr) -> Tile:
        """The block's sums, for some columns of V."""
        b, gemm, size = self.b, self.gemm, self.gemm.sum_type.bytes
        rows = [self.values + first * size + i * size for i in range(height)]
        sums, pitch = gemm.zeros(b, height, gemm.vectors), self.spec.value_pitch
        sums = gemm.accumulate(b, sums, rows, self.scores.vectors(), keys, left_step=pitch)
        return gemm.read(b, sums)

    def _weigh_scores(self, levels: Sequence[Expr], keys: Expr) -> list[Expr]:
        """Turns scores into weights, and gives their sums."""
        b, level = self.b, self._long_level(levels, keys)
        width = self.gemm.panel_columns
        zeros = const(self.gemm.sum_vector.with_lanes(width), 0)
        with b.loop(keys, step=level.type.lanes // width, carry=[zeros], never_empty=True) as loop:
            place = self.scores.moved(loop.counter).pointer
            weights = b.let(weight(b.load(level.type, place), level, self.target))
            b.store(place, weights)
            loop.next = [sum(parts_of(weights, width), loop.carried[0])]
        return parts_of(loop.results[0], self.gemm.lanes)

    def _long_level(self, levels: Sequence[Expr], keys: Expr) -> Expr:
        """The levels of several keys as one vector, so that their chains of instructions
        interleave. The scores are padded to whole such vectors."""
        together = max(_INTERLEAVED // self.gemm.vectors, 1)
        for spare in range(together - 1):
            self.scores.store(keys + spare, self.scores.filled(-math.inf))
        return self.b.let(ops.concat([*levels] * together))

    def _write_scores(
        self, q: QueryRows, highest: QueryRows, query: Expr, queries: Expr, key: Expr, keys: Expr
    ) -> None:
        """Writes a block's masked scores, and raises `highest` to them."""
        b, spec, gemm, scores = self.b, self.spec, self.gemm, self.scores
        masks = [mask.starting_at(b, key, query) for mask in self.masks]
        for i, staged in self.staged_masks.items():
            pack_right(b, gemm, masks[i], keys, queries, staged, 0)

        def entries(i: int, mask_row: Expr) -> list[Expr]:
            if i in self.staged_masks:
                return replace(scores, pointer=self.staged_masks[i]).load(mask_row)
            return [widen(masks[i].load_row(b, mask_row, 0, 1), gemm.sum_type)] * gemm.vectors

        def masked(row: Sequence[Expr], position: Expr, mask_row: Expr) -> Sequence[Expr]:
            columns = zip(row, *[entries(i, mask_row) for i in range(len(masks))], strict=True)
            row = [masked_score(score, each, spec.mask_is_bool) for score, *each in columns]
            if spec.causal:
                ahead = ops.cast(key + position - query, gemm.sum_type)
                row = [
                    ops.select(ops.ramp(score.type) + i * gemm.lanes < ahead, -math.inf, score)
                    for i, score in enumerate(row)
                ]
            return row

        def tile(first: Expr, height: int) -> None:
            if self.coming:
                length = min(spec.depth, spec.value_depth) * self.k.layout.type.bytes
                self.coming.prefetch(b, first, height, length)
            rows = self._scores(q, first, height)
            maxima = highest.load()
            for i, sum_row in enumerate(rows):
                row = masked(sum_row, first + i, ops.minimum(first + i, keys - 1))
                scores.moved(first).store(i, row)
                maxima = [b.let(ops.maximum(*pair)) for pair in zip(row, maxima, strict=True)]
            highest.store(0, maxima)

        self._tiles(keys, tile)

    def _finish(self, query: Expr, count: Expr, epilogue: EpilogueCursor) -> None:
        """Normalises one vector of queries, and transposes it into the values' part of scratch."""
        b, gemm, type, pitch = self.b, self.gemm, self.gemm.sum_vector, self.spec.value_pitch
        _, total, results, _ = self._panel(query)
        within = b.let((query & gemm.panel_columns - 1) * type.element_bytes)
        share = b.let(share_of(b.load(type, total.pointer + within)))
        with b.range(self.spec.value_depth, step=gemm.lanes) as column:
            first = b.let(results.moved(column).pointer + within)
            sums = [b.load(type, first + i * gemm.panel_step) for i in range(gemm.lanes)]
            square = [normalized(each, share, self.spec.clears_nans) for each in sums]
            for i, vector in enumerate(transpose(square)):
                b.store(self.values + column * type.element_bytes + i * pitch, vector)
        with b.range(count, never_empty=True) as lane:
            row = b.let(self.values + lane * pitch)
            epilogue.moved(-2, lane).at(()).finish_row(
                self.spec.value_depth,
                gemm.lanes,
                lambda column: b.load(type, row + column * type.element_bytes),
            )


def parts_of(vector: Expr, lanes: int) -> list[Expr]:
    return [ops.lanes_of(vector, start, lanes) for start in range(0, vector.type.lanes, lanes)]


def _decayed(old: Sequence[Expr], decay: Sequence[Expr], new: Sequence[Expr]) -> list[Expr]:
    return [ops.muladd(*triple) for triple in zip(old, decay, new, strict=True)]
