"""Reductions: a team of threads shares each result, and merges its parts in local memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, I64, U32, Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.operands import Cursor, Operand, unravel
from lanewise.targets.target import Target

State = Sequence[Expr]  # a value, and for argmin and argmax its position


@dataclass(frozen=True)
class Reducer:
    kind: str
    element: Type

    @property
    def state_types(self) -> tuple[Type, ...]:
        value = F32 if self.element.is_half else self.element
        return (value, I64) if self.kind.startswith("arg") else (value,)

    def neutral(self, lanes: int) -> State:
        value = self.state_types[0]
        low, high = (value.lowest, value.highest) if value.is_integer else (-math.inf, math.inf)
        number = 0 if self.kind == "sum" else high if self.kind.endswith("min") else low
        numbers = zip(self.state_types, (number, I64.highest), strict=False)
        return [const(type.with_lanes(lanes), number) for type, number in numbers]

    def merge(self, left: State, right: State) -> State:
        """A NaN beats every number, and of equals the first wins."""
        a, b = left[0], right[0]
        if self.kind == "sum":
            return [a + b]
        wins, ties = a < b if self.kind.endswith("min") else a > b, ops.eq(a, b)
        if a.type.is_float:
            wins |= ops.ne(a, a) & ops.eq(b, b)
            ties |= ops.ne(a, a) & ops.ne(b, b)
        if len(left) > 1:
            wins |= ties & (left[1] < right[1])
        return [ops.select(wins, x, y) for x, y in zip(left, right, strict=True)]

    def result(self, state: State) -> Expr:
        return state[1] if len(state) > 1 else ops.cast(state[0], self.element)


@dataclass(frozen=True)
class GpuReduceSpec:
    """Vectors run `along` the reduced axes, which are then the inputs' last, or else across them.

    A work-group reduces `share` of the `length` positions for some of the `results`; both count
    vectors on the side that has them. A team has `1 << team_bits` threads. Without an epilogue the
    states go to `partial0`... as [part, result]; without `pre` the inputs are such states.
    """

    reducer: Reducer
    pre: Formula | None
    inputs: tuple[Operand, ...]
    epilogue: Epilogue | None
    kept_rank: int
    reduced_rank: int
    along: bool
    lanes: int
    unroll: int
    threads: int
    counter: Type

    def build(self, target: Target) -> Kernel:
        return _GpuReduceWriter(self, target).write()


class _GpuReduceWriter:
    def __init__(self, spec: GpuReduceSpec, target: Target) -> None:
        self.spec, self.target, self.b = spec, target, GpuBuilder("reduce")
        self.kept_lanes, self.reduced_lanes = (1, spec.lanes) if spec.along else (spec.lanes, 1)

    def _size(self, name: str) -> Expr:
        return self.b.integer(name, self.spec.counter)

    def _indices(self, flat: Expr, stem: str, rank: int, lanes: int) -> list[Expr]:
        sizes = [self._size(f"{stem}{axis}") for axis in range(1, rank)]
        *outer, inner = map(wide, unravel(self.b, flat, sizes))
        return [*outer, inner * lanes]

    def write(self) -> Kernel:
        b, spec = self.b, self.spec
        thread, team_bits = b.thread(), b.integer("team_bits", U32)
        teams = const(U32, spec.threads) >> team_bits
        # Neighbouring threads must read neighbouring memory.
        if spec.along:
            team, member = thread >> team_bits, thread & ((const(U32, 1) << team_bits) - 1)
            spacing = const(U32, 1)
        else:
            team, member, spacing = thread & (teams - 1), thread // teams, teams
        member = b.let(member)
        part, block = unravel(b, ops.cast(b.group(), spec.counter), [self._size("blocks")])
        result = b.let(block * ops.cast(teams, spec.counter) + ops.cast(team, spec.counter))
        results = self._size("results")
        kept = self._indices(
            ops.minimum(result, results - 1), "kept", spec.kept_rank, self.kept_lanes
        )
        state = self._accumulate(kept, part, member, const(U32, 1) << team_bits)
        state = self._merge_team(self._merge_lanes(state), thread, member, spacing, team_bits)
        with b.when(ops.eq(member, 0) & (result < results)):
            if spec.epilogue is not None:
                out = spec.epilogue.declare(b, spec.kept_rank, self.target)
                out.at(kept).finish(spec.reducer.result(state))
            else:
                place = wide(part) * wide(results) + wide(result)
                for i, value in enumerate(state):
                    b.store(b.pointer(f"partial{i}") + place * value.type.bytes, value)
        return b.finish()

    def _accumulate(self, kept: list[Expr], part: Expr, member: Expr, members: Expr) -> State:
        b, spec = self.b, self.spec
        rank = spec.kept_rank + spec.reduced_rank
        origins = [o.declare(b, f"in{i}", rank) for i, o in enumerate(spec.inputs)]
        zeros = [0] * spec.reduced_rank
        rows = [o.at([*kept, *zeros] if spec.along else [*zeros, *kept]) for o in origins]
        start, step = part * self._size("share"), b.let(ops.cast(members, spec.counter))
        stop = b.let(ops.minimum(start + self._size("share"), self._size("length")))
        neutral = spec.reducer.neutral(spec.lanes)
        first = start + ops.cast(member, spec.counter)
        with b.loop(stop, start=first, step=step * spec.unroll, carry=neutral) as loop:
            positions = [loop.counter + step * turn for turn in range(spec.unroll)]
            items = [self._read(rows, ops.minimum(position, stop - 1)) for position in positions]
            total = items[0]
            for position, item in zip(positions[1:], items[1:], strict=True):
                pairs = zip(item, neutral, strict=True)
                total = spec.reducer.merge(total, [ops.select(position < stop, *p) for p in pairs])
            loop.next = spec.reducer.merge(loop.carried, total)
        return loop.results

    def _read(self, rows: Sequence[Cursor], position: Expr) -> State:
        spec = self.spec
        indices = self._indices(position, "reduced", spec.reduced_rank, self.reduced_lanes)
        leading = [0] * spec.kept_rank if spec.along else []
        values = [row.at([*leading, *indices]).load(spec.lanes) for row in rows]
        if spec.pre is None:
            return values
        types = spec.reducer.state_types
        value = broadcast(
            ops.cast(apply_formula(spec.pre, values, self.target)[0], types[0]), spec.lanes
        )
        place = wide(position) * self.reduced_lanes + ops.ramp(I64.with_lanes(self.reduced_lanes))
        return [value, broadcast(place, spec.lanes)][: len(types)]

    def _merge_lanes(self, state: State) -> State:
        while (lanes := state[0].type.lanes) > self.kept_lanes:
            halves = ([ops.lanes_of(x, at, lanes // 2) for x in state] for at in (0, lanes // 2))
            state = self.spec.reducer.merge(*halves)
        return state

    def _merge_team(
        self, state: State, thread: Expr, member: Expr, spacing: Expr, team_bits: Expr
    ) -> State:
        b, types = self.b, [value.type for value in state]
        places = [
            b.let(b.local(self.spec.threads * type.bytes) + wide(thread * type.bytes))
            for type in types
        ]

        def read(distance: Expr) -> State:
            pairs = zip(types, places, strict=True)
            return [b.load(type, place + wide(distance * type.bytes)) for type, place in pairs]

        def write(values: State) -> None:
            for place, value in zip(places, values, strict=True):
                b.store(place, value)

        write(state)
        with b.range(team_bits) as level:
            b.barrier()
            half = const(U32, 1) << (team_bits - 1 - level)
            with b.when(member < half):
                write(self.spec.reducer.merge(read(const(U32, 0)), read(half * spacing)))
        return read(const(U32, 0))
