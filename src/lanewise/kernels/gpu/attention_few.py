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
        return _FewQueriesWriter(self, target).write()


class _FewQueriesWriter:
    def __init__(self, spec: FewQueriesSpec, target: Target) -> None:
        b = self.b = GpuBuilder("attention")
        self.spec, self.target, self.type = spec, target, spec.attention.type
        self.tile = QueryTile(b, spec.attention, spec.rows, spec.keys, target)
        self.team, self.weigh = Team(b, spec.team, target), partial(weight_of, target=target)
        self.column, self.step = b.let(self.team.member * spec.lanes), spec.team.size * spec.lanes
        self.numbers = [const(U32, row) for row in range(spec.rows)]
        self.rows = list(map(self.tile.row, self.numbers))

    def write(self) -> Kernel:
        b, spec, tile = self.b, self.spec, self.tile
        queries = [
            [b.let(x * tile.scale) for x in self._load(tile.query(row), spec.depth_turns, "depth")]
            for row in self.numbers
        ]
        state = RunningSoftmax.empty(self.type, spec.rows, spec.value_turns * spec.lanes)
        with b.loop(tile.stop, start=tile.start, step=spec.keys, carry=state.flat()) as loop:
            loop.next = self._attend(state.holding(loop.carried), queries, loop.counter).flat()
        self._finish(state.holding(loop.results))
        return b.finish()

    def _load(self, row: Cursor, turns: int, size_name: str) -> list[Expr]:
        """This thread's elements, with zeros past the end, which only the last turn reaches."""
        lanes, size = self.spec.lanes, self.tile.size(size_name)
        last, own = self.column + (turns - 1) * self.step, row.moved(-1, wide(self.column))
        places = [own.moved(-1, turn * self.step) for turn in range(turns - 1)]
        places.append(row.moved(-1, wide(ops.minimum(last, size - lanes))))
        *whole, ragged = (widen(place.load(lanes), self.type) for place in places)
        return flattened(list(map(lanes_in, [*whole, ops.select(last < size, ragged, 0)])))

    def _attend(self, state: RunningSoftmax, queries: Rows, start: Expr) -> RunningSoftmax:
        b, spec, tile, team = self.b, self.spec, self.tile, self.team
        offsets = range(0, spec.keys, spec.team.teams)
        own = [start + ops.cast(team.index, I32) + offset for offset in offsets]
        places = [wide(ops.minimum(key, tile.stop - 1)) for key in own]
        keys = [self._load(tile.k.moved(-2, at), spec.depth_turns, "depth") for at in places]
        values = [self._load(tile.v.moved(-2, at), spec.value_turns, "columns") for at in places]
        dots = team.fold(add, [_dot(query, key) for query in queries for key in keys])
        team.end_round()
        scores = tile.masked(in_rows(dots, spec.rows), self.rows, start, team.index, offsets)
        state, weights = tile.absorb(state, scores, None, self.weigh)
        for i, (key, value) in enumerate(zip(own, values, strict=True)):
            value = [b.let(ops.select(key < tile.stop, x, 0)) for x in value]
            for sums, row in zip(state.sums, weights, strict=True):
                sums[:] = [b.let(ops.muladd(row[i], *p)) for p in zip(value, sums, strict=True)]
        return state

    def _finish(self, state: RunningSoftmax) -> None:
        """Peers are the threads that have the same columns."""
        b, spec, tile, team = self.b, self.spec, self.tile, self.team
        peers = Team(b, TeamShape(spec.threads, spec.team.teams, is_adjacent=False), self.target)
        state, _ = tile.absorb(state, [[]] * spec.rows, peers, self.weigh)
        shares = tile.shares(state, self.rows, peers, ops.eq(team.thread, 0))
        sums = in_rows(peers.fold(add, flattened(state.sums)), spec.rows)
        memory = b.local(results_bytes(spec.rows, spec.columns, self.type))
        with b.when(ops.eq(team.index, 0)):
            for row, own, share in zip(self.numbers, sums, shares, strict=True):
                for turn, right in enumerate(range(0, spec.columns, self.step)):
                    vector = ops.concat(own[turn * spec.lanes : (turn + 1) * spec.lanes])
                    place = tile.result_at(memory, row, self.column + right, spec.columns)
                    b.store(place, normalized(vector, share, spec.attention.clears_nans))
        tile.finish(memory, 0, spec.rows, spec.columns, team)


def _dot(xs: list[Expr], ys: list[Expr]) -> Expr:
    total = xs[0] * ys[0]
    for x, y in zip(xs[1:], ys[1:], strict=True):
        total = ops.muladd(x, y, total)
    return total
