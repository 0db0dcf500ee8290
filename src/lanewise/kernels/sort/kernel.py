"""Sorts or partitions dense lines, and orders the elements whose shortened keys are equal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import BOOL, I64, Type
from lanewise.kernels.sort.quicksort import SEGMENT_BYTES, Quicksort, Ranks, Segment
from lanewise.targets.target import Target

_MOST_REGISTERS = 16  # of a network. It beats a smaller one even where it spills.
_AHEAD = 64  # elements of a run, whose keys lie anywhere


@dataclass(frozen=True)
class SortSpec:
    """At `level` 0 a task takes some lines. At any other it takes one of the 2**level segments of
    a line, which the step before has listed. If it `splits`, it lists their halves in turn."""

    element: Type

    def build(self, target: Target) -> Kernel:
        b = Builder("sort")
        sorter = Quicksort(b, self.element, _MOST_REGISTERS, target)
        level, splits = b.integer("level"), ops.ne(b.integer("splits"), 0)
        with _task_items(b) as item:
            line = b.let(item >> level)
            home = _line(b, "home", line)
            whole = sorter.whole(
                _line(b, "source", line), home, _away(b, line), b.integer("length")
            )
            listed = b.pointer("segments") + item * SEGMENT_BYTES
            first = b.branch(level > 0, lambda: Segment.load(b, listed), lambda: whole)
            ranks = Ranks(_line(b, "ranks", line), b.integer("rank_count"), home)
            halves = b.pointer("halves") + item * (2 * SEGMENT_BYTES)
            sorter.sort(Segment(*first), ranks, (splits, halves))
        return b.finish()


@dataclass(frozen=True)
class TiesSpec:
    """In sorted lines, finds each run of elements that differ only in their low `index_bits`. There
    the low bits of the keys take the place of the high ones, and the run is sorted again."""

    def build(self, target: Target) -> Kernel:
        b = Builder("sort_ties")
        sorter, lanes = Quicksort(b, I64, 2, target), max(target.lanes(64), 2)
        length, bits = b.integer("length"), b.integer("index_bits")
        with _task_items(b) as line:
            home, keys, away = _line(b, "home", line), _line(b, "keys", line), _away(b, line)

            def past_run(start: Expr) -> list[Expr]:
                stop, is_sorted = _rekeyed_run(b, home, keys, start)
                with b.when(~is_sorted):
                    run = b.let(home + start * 8)
                    sorter.sort(sorter.whole(run, run, away, stop - start))
                return [stop]

            with b.loop_while([(length > 1) & _has_low_bits(b, keys, lanes), index(0)]) as loop:
                at = loop.carried[1]
                left, vector = b.let(length - 1 - at), I64.with_lanes(lanes)
                here, after = (b.load(vector, home + at * 8 + offset, left) for offset in (0, 8))
                tied = ops.mask_bits(ops.eq((here ^ after) >> bits, 0) & (ops.ramp(vector) < left))
                start = at + ops.unary(Op.POPCOUNT, tied - 1 & ~tied)
                (at,) = b.branch(
                    ops.eq(tied, 0), lambda: [at + lanes], lambda: past_run(b.let(start))
                )
                loop.next = [at < length - 1, at]
        return b.finish()


def _has_low_bits(b: Builder, keys: Expr, lanes: int) -> Expr:
    """If no key has, as with whole numbers, the first sort has seen all of each."""
    length, mask = b.integer("length"), (index(1) << b.integer("index_bits")) - 1
    with b.loop(length, step=lanes, carry=[const(BOOL, 1)], is_conditional=True) as loop:
        vector = b.load(I64.with_lanes(lanes), keys + loop.counter * 8, length - loop.counter)
        loop.next = [ops.eq(ops.mask_bits(ops.ne(vector & mask, 0)), 0)]
    return ~loop.results[0]


def _rekeyed_run(b: Builder, home: Expr, keys: Expr, start: Expr) -> tuple[Expr, Expr]:
    """Gives where the run ends, and whether it is in order still."""
    length, bits = b.integer("length"), b.integer("index_bits")
    mask, first = b.let((index(1) << bits) - 1), b.load(I64, home + start * 8)
    with b.loop_while([const(BOOL, 1), start, first, index(0), const(BOOL, 1)]) as loop:
        _, at, element, before, is_sorted = loop.carried
        position = element & mask
        ahead = b.load(I64, home + ops.minimum(at + _AHEAD, length - 1) * 8)
        b.prefetch(keys + (ahead & mask) * 8)
        rekeyed = b.let((b.load(I64, keys + position * 8) & mask) << bits | position)
        following = b.load(I64, home + ops.minimum(at + 1, length - 1) * 8)
        b.store(home + at * 8, rekeyed)
        goes_on = (at + 1 < length) & ops.eq((following ^ first) >> bits, 0)
        loop.next = [goes_on, at + 1, following, rekeyed, is_sorted & (before <= rekeyed)]
    return loop.results[1], loop.results[4]


@contextmanager
def _task_items(b: Builder) -> Iterator[Expr]:
    first = b.let(TASK * b.integer("share"))
    with b.range(ops.minimum(first + b.integer("share"), b.integer("items")), start=first) as item:
        yield item


def _line(b: Builder, name: str, line: Expr) -> Expr:
    return b.let(b.pointer(name) + line * b.integer(f"{name}_stride0"))


def _away(b: Builder, line: Expr) -> Expr:
    """A line that threads share has memory of its own. Others use the thread's."""
    return b.let(ops.select(ops.ne(b.integer("is_shared"), 0), _line(b, "away", line), SCRATCH))
