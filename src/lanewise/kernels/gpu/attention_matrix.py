"""Attention on the matrix units. A warp keeps its queries' scores and sums in fragments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.base.integers import round_up
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.gpu.statements import CHUNK, WARP
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, I32, U32
from lanewise.kernels.gpu.heads import GpuAttention, QueryTile, Rows, RunningSoftmax, results_bytes
from lanewise.kernels.gpu.panels import CHUNK_ELEMENTS, bytes_before
from lanewise.kernels.gpu.teams import Team, TeamShape
from lanewise.kernels.gpu.weights import binary_weight
from lanewise.kernels.math.exponential import LN2, LOG2_E
from lanewise.kernels.normalize.weights import normalized
from lanewise.kernels.operands import Cursor
from lanewise.targets.target import Target

FRAGMENT = 16  # rows and columns
_MOST_QUERY_REGISTERS = 32


@dataclass(frozen=True)
class MatrixAttentionSpec:
    """The rows of q, k and v are dense, and start on a chunk."""

    attention: GpuAttention
    warps: int
    row_blocks: int  # fragments of rows, for each warp
    keys: int  # in a block
    depth: int  # rounded up to fragments, as `columns` are
    columns: int

    @property
    def threads(self) -> int:
        return self.warps * WARP

    @property
    def rows(self) -> int:
        return self.warps * self.row_blocks * FRAGMENT

    def __str__(self) -> str:
        return f"tiles of {self.rows} queries x {self.keys} keys, {self.warps} warps"

    def build(self, target: Target) -> Kernel:
        return _MatrixAttentionWriter(self, target).write()


class _PaddedRows:
    """A tile in local memory. Its pitch is an odd number of chunks, so that eight rows put a column
    of chunks in all the banks."""

    def __init__(self, team: Team, start: int, rows: int, width: int, size: Expr) -> None:
        """`size` of the `width` columns exist, and the others become zeros."""
        self.b, self.start, chunks = team.b, start, round_up(width // CHUNK_ELEMENTS, 4)
        self.pitch = (chunks + 1) * CHUNK
        self.end = start + rows * self.pitch
        self._across = math.gcd(chunks, 8)
        self.row, self._chunk = team.thread // self._across, team.thread % self._across
        self.passes = range(0, rows, team.shape.threads // self._across)
        firsts = ((self._chunk + i) * CHUNK_ELEMENTS for i in range(0, chunks, self._across))
        self._sizes = [self.b.let(bytes_before(first, size)) for first in firsts]

    def copy_row(self, memory: Expr, down: int, source: Expr, exists: Expr | None = None) -> None:
        """This thread's chunks of the row `down` below its first."""
        own = memory + wide(self.row * self.pitch + self._chunk * CHUNK)
        for i, size in enumerate(self._sizes):
            offset = i * self._across * CHUNK
            size = size if exists is None else ops.select(exists, size, 0)
            place = own + (self.start + down * self.pitch + offset)
            self.b.add(gpu.StartCopy(place, source + offset, size))

    def first_chunk(self, row: Cursor) -> Expr:
        return row.pointer + wide(self._chunk * CHUNK)

    def copy_keys(self, memory: Expr, matrix: Cursor, start: Expr, stop: Expr) -> None:
        """Rows from `stop` on become zeros, and are not read."""
        first = self.b.let(start + ops.cast(self.row, I32))
        source, left = self.first_chunk(matrix.moved(-2, wide(first))), self.b.let(stop - first)
        for down in self.passes:
            source = self.b.let(source)
            self.copy_row(memory, down, source, left > down)
            source += matrix.strides[-2] * self.passes.step
        self.b.add(gpu.CommitCopies())

    def place(self, memory: Expr, row: Expr, chunk: Expr) -> Expr:
        return self.b.let(memory + wide(row * self.pitch + chunk * CHUNK) + self.start)

    def fragments(self, place: Expr, down: int, across: int, transposed: bool) -> Sequence[Expr]:
        return self.b.load_fragments(place + (down * self.pitch + 2 * across), transposed)


class _MatrixAttentionWriter:
    """Four threads share a row. Each has two neighbouring columns of every eight, in two rows of
    each fragment. The values are copied during the first product, the keys during the second."""

    def __init__(self, spec: MatrixAttentionSpec, target: Target) -> None:
        b = self.b = GpuBuilder("attention")
        self.spec, self.element = spec, spec.attention.q.type
        self.tile = tile = QueryTile(b, spec.attention, spec.rows, spec.keys, target)
        self.team = team = Team(b, TeamShape(spec.threads, 4), target)
        self.q = _PaddedRows(team, 0, spec.rows, spec.depth, tile.size("depth"))
        self.k = _PaddedRows(team, self.q.end, spec.keys, spec.depth, tile.size("depth"))
        self.v = _PaddedRows(team, self.k.end, spec.keys, spec.columns, tile.size("columns"))
        self.band = spec.warps * FRAGMENT  # rows, of which each warp has a fragment
        self.memory = b.local(max(self.v.end, results_bytes(self.band, spec.columns, F32)))

        lane, own = team.thread % WARP, team.thread // WARP * FRAGMENT
        self.own_row = own + lane // 4
        self.q_place = self.q.place(self.memory, own + lane % 16, lane // 16)
        self.k_place = self.k.place(self.memory, lane // 16 * 8 + lane % 8, lane // 8 % 2)
        self.v_place = self.v.place(self.memory, lane % 16, lane // 16)

    def write(self) -> Kernel:
        b, spec, tile, team = self.b, self.spec, self.tile, self.team
        for down in self.q.passes:
            self.q.copy_row(self.memory, down, self.q.first_chunk(tile.query(self.q.row + down)))
        self.k.copy_keys(self.memory, tile.k, tile.start, tile.stop)
        downs = [first + half for first in range(0, spec.rows, self.band) for half in (0, 8)]
        rows = [tile.row(self.own_row + down) for down in downs]
        # Scores count in powers of two, unless a mask's huge entries could then overflow.
        is_binary = all(mask.is_bool for mask in spec.attention.masks)
        scale = b.let(tile.scale * LOG2_E) if is_binary else tile.scale
        held = {}
        if spec.row_blocks * spec.depth // 4 <= _MOST_QUERY_REGISTERS:
            self._await_copies()
            held = {depth: self._queries(depth) for depth in range(0, spec.depth, FRAGMENT)}

        def weigh(gap: Expr) -> Expr:
            return binary_weight(gap if is_binary else gap * LOG2_E)

        state = RunningSoftmax.empty(F32, len(rows), spec.columns // 4)
        offsets = [first + i for first in range(0, spec.keys, 8) for i in (0, 1)]
        with b.loop(tile.stop, start=tile.start, step=spec.keys, carry=state.flat()) as loop:
            self._await_copies()
            self.v.copy_keys(self.memory, tile.v, loop.counter, tile.stop)
            scores = [[score * scale for score in row] for row in self._scores(held)]
            scores = tile.masked(scores, rows, loop.counter, team.member * 2, offsets)
            self._await_copies()
            self.k.copy_keys(self.memory, tile.k, loop.counter + spec.keys, tile.stop)
            state, weights = tile.absorb(state.holding(loop.carried), scores, team, weigh)
            self._add_values(state.sums, weights)
            loop.next = state.flat()
        state = state.holding(loop.results)
        if is_binary:
            state = state._replace(highest=[highest * LN2 for highest in state.highest])
        self._finish(state.sums, tile.shares(state, rows, team, ops.eq(team.member, 0)))
        return b.finish()

    def _await_copies(self) -> None:
        self.b.add(gpu.AwaitCopies(0))
        self.b.barrier()

    def _queries(self, depth: int) -> list[Sequence[Expr]]:
        downs = range(0, self.spec.rows, self.band)
        return [self.q.fragments(self.q_place, down, depth, transposed=False) for down in downs]

    def _multiply(
        self, sums: Rows, column: int, lefts: Sequence[Sequence[Expr]], right: Sequence[Expr]
    ) -> None:
        """Adds to a fragment's width of `sums`, from `column` on."""
        for upper, lower, left in zip(sums[::2], sums[1::2], lefts, strict=True):
            for half in (0, 2):
                pair = slice(column // 4 + half, column // 4 + half + 2)
                old = upper[pair] + lower[pair]
                new = self.b.multiply_fragments(left, right[half : half + 2], old, self.element)
                upper[pair], lower[pair] = new[:2], new[2:]

    def _scores(self, held: dict[int, list[Sequence[Expr]]]) -> Rows:
        spec = self.spec
        scores = [[const(F32, 0)] * (spec.keys // 4) for _ in range(2 * spec.row_blocks)]
        for depth in range(0, spec.depth, FRAGMENT):
            queries = held.get(depth) or self._queries(depth)
            for key in range(0, spec.keys, FRAGMENT):
                keys = self.k.fragments(self.k_place, key, depth, transposed=False)
                self._multiply(scores, key, queries, keys)
        return scores

    def _add_values(self, sums: Rows, weights: Rows) -> None:
        def rounded(row: list[Expr], first: int) -> Expr:
            pair = ops.cast(ops.concat(row[first : first + 2]), self.element)
            return self.b.let(ops.bitcast(pair, U32))

        for key in range(0, self.spec.keys, FRAGMENT):
            lefts = [
                [rounded(row, key // 4 + half) for half in (0, 2) for row in weights[i : i + 2]]
                for i in range(0, len(weights), 2)
            ]
            for column in range(0, self.spec.columns, FRAGMENT):
                values = self.v.fragments(self.v_place, key, column, transposed=True)
                self._multiply(sums, column, lefts, values)

    def _finish(self, sums: Rows, shares: Sequence[Expr]) -> None:
        b, spec, tile = self.b, self.spec, self.tile
        for block in range(spec.row_blocks):
            self._await_copies()
            for half in (0, 1):
                row, share = sums[2 * block + half], shares[2 * block + half]
                down, right = self.own_row + 8 * half, self.team.member * 2
                place = b.let(tile.result_at(self.memory, down, right, spec.columns))
                for i in range(0, len(row), 2):
                    pair = normalized(ops.concat(row[i : i + 2]), share, spec.attention.clears_nans)
                    b.store(place + 4 * i * F32.bytes, pair)
            tile.finish(self.memory, block * self.band, self.band, spec.columns, self.team)
