"""Attention of a few queries to many keys, which go from memory straight into registers."""

from __future__ import annotations

from functools import partial
from operator import add

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import I32, U32
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.heads import (
    GpuAttention,
    QueryTile,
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


@dataclass(frozen=True)
class FewQueriesSpec:
    """A team divides the length of a key and of a value. Each team attends to keys of its own, for
    all the rows, and the teams merge at the end."""

    attention: GpuAttention
    team: TeamShape
    rows: int
    lanes: int
    depth_turns: int  # vectors of a key, for each thread
    value_turns: int
    unroll: int  # keys that a team loads together

    @property
    def threads(self) -> int:
        return self.team.threads

    @property
    def keys(self) -> int:
        return self.team.teams * self.unroll

    @property
    def columns(self) -> int:
        return self.team.size * self.lanes * self.value_turns

    def __str__(self) -> str:
        return f"{self.rows} queries at a time, and {self.team} for the keys"

    def build(self, target: Target) -> Kernel:
        b, type = GpuBuilder("attention"), self.attention.type
        tile, team = (
            QueryTile(b, self.attention, self.rows, self.keys, target),
            Team(b, self.team, target),
        )
        weigh, step = partial(weight_of, target=target), self.team.size * self.lanes
        column = b.let(team.member * self.lanes)

        def load(row: Cursor, turns: int, size: Expr) -> list[Expr]:
            """This thread's elements, with zeros past the end, which only the last turn reaches."""
            last, own = column + (turns - 1) * step, row.moved(-1, wide(column))
            vectors = [own.moved(-1, turn * step).load(self.lanes) for turn in range(turns - 1)]
            ragged = row.moved(-1, wide(ops.minimum(last, size - self.lanes))).load(self.lanes)
            vectors = [
                *(widen(x, type) for x in vectors),
                ops.select(last < size, widen(ragged, type), 0),
            ]
            return flattened(list(map(lanes_in, vectors)))

        depth, columns = tile.size("depth"), tile.size("columns")
        numbers = [const(U32, row) for row in range(self.rows)]
        rows = list(map(tile.row, numbers))
        queries = [
            [b.let(x * tile.scale) for x in load(tile.query(row), self.depth_turns, depth)]
            for row in numbers
        ]
        state = RunningSoftmax.empty(type, self.rows, self.value_turns * self.lanes)
        offsets = range(0, self.keys, self.team.teams)
        with b.loop(tile.stop, start=tile.start, step=self.keys, carry=state.flat()) as loop:
            own = [loop.counter + ops.cast(team.index, I32) + offset for offset in offsets]
            places = [wide(ops.minimum(key, tile.stop - 1)) for key in own]
            keys = [load(tile.k.moved(-2, at), self.depth_turns, depth) for at in places]
            values = [load(tile.v.moved(-2, at), self.value_turns, columns) for at in places]
            dots = team.fold(add, [_dot(b, query, key) for query in queries for key in keys])
            team.end_round()
            scores = tile.masked(in_rows(dots, self.rows), rows, loop.counter, team.index, offsets)
            state, weights = tile.absorb(state.holding(loop.carried), scores, None, weigh)
            for i, (key, value) in enumerate(zip(own, values, strict=True)):
                value = [b.let(ops.select(key < tile.stop, x, 0)) for x in value]
                for sums, row in zip(state.sums, weights, strict=True):
                    sums[:] = [b.let(ops.muladd(row[i], *p)) for p in zip(value, sums, strict=True)]
            loop.next = state.flat()

        peers = Team(b, TeamShape(self.threads, self.team.teams, is_adjacent=False), target)
        state, _ = tile.absorb(state.holding(loop.results), [[]] * self.rows, peers, weigh)
        shares = tile.shares(state, rows, peers, ops.eq(team.thread, 0))
        sums = in_rows(peers.fold(add, flattened(state.sums)), self.rows)
        memory = b.local(results_bytes(self.rows, self.columns, type))
        with b.when(ops.eq(team.index, 0)):
            for row, own, share in zip(numbers, sums, shares, strict=True):
                for turn, right in enumerate(range(0, self.columns, step)):
                    vector = ops.concat(own[turn * self.lanes : (turn + 1) * self.lanes])
                    place = tile.result_at(memory, row, column + right, self.columns)
                    b.store(place, normalized(vector, share, self.attention.clears_nans))
        tile.finish(memory, 0, self.rows, self.columns, team)
        return b.finish()


def _dot(b: GpuBuilder, xs: list[Expr], ys: list[Expr]) -> Expr:
    total = xs[0] * ys[0]
    for x, y in zip(xs[1:], ys[1:], strict=True):
        total = ops.muladd(x, y, total)
    return b.let(total)
