"""A quicksort on vectors, whose short segments are sorted in registers.

A segment has a *home*, where it must end, and as much room *away* from there. A partition reads it
forwards from either, and writes the low elements home and the high ones away, so it never branches
on data. Each segment knows bounds of its keys. They end a run of equal keys, and after many bad
pivots they are halved instead, which limits the depth.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise.base.frozen import NamedTuple
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, I64, PTR, Kind, Type
from lanewise.kernels.sort.network import sorted_lanes
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

SEGMENT_BYTES = 64
_SAMPLED_DEPTH = 48  # below this, a pivot is the middle of the bounds
_MOST_DEPTH = _SAMPLED_DEPTH + 64
_SAMPLES = 32
_SAMPLED_VECTORS = 64  # a shorter segment's pivot comes from nine elements
_UNROLL = 4
_AHEAD = 2048  # bytes. The CPU does not foresee the masked accesses to short lines.


class Segment(NamedTuple):
    source: Expr
    home: Expr
    away: Expr
    size: Expr
    low: Expr  # no key is less
    high: Expr
    depth: Expr

    @staticmethod
    def load(b: Builder, pointer: Expr) -> Segment:
        return Segment(*[b.load(PTR if i < 3 else I64, pointer + 8 * i) for i in range(7)])

    def store(self, b: Builder, pointer: Expr) -> None:
        for i, field in enumerate(self):
            b.store(pointer + 8 * i, field)


class Ranks(NamedTuple):
    """The places that a partition must get right. If there are none, all are wanted."""

    pointer: Expr
    size: Expr
    line: Expr  # the home of rank 0


class Quicksort:
    def __init__(self, b: Builder, element: Type, most_registers: int, target: Target) -> None:
        self._b, self._element, self._most_registers = b, element, most_registers
        self._key, self._bytes = element.with_kind(Kind.INT), element.bytes
        self._lanes = min(max(target.lanes(element.bits), 2), _SAMPLES // 2)
        self._vector = self._key.with_lanes(self._lanes)

    def whole(self, source: Expr, home: Expr, away: Expr, size: Expr) -> Segment:
        bounds = index(self._key.lowest), index(self._key.highest)
        return Segment(source, home, away, size, *bounds, index(0))

    def sort(
        self, first: Segment, ranks: Ranks | None = None, halves: tuple[Expr, Expr] | None = None
    ) -> None:
        """`halves` is a bool and a pointer. If that is true, the segment is only partitioned, and
        its halves are listed there. They share no memory, so threads can take one each."""
        b = self._b
        base = b.allocate((_MOST_DEPTH + 2) * SEGMENT_BYTES)
        splits = const(BOOL, 0) if halves is None else halves[0]
        if halves is not None:
            base = b.let(ops.select(splits, halves[1], base))
            for i in range(2):
                first._replace(size=index(0)).store(b, base + i * SEGMENT_BYTES)
        with b.loop_while([const(BOOL, 1), index(0), *first]) as loop:
            _, pending, *fields = loop.carried
            added = self._step(Segment(*fields), ranks, base + pending * SEGMENT_BYTES, splits)
            last = b.let(pending + added - 1)
            following = Segment.load(b, base + ops.maximum(last, 0) * SEGMENT_BYTES)
            loop.next = [(last >= 0) & ~splits, last, *following]

    def _step(self, segment: Segment, ranks: Ranks | None, top: Expr, splits: Expr) -> Expr:
        """Finishes a segment, or lists its halves at `top`. Gives the number of those."""
        b, (least, most) = self._b, self._wanted(segment, ranks)

        def unordered() -> list[Expr]:
            with b.when(ops.ne(ops.cast(segment.source, I64), ops.cast(segment.home, I64))):
                self._copy(segment)
            return [index(0)]

        def short() -> list[Expr]:
            self._sort_in_registers(segment, self._most_registers)
            return [index(0)]

        def long() -> list[Expr]:
            pivot = self._pivot(segment, least, most)
            lows = self._partition(segment, ops.cast(pivot, self._key))
            _, home, away, size, low, high, depth = segment
            rest = away + ops.select(splits, size - lows, 0) * self._bytes
            Segment(home, home, rest, lows, low, pivot, depth + 1).store(b, top)
            highs = Segment(
                away, home + lows * self._bytes, away, size - lows, pivot + 1, high, depth + 1
            )
            highs.store(b, top + SEGMENT_BYTES)
            return [index(2)]

        is_short = segment.size <= self._most_registers * self._lanes
        is_done = (least > most) | ops.eq(segment.low, segment.high)
        is_done = b.branch(
            is_done | is_short | (segment.depth > 0),
            lambda: [is_done],
            lambda: [self._is_in_order(segment)],
        )[0]
        return b.branch(is_done, unordered, lambda: b.branch(is_short, short, long))[0]

    def _is_in_order(self, segment: Segment) -> Expr:
        """For one that is longer than a vector. It mostly stops at the first."""
        b, last = self._b, self._b.let(segment.size - 1 - self._lanes)
        stop, goes_on = segment.size - 1, [const(BOOL, 1)]
        with b.loop(stop, step=self._lanes, carry=goes_on, is_conditional=True) as loop:
            here = segment.source + ops.minimum(loop.counter, last) * self._bytes
            keys, after = (self._to_key(b.load(self._vector, here + i)) for i in (0, self._bytes))
            loop.next = [ops.eq(ops.mask_bits(after < keys), 0)]
        return loop.results[0]

    def _wanted(self, segment: Segment, ranks: Ranks | None) -> Sequence[Expr]:
        """The first and the last place in the segment that must be right."""
        if ranks is None:
            return index(0), segment.size - 1
        b, size, wants_all = self._b, segment.size, ops.eq(ranks.size, 0)
        first = (
            ops.cast(segment.home, I64) - ops.cast(ranks.line, I64) >> self._bytes.bit_length() - 1
        )
        none = [ops.select(wants_all, 0, size), ops.select(wants_all, size - 1, -1)]
        with b.loop(ranks.size, carry=none) as loop:
            (least, most), place = (
                loop.carried,
                b.load(I64, ranks.pointer + loop.counter * 8) - first,
            )
            is_inside = (place >= 0) & (place < size)
            loop.next = [
                ops.select(is_inside, ops.minimum(least, place), least),
                ops.select(is_inside, ops.maximum(most, place), most),
            ]
        return loop.results

    def _to_key(self, bits: Expr) -> Expr:
        """A signed integer that sorts as the element does. Negative NaNs wrap around to the top."""
        if self._element.is_float:
            return self._flipped(bits) - self._nans()
        return bits if self._element.is_signed else bits ^ self._key.lowest

    def _from_key(self, key: Expr) -> Expr:
        return self._flipped(key + self._nans()) if self._element.is_float else self._to_key(key)

    def _flipped(self, bits: Expr) -> Expr:
        return bits ^ (bits >> self._key.bits - 1 & self._key.highest)

    def _nans(self) -> int:
        return (1 << (23 if self._key.bits == 32 else 52)) - 1

    def _copy(self, segment: Segment) -> None:
        b, whole = self._b, self._b.let(segment.size & -self._lanes)
        with b.range(whole * self._bytes, step=self._vector.bytes) as offset:
            b.store(segment.home + offset, b.load(self._vector, segment.source + offset))
        offset, left = whole * self._bytes, segment.size - whole
        b.store(segment.home + offset, b.load(self._vector, segment.source + offset, left), left)

    def _sort_in_registers(self, segment: Segment, registers: int) -> None:
        b, lanes = self._b, self._lanes

        def network() -> None:
            full = registers // 2 if registers > 2 else 0
            counts = [None if i < full else segment.size - i * lanes for i in range(registers)]
            size, keys = ops.cast(segment.size, self._key), []
            for offset in range(_AHEAD, _AHEAD + registers * self._vector.bytes, CACHE_LINE):
                b.prefetch(segment.source + offset)
                b.prefetch(segment.home + offset)
            for i, count in enumerate(counts):
                key = self._to_key(
                    b.load(self._vector, segment.source + i * self._vector.bytes, count)
                )
                if count is not None:
                    key = ops.select(
                        ops.ramp(self._vector) < size - i * lanes, key, self._key.highest
                    )
                keys.append(b.let(key))
            for i, (key, count) in enumerate(zip(sorted_lanes(b, keys), counts, strict=True)):
                b.store(segment.home + i * self._vector.bytes, self._from_key(key), count)

        if registers == 2:
            network()
        else:
            fewer = partial(self._sort_in_registers, segment, registers // 2)
            b.branch(segment.size > registers // 2 * lanes, network, fewer)

    def _pivot(self, segment: Segment, least: Expr, most: Expr) -> Expr:
        """A key, as an i64, that is at least the lower bound and less than the upper one."""
        b, low, high = self._b, segment.low, segment.high
        (sampled,) = b.branch(
            segment.size < _SAMPLED_VECTORS * self._lanes,
            lambda: [self._ninther(segment)],
            lambda: [self._from_sample(segment, least, most)],
        )
        middle = (low & high) + ((low ^ high) >> 1)
        pivot = ops.select(segment.depth < _SAMPLED_DEPTH, ops.cast(sampled, I64), middle)
        return b.let(ops.minimum(pivot, high - 1))

    def _ninther(self, segment: Segment) -> Expr:
        def median(x: Expr, y: Expr, z: Expr) -> Expr:
            return ops.maximum(ops.minimum(x, y), ops.minimum(ops.maximum(x, y), z))

        b, step = self._b, self._b.let((segment.size - 1 >> 3) * self._bytes)
        keys = [self._to_key(b.load(self._key, segment.source + step * i)) for i in range(9)]
        return median(*[median(*keys[i::3]) for i in range(3)])

    def _from_sample(self, segment: Segment, least: Expr, most: Expr) -> Expr:
        """The sample's median or, if the wanted places lie to one side, a key just past them."""
        b, size = self._b, segment.size
        step, sample = b.let(size // _SAMPLES), b.allocate(_SAMPLES * self._bytes)
        with b.range(_SAMPLES, never_empty=True) as i:
            # An irregular offset within each stretch, so that no period of the data is followed.
            place = i * step + ((i * 157 & 255) * step >> 8)
            b.store(
                sample + i * self._bytes, b.load(self._key, segment.source + place * self._bytes)
            )
        offsets = range(0, _SAMPLES * self._bytes, self._vector.bytes)
        keys = [b.let(self._to_key(b.load(self._vector, sample + offset))) for offset in offsets]
        for offset, key in zip(offsets, sorted_lanes(b, keys), strict=True):
            b.store(sample + offset, key)
        after, before = most * _SAMPLES // size + 2, least * _SAMPLES // size - 3
        place = ops.clamp(index(_SAMPLES // 2), before, after)
        return b.load(self._key, sample + place * self._bytes)

    def _partition(self, segment: Segment, pivot: Expr) -> Expr:
        """Gives the number of keys that are at most the pivot.

        A store of a whole vector covers only what has been read, so the source may be either place.
        """
        b, lanes = self._b, self._lanes

        def place(bits: Expr, read: Expr, lows: Expr, left: Expr | None = None) -> Expr:
            is_low = self._to_key(bits) <= pivot
            if left is not None:
                is_low &= ops.ramp(self._vector) < ops.cast(left, self._key)
            found = b.let(ops.unary(Op.POPCOUNT, ops.mask_bits(is_low)))
            counts = (None, None) if left is None else (found, left - found)
            b.store(segment.home + lows * self._bytes, ops.compress(bits, is_low), counts[0])
            b.store(
                segment.away + (read - lows) * self._bytes, ops.compress(bits, ~is_low), counts[1]
            )
            return b.let(lows + found)

        start, lows = index(0), index(0)
        for vectors in (_UNROLL, 1):
            stop = b.let(segment.size & -vectors * lanes)
            with b.loop(stop, start=start, step=vectors * lanes, carry=[lows]) as loop:
                reads = [loop.counter + i * lanes for i in range(vectors)]
                loaded = [b.load(self._vector, segment.source + i * self._bytes) for i in reads]
                (lows,) = loop.carried
                for bits, read in zip(loaded, reads, strict=True):
                    lows = place(bits, read, lows)
                loop.next = [lows]
            start, (lows,) = stop, loop.results
        left = b.let(segment.size - start)
        return place(
            b.load(self._vector, segment.source + start * self._bytes, left), start, lows, left
        )
