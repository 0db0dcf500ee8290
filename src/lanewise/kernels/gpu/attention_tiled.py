"""Portable attention: tiles in local memory, and a block of scores and sums in each thread."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import I32, U32, Type
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.heads import (
    GpuAttention,
    QueryTile,
    Rows,
    RunningSoftmax,
    flattened,
    in_rows,
    results_bytes,
)
from lanewise.kernels.gpu.teams import Team, TeamShape, lanes_in
from lanewise.kernels.gpu.weights import weight_of
from lanewise.kernels.normalize.weights import normalized
from lanewise.kernels.operands import Cursor
from lanewise.targets.target import Target

TILED_TEAM = TeamShape(128, 16)  # a team shares rows
SLICE_BYTES = 128  # of the summed axis that lie in local memory at a time
_COPIERS = 8  # threads that copy one row


@dataclass(frozen=True)
class TiledAttentionSpec:
    """Any depth is taken in slices. Work-groups divide more than `columns` columns."""

    attention: GpuAttention
    rows: int
    columns: int
    lanes: int  # in which q, k and v are loaded

    @property
    def threads(self) -> int:
        return TILED_TEAM.threads

    @property
    def keys(self) -> int:
        return 2 * SLICE_BYTES // self.attention.type.bytes

    @property
    def is_greedy_for_registers(self) -> bool:
        """With masks, the widest tile needs just more than the 128 that ptxas aims at."""
        return bool(self.attention.masks) and self.columns >= 128

    def __str__(self) -> str:
        return f"tiles of {self.rows} queries x {self.keys} keys x {self.columns} columns"

    def build(self, target: Target) -> Kernel:
        return _TiledAttentionWriter(self, target).write()


class _LocalMatrix:
    """Each row is followed by a vector of padding, against bank conflicts."""

    def __init__(self, vector: Type, start: int, rows: int, columns: int) -> None:
        self.size, self.start, self.rows, self.columns = vector.element_bytes, start, rows, columns
        self.pitch = (columns + vector.lanes) * self.size
        self.end = start + rows * self.pitch

    def offset(self, row: Expr, column: Expr) -> Expr:
        return wide(row * self.pitch + column * self.size) + self.start


class _TiledAttentionWriter:
    def __init__(self, spec: TiledAttentionSpec, target: Target) -> None:
        b = self.b = GpuBuilder("attention")
        self.spec, self.target, self.type = spec, target, spec.attention.type
        self.tile = QueryTile(b, spec.attention, spec.rows, spec.keys, target)
        self.team = Team(b, TILED_TEAM, target)
        self.copier_row = self.team.thread // _COPIERS
        self.copier_column = self.team.thread % _COPIERS * spec.lanes
        self.slice = SLICE_BYTES // self.type.bytes
        self.vector = vector = self.type.with_lanes(max(target.lanes(self.type.bits), 1))
        self.run = min(vector.lanes, spec.columns // TILED_TEAM.size)  # of a thread's columns
        self.weights = _LocalMatrix(vector, 0, spec.rows, spec.keys)
        self.q = _LocalMatrix(vector, self.weights.end, spec.rows, self.slice)
        self.k = _LocalMatrix(vector, self.q.end, spec.keys, self.slice)
        self.v = _LocalMatrix(vector, self.weights.end, self.slice, spec.columns)
        results = results_bytes(spec.rows, spec.columns, self.type)
        self.memory = b.local(max(self.k.end, self.v.end, results))
        self.downs = range(0, spec.rows, TILED_TEAM.teams)
        self.offsets = range(0, spec.keys, TILED_TEAM.size)
        self.rights = range(0, spec.columns, TILED_TEAM.size * self.run)

    def write(self) -> Kernel:
        b, spec, tile, team = self.b, self.spec, self.tile, self.team
        rows = [tile.row(team.index + down) for down in self.downs]
        queries = [tile.query(row) for row in self._copied_rows(self.q)]
        state = RunningSoftmax.empty(self.type, len(rows), spec.columns // TILED_TEAM.size)
        weigh = partial(weight_of, target=self.target)
        with b.loop(tile.stop, start=tile.start, step=spec.keys, carry=state.flat()) as loop:
            scores = [[x * tile.scale for x in row] for row in self._scores(queries, loop.counter)]
            scores = tile.masked(scores, rows, loop.counter, team.member, self.offsets)
            state, weights = tile.absorb(state.holding(loop.carried), scores, team, weigh)
            place = b.let(self.memory + self.weights.offset(team.index, team.member))
            for down, row in zip(self.downs, weights, strict=True):
                for key, weight in zip(self.offsets, row, strict=True):
                    b.store(place + (down * self.weights.pitch + key * self.type.bytes), weight)
            loop.next = state._replace(sums=self._with_values(state.sums, loop.counter)).flat()
        state = state.holding(loop.results)
        shares = tile.shares(state, rows, team, ops.eq(team.member, 0))
        b.barrier()
        for down, row, share in zip(self.downs, state.sums, shares, strict=True):
            for i, right in enumerate(self.rights):
                run = ops.concat(row[i * self.run : (i + 1) * self.run])
                column = team.member * self.run + right
                place = tile.result_at(self.memory, team.index + down, column, spec.columns)
                b.store(place, normalized(run, share, spec.attention.clears_nans))
        tile.finish(self.memory, 0, spec.rows, spec.columns, team)
        return b.finish()

    def _copied_rows(self, matrix: _LocalMatrix) -> list[Expr]:
        downs = range(0, matrix.rows, TILED_TEAM.threads // _COPIERS)
        return [self.copier_row + down for down in downs]

    def _key_rows(self, source: Cursor, keys: Sequence[Expr]) -> list[Cursor]:
        last = self.tile.stop - 1
        return [source.moved(-2, wide(ops.minimum(key, last))).at(()) for key in keys]

    def _fetch(
        self, matrix: _LocalMatrix, rows: Sequence[Cursor], first: Expr, size: Expr
    ) -> list[list[Expr]]:
        """This thread's vectors of the rows, from column `first` on, and zeros from `size` on."""
        lanes = self.spec.lanes
        columns = [
            first + self.copier_column + i for i in range(0, matrix.columns, _COPIERS * lanes)
        ]
        loaded = [
            [
                row.moved(-1, wide(ops.minimum(column, size - lanes))).load(lanes)
                for column in columns
            ]
            for row in rows
        ]
        return [
            [
                ops.select(c < size, widen(x, self.type), 0)
                for c, x in zip(columns, row, strict=True)
            ]
            for row in loaded
        ]

    def _put(self, matrix: _LocalMatrix, vectors: Rows) -> None:
        place = self.b.let(self.memory + matrix.offset(self.copier_row, self.copier_column))
        down = TILED_TEAM.threads // _COPIERS * matrix.pitch
        for i, row in enumerate(vectors):
            for j, vector in enumerate(row):
                self.b.store(place + (i * down + j * _COPIERS * vector.type.bytes), vector)

    def _take(self, matrix: _LocalMatrix, row: Expr, downs: Sequence[int], column: Expr) -> Rows:
        place = self.b.let(self.memory + matrix.offset(row, column))
        return [lanes_in(self.b.load(self.vector, place + down * matrix.pitch)) for down in downs]

    def _added(self, sums: Sequence[Expr], lefts: Rows, rights: Rows) -> list[Expr]:
        """Plus the dot product of each of `lefts` with each of `rights`."""
        pairs = [(left, right) for left in lefts for right in rights]
        for i in range(self.vector.lanes):
            terms = zip(pairs, sums, strict=True)
            sums = [self.b.let(ops.muladd(x[i], y[i], total)) for (x, y), total in terms]
        return list(sums)

    def _scores(self, queries: Sequence[Cursor], start: Expr) -> Rows:
        b, team, depth = self.b, self.team, self.tile.size("depth")
        numbers = [start + ops.cast(row, I32) for row in self._copied_rows(self.k)]
        sides = (self.q, queries), (self.k, self._key_rows(self.tile.k, numbers))
        zeros = [const(self.type, 0)] * (len(self.downs) * len(self.offsets))
        with b.loop(depth, step=self.slice, carry=zeros, never_empty=True) as outer:
            fetched = [self._fetch(matrix, rows, outer.counter, depth) for matrix, rows in sides]
            b.barrier()
            for (matrix, _), vectors in zip(sides, fetched, strict=True):
                self._put(matrix, vectors)
            b.barrier()
            end, step = ops.minimum(depth - outer.counter, self.slice), self.vector.lanes
            with b.loop(end, step=step, carry=outer.carried, never_empty=True) as inner:
                lefts = self._take(self.q, team.index, self.downs, inner.counter)
                rights = self._take(self.k, team.member, self.offsets, inner.counter)
                inner.next = self._added(inner.carried, lefts, rights)
            outer.next = inner.results
        return in_rows(outer.results, len(self.downs))

    def _with_values(self, sums: Rows, start: Expr) -> Rows:
        b, team, tile, run = self.b, self.team, self.tile, self.type.with_lanes(self.run)
        count = b.let(ops.cast(ops.minimum(tile.stop - start, self.spec.keys), U32))
        with b.loop(count, step=self.slice, carry=flattened(sums), never_empty=True) as outer:
            keys = [start + ops.cast(outer.counter + row, I32) for row in self._copied_rows(self.v)]
            first, rows = tile.across * self.spec.columns, self._key_rows(tile.v, keys)
            fetched = zip(keys, self._fetch(self.v, rows, first, tile.size("columns")), strict=True)
            b.barrier()
            self._put(
                self.v, [[ops.select(k < tile.stop, x, 0) for x in row] for k, row in fetched]
            )
            b.barrier()
            end, step = ops.minimum(count - outer.counter, self.slice), self.vector.lanes
            with b.loop(end, step=step, carry=outer.carried, never_empty=True) as inner:
                lefts = self._take(
                    self.weights, team.index, self.downs, outer.counter + inner.counter
                )
                place = b.let(self.memory + self.v.offset(inner.counter, team.member * self.run))
                by_key = [
                    [
                        b.load(run, place + (i * self.v.pitch + r * self.type.bytes))
                        for r in self.rights
                    ]
                    for i in range(step)
                ]
                rights = zip(*[flattened(list(map(lanes_in, row))) for row in by_key], strict=True)
                inner.next = self._added(inner.carried, lefts, list(map(list, rights)))
            outer.next = inner.results
        return in_rows(outer.results, len(sums))
