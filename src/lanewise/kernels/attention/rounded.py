"""Flash attention whose two products run on integers, for a lower `precision`.

Each row of Q, K and V has a scale of its own, so a masked key changes nothing. The scale of a row
of V joins that key's weights, and a query's weights are then rounded block by block. The scores,
their softmax and the running results stay in f32.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I16, I32
from lanewise.kernels.attention.kernel import AttentionSpec, Head, QueryRows, parts_of
from lanewise.kernels.gemm import Gemm, Tile, widen
from lanewise.kernels.gemm.pack import Matrix, left_row_bytes
from lanewise.kernels.gemm.rounding import Rounding, magnitude
from lanewise.kernels.gemm.scaled import Integers, ScaledGemm
from lanewise.kernels.gemm.scaled_pack import round_left, round_right
from lanewise.kernels.normalize.weights import weight
from lanewise.targets.target import Target

# A query's integer weights for one block add up to at most _WEIGHT_SUM, plus half a step each, so
# no sum of their products with values overflows. The unit keeps the sum of a block's scales finite.
_VALUES = Rounding(I16, 8191, unit=32)
_WEIGHTS = Rounding(I16, 32767, unit=32767)
_WEIGHT_SUM = 260_000
_LEAST_TOP = 2.0**-112  # by which the largest integer can still be divided
_INFINITY = 0x7F80_0000  # as a magnitude


@dataclass(frozen=True)
class RoundedAttentionSpec(AttentionSpec):
    KEYS_TOGETHER = 2
    MOST_QUERIES = 1024
    COPY_COST = 20

    score_integers: Integers = None  # type: ignore[assignment]
    words: Gemm = None  # type: ignore[assignment]

    @property
    def score_gemm(self) -> ScaledGemm:
        """It says how Q and K are packed."""
        narrowed = replace(self.score_integers.gemm, vectors=self.gemm.vectors)
        return ScaledGemm.of(replace(self.score_integers, gemm=narrowed))

    @property
    def score_groups(self) -> int:
        return -(-self.depth // self.score_gemm.factor)

    @property
    def query_rows(self) -> int:
        return self.score_gemm.panel_bytes(self.score_groups) // self.gemm.panel_step

    @property
    def key_pitch(self) -> int:
        return left_row_bytes(self.score_gemm, self.depth)

    @property
    def rounding(self) -> str:
        if self.score_gemm.left is I16:
            return 'precision "high": int16 with a scale for each row'
        return 'precision "low": scores from 8 bits, and weighted sums from int16'

    def further_scratch(self, keys: int) -> dict[str, int]:
        names = ("value_scales", "value_boosts", "value_multipliers", "not_finite")
        return dict.fromkeys(names, (keys + self.gemm.lanes) * F32.bytes)

    def head(self, b: Builder, target: Target, inputs: Sequence[Matrix], first: Expr) -> Head:
        return _RoundedHead(self, b, target, inputs, first)


class _RoundedHead(Head):
    """A row of the values in scratch holds two keys' integers, interleaved."""

    spec: RoundedAttentionSpec
    steps: list[Expr]  # what an integer of the block's weighted sums stands for, by query

    def _copy_queries(self, source: Matrix, count: Expr, q: QueryRows) -> None:
        b, spec = self.b, self.spec
        round_right(b, spec.score_gemm, source, index(spec.depth), count, q.pointer, 0)
        factor = b.load(F32, b.pointer("scale")) * (1 / spec.score_integers.right.unit)
        q.store(0, [scales * factor for scales in q.load(0)])

    def _copy_block(self, keys: Matrix, values: Matrix, count: Expr) -> None:
        b, spec = self.b, self.spec
        round_left(b, spec.score_gemm, keys, count, index(spec.depth), self.keys, spec.key_pitch)
        self._measure_values(values, count)
        with b.range(count, step=2, never_empty=True) as key:
            self._round_values(values, key, b.let(ops.minimum(key + 1, count - 1)))

    def _row(self, values: Matrix, key: Expr) -> list[Expr]:
        lanes, length = self.gemm.lanes, self.spec.value_depth
        counts = {
            at: length - at if length - at < lanes else None for at in range(0, length, lanes)
        }
        return [widen(values.load_row(self.b, key, at, lanes, n), F32) for at, n in counts.items()]

    def _measure_values(self, values: Matrix, count: Expr) -> None:
        """Each key's scale, from its finite values. The spare keys get 0."""
        b, lanes = self.b, self.gemm.lanes
        places = [self._part(f"value_{name}") for name in ("scales", "boosts", "multipliers")]
        zeros = const(I32.with_lanes(lanes), 0)
        b.store(places[0] + count * I32.bytes, zeros)
        with b.loop(count, carry=[zeros], never_empty=True) as loop:
            sizes = [b.let(magnitude(x)) for x in self._row(values, loop.counter)]
            finite = reduce(ops.maximum, [ops.select(size < _INFINITY, size, 0) for size in sizes])
            b.store(places[0] + loop.counter * I32.bytes, ops.reduce(Op.REDUCE_MAX, finite))
            loop.next = [reduce(ops.maximum, sizes, loop.carried[0])]
        b.store(self._part("not_finite"), ops.reduce(Op.REDUCE_MAX, loop.results[0]))
        with b.range(count * I32.bytes, step=zeros.type.bytes, never_empty=True) as offset:
            scales = _VALUES.scales(b, b.load(zeros.type, places[0] + offset))
            for place, vector in zip(places, scales, strict=True):
                b.store(place + offset, vector)

    def _round_values(self, values: Matrix, first: Expr, second: Expr) -> None:
        b, rows = self.b, []
        for key in (first, second):
            boost, multiplier = (
                b.load(F32, self._part(name) + key * F32.bytes)
                for name in ("value_boosts", "value_multipliers")
            )
            rows.append([x * boost * multiplier for x in self._row(values, key)])
        into, one = b.let(self.values + (first >> 1) * self.spec.value_pitch), const(F32, 1)
        for position, pair in enumerate(zip(*rows, strict=True)):
            b.store(into + position * pair[0].type.bytes, _VALUES.interleaved(pair, one, one))

    def _scores(self, q: QueryRows, first: Expr, height: int) -> Tile:
        b, spec, packed = self.b, self.spec, self.spec.score_gemm
        gemm, rows = spec.score_integers.gemm, self._key_rows(first, height)
        if spec.score_integers.left.zero:
            terms = [b.load(gemm.sum_vector, place) for place in q.moved(1).vectors()]
            sums = gemm.start_from(b, [terms] * height)
        else:
            sums = gemm.zeros(b, height, self.gemm.vectors)
        unroll = 2 - spec.score_groups % 2
        sums = gemm.accumulate(
            b,
            sums,
            [row + packed.ROW_HEADER for row in rows],
            [vector + packed.panel_header for vector in q.vectors()],
            spec.score_groups,
            right_step=q.step,
            unroll=unroll,
            whole_rounds=True,
        )
        tile, query_steps = [], q.load(0)
        for row, totals in zip(rows, gemm.read(b, sums), strict=True):
            key_step = b.load(F32, row) * (1 / spec.score_integers.left.unit)
            pairs = zip(totals, query_steps, strict=True)
            tile.append([ops.cast(total, F32) * (key_step * step) for total, step in pairs])
        return tile

    def _weigh_scores(self, levels: Sequence[Expr], keys: Expr) -> list[Expr]:
        b, level = self.b, self._long_level(levels, keys)
        width, lanes, scales = self.gemm.panel_columns, self.gemm.lanes, self._part("value_scales")
        together, zeros = level.type.lanes // width, const(F32.with_lanes(width), 0)
        with b.loop(keys, step=together, carry=[zeros] * 3, never_empty=True) as loop:
            total, scaled_total, largest = loop.carried
            place = self.scores.moved(loop.counter).pointer
            weights = b.let(weight(b.load(level.type, place), level, self.target))
            for key, part in enumerate(parts_of(weights, width)):
                scale = broadcast(b.load(F32, scales + (loop.counter + key) * F32.bytes), lanes)
                scaled = b.let(part * ops.concat([b.let(scale)] * self.gemm.vectors))
                b.store(place + key * self.scores.step, scaled)
                total, scaled_total = total + part, scaled_total + scaled
                largest = ops.maximum(largest, scaled)
            loop.next = [total, scaled_total, largest]
        total, scaled_total, largest = loop.results
        top = ops.maximum(largest, scaled_total * (_WEIGHTS.largest / _WEIGHT_SUM))
        self._round_weights(parts_of(b.let(top), lanes), keys)
        return parts_of(total, lanes)

    def _round_weights(self, tops: Sequence[Expr], keys: Expr) -> None:
        """In place, with two keys in each row. A weight of `tops` becomes the largest integer."""
        b, scores, one = self.b, self.scores, const(F32, 1)
        floored = [b.let(ops.maximum(_LEAST_TOP, top)) for top in tops]
        multipliers = [b.let(_WEIGHTS.largest / top) for top in floored]
        scores.store(keys, scores.filled(0))
        with b.range(_pairs(keys), never_empty=True) as pair:
            columns = zip(
                scores.load(2 * pair), scores.load(2 * pair + 1), multipliers, strict=True
            )
            scores.store(pair, [_WEIGHTS.interleaved(both, one, by) for *both, by in columns])
        # A masked block gets 0 and not a denormal, which is slow on some CPUs.
        self.steps = [
            b.let(ops.select(ops.eq(top, 0), 0, used) * (1 / (_WEIGHTS.largest * _VALUES.unit)))
            for top, used in zip(tops, floored, strict=True)
        ]

    def _weighted_values(self, first: Expr, height: int, keys: Expr) -> Tile:
        b, gemm = self.b, self.spec.words
        sums = gemm.accumulate(
            b,
            gemm.zeros(b, height, self.gemm.vectors),
            [self.values + first * I32.bytes + i * I32.bytes for i in range(height)],
            self.scores.vectors(),
            _pairs(keys),
            left_step=self.spec.value_pitch,
            right_step=self.scores.step,
            whole_rounds=True,
        )
        return [
            [ops.cast(total, F32) * step for total, step in zip(row, self.steps, strict=True)]
            for row in gemm.read(b, sums)
        ]

    def _attend_panel(self, query: Expr, queries: Expr, key: Expr, keys: Expr) -> None:
        """Values that no integer stands for are added as they are, so they reach what they would
        reach in f32."""
        super()._attend_panel(query, queries, key, keys)
        b, (_, _, results, _) = self.b, self._panel(query)
        with (
            b.when(b.load(I32, self._part("not_finite")) >= _INFINITY),
            b.range(key + keys, start=key) as row,
            b.range(self.spec.value_depth) as column,
        ):
            value = b.let(widen(self.v.load_row(b, row, column, 1), F32))
            with b.when(magnitude(value) >= _INFINITY):
                results.store(column, [total + value for total in results.load(column)])


def _pairs(keys: Expr) -> Expr:
    return keys + 1 >> 1
