"""Binary searches, a batch at a time.

All searches of a batch take one step together, so that their loads overlap and nothing branches on
data. They start from the range between the batch's least and greatest value, which for values that
are nearly in order leaves few steps.
"""

from __future__ import annotations

import math

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index, to_bits
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import F64, I64, Kind, Type
from lanewise.targets.target import Target

BATCH = 256
SCRATCH_BYTES = 2 * BATCH * I64.bytes
_KEYS, _PLACES = SCRATCH, SCRATCH + BATCH * I64.bytes


@dataclass(frozen=True)
class SearchSpec:
    element: Type
    counts_equal: bool
    interpolates: bool = False

    def build(self, target: Target) -> Kernel:
        b, lanes, size = Builder("search"), max(target.lanes(64), 4), self.element.bytes
        start = b.let(TASK * b.integer("piece"))
        stop = ops.minimum(start + b.integer("piece"), b.integer("count"))
        with b.range(stop, start=start, step=BATCH) as first:
            count = b.let(ops.minimum(stop - first, BATCH))
            least, most = self._load_keys(
                b, b.let(b.pointer("values") + first * size), count, lanes
            )
            low, high = self._search_both(b, least, most)
            with b.range(count, step=lanes, never_empty=True) as i:
                b.store(_PLACES + i * 8, broadcast(low, lanes))
            with b.loop_while([low < high, high - low]) as loop:
                half = b.let(loop.carried[1] + 1 >> 1)
                self._advance(b, count, lanes, half)
                loop.next = [loop.carried[1] > half, loop.carried[1] - half]
            with b.range(count, step=lanes, never_empty=True) as i:
                if self.interpolates:
                    x = b.load(
                        F64.with_lanes(lanes), b.pointer("values") + (first + i) * 8, count - i
                    )
                    result = _interpolated(b, x, _listed(b, i, lanes))
                else:
                    result = b.load(I64.with_lanes(lanes), _PLACES + i * 8)
                b.prefetch(b.pointer("results") + (first + i + BATCH) * 8)
                b.store(b.pointer("results") + (first + i) * 8, result, count - i)
        return b.finish()

    def key(self, x: Expr) -> Expr:
        """Integers in the elements' order. Both zeros are one key, and all NaNs the greatest."""
        if not self.element.is_float:
            return x
        magnitude = x & x.type.highest
        is_nan = magnitude > to_bits(self.element, math.inf)
        return ops.select(is_nan, x.type.highest, ops.select(x < 0, -magnitude, magnitude))

    @property
    def bits(self) -> Type:
        return self.element.with_kind(Kind.INT) if self.element.is_float else self.element

    def precedes(self, element: Expr, key: Expr) -> Expr:
        return self.key(element) <= key if self.counts_equal else self.key(element) < key

    def _load_keys(self, b: Builder, values: Expr, count: Expr, lanes: int) -> tuple[Expr, Expr]:
        """Puts them in scratch, and gives the least and the greatest."""
        vector, size = self.bits.with_lanes(lanes), self.element.bytes
        first = broadcast(b.let(self.key(b.load(self.bits, values))), lanes)
        with b.loop(count, step=lanes, carry=[first, first], never_empty=True) as loop:
            left, (least, most) = count - loop.counter, loop.carried
            b.prefetch(values + (loop.counter + BATCH) * size)  # the CPU does not foresee masks
            keys = self.key(b.load(vector, values + loop.counter * size, left))
            keys = b.let(ops.select(ops.ramp(vector) < ops.cast(left, self.bits), keys, first))
            b.store(_KEYS + loop.counter * size, keys)
            loop.next = [ops.minimum(least, keys), ops.maximum(most, keys)]
        least, most = loop.results
        return b.let(ops.reduce(Op.REDUCE_MIN, least)), b.let(ops.reduce(Op.REDUCE_MAX, most))

    def _search_both(self, b: Builder, *keys: Expr) -> list[Expr]:
        length, size = b.integer("length"), self.element.bytes
        with b.loop_while([length > 0, length, const(I64, 0), const(I64, 0)]) as loop:
            _, span, *places = loop.carried
            half, moved = b.let(span + 1 >> 1), []
            for place, key in zip(places, keys, strict=True):
                element = b.load(self.bits, b.pointer("table") + (place + half - 1) * size)
                moved.append(place + ops.select(self.precedes(element, key), half, index(0)))
            loop.next = [span > half, span - half, *moved]
        return loop.results[2:]

    def _advance(self, b: Builder, count: Expr, lanes: int, half: Expr) -> None:
        size = self.element.bytes
        table = b.let(b.pointer("table") + (half - 1) * size)
        with b.range(count, step=lanes, never_empty=True) as i:
            each = _listed(b, i, lanes)
            elements = ops.concat([b.load(self.bits, table + place * size) for place in each])
            keys = b.load(self.bits.with_lanes(lanes), _KEYS + i * size)
            places = b.load(I64.with_lanes(lanes), _PLACES + i * 8)
            b.store(
                _PLACES + i * 8, ops.select(self.precedes(elements, keys), places + half, places)
            )


def _listed(b: Builder, first: Expr, lanes: int) -> list[Expr]:
    return [b.load(I64, _PLACES + first * 8 + lane * 8) for lane in range(lanes)]


def _interpolated(b: Builder, x: Expr, intervals: list[Expr]) -> Expr:
    def both_ends(name: str) -> list[Expr]:
        pairs = ops.concat([b.load(F64.with_lanes(2), b.pointer(name) + i * 8) for i in intervals])
        return [b.let(ops.lanes_of(pairs, end, len(intervals), 2)) for end in (0, 1)]

    knots, heights = both_ends("knots"), both_ends("heights")
    return on_line(x, knots, heights, [b.load(F64, b.pointer("ends") + at) for at in (0, 8)])


def on_line(x: Expr, knots: list[Expr], heights: list[Expr], ends: list[Expr]) -> Expr:
    """Where the line from one end of an interval is NaN, NumPy tries the other, then a flat one."""
    (x0, x1), (y0, y1), (left, right) = knots, heights, ends
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = ops.select(ops.eq(y, y), y, slope * (x - x1) + y1)
    y = ops.select(ops.eq(x, x0) | (ops.ne(y, y) & ops.eq(y0, y1)), y0, y)
    y = ops.select(ops.ne(x, x), x, ops.select(ops.eq(x, x1), y1, y))
    return ops.select(x < x0, left, ops.select(x > x1, right, y))
