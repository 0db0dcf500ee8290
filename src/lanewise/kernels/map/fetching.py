"""Fetches a vector of elements from a table in memory, at positions that are known to be valid.

Scalar loads do it. The gather instructions are no faster on AMD's CPUs, and much slower on some
of Intel's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.graph.formula import Pick
from lanewise.ir import ops
from lanewise.ir.builder import Arm, Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.types import I32, I64, U8, U32, Type
from lanewise.kernels.operands import Access, Cursor
from lanewise.targets.target import Target

_FEWEST_IN_WINDOW = 16  # lanes, for which it pays to look whether they lie close together


def axis_size(b: Builder, axis: int) -> Expr:
    return b.integer(f"axis_size{axis}")


def axis_stride(b: Builder, axis: int) -> Expr:
    return b.integer(f"axis_stride{axis}")


def spilled(b: Builder, vector: Expr) -> Expr:
    place = b.allocate(vector.type.bytes)
    b.store(place, vector)
    return place


def fetched(
    tables: Sequence[Cursor], positions: Mapping[Pick, Expr], is_narrow: bool, target: Target
) -> list[Expr]:
    """The tables are neighbours, such as the channels of an image, and one word holds them."""
    if len(tables) == 3 and not any(pick.step for pick in positions):
        return [fetched([table], positions, is_narrow, target)[0] for table in tables]
    first, (pick, *others) = tables[0], positions
    b, type, lanes = first.b, first.operand.type, positions[pick].type.lanes
    word = U8.with_bits(type.bits << (len(tables) - 1).bit_length())
    offset = (I32 if is_narrow else I64).with_lanes(lanes)
    places = {pick: ops.cast(position, offset) for pick, position in positions.items()}
    offsets = const(offset, 0)
    if first.operand.access is not Access.BROADCAST:
        offsets = ops.ramp(offset) * ops.cast(first.strides[-1], offset)
    for each, place in places.items():
        stride = ops.cast(axis_stride(b, each.axis), offset)
        offsets += place * (each.step * type.bytes if each.step else stride)

    def scattered() -> list[Expr]:
        if len(tables) != 3:
            return [_one_at_a_time(first, offsets, word)]
        # The word ends in the next pixel, or for the last one starts in the pixel before.
        near = next(pick for pick in places if pick.step)
        is_last = ops.eq(places[near], ops.cast(axis_size(b, near.axis) - 1, offset))
        words = _one_at_a_time(first, ops.select(is_last, offsets - type.bytes, offsets), word)
        return [ops.select(is_last, words >> type.bits, words)]

    is_in_line = pick.step and not others and first.operand.access is Access.BROADCAST
    is_held = _FEWEST_IN_WINDOW <= lanes <= target.permuted_entries[0] // (2 * word.bytes)
    if is_in_line and is_held and is_narrow:
        used = len(tables) * type.bytes
        extent = (axis_size(b, pick.axis) - 1) * (pick.step * type.bytes) + used
        (words,) = _from_window(first, offsets, word, (extent, used), target, scattered)
    else:
        words = b.let(*scattered())
    parts = [words >> n * type.bits for n in range(len(tables))]
    return [ops.bitcast(ops.cast(part, word.with_bits(type.bits)), type) for part in parts]


def _one_at_a_time(table: Cursor, offsets: Expr, word: Type) -> Expr:
    b, type = table.b, offsets.type.element
    listed, pointer = spilled(b, offsets), b.let(table.pointer)
    places = (b.load(type, listed + n * type.bytes) for n in range(offsets.type.lanes))
    return ops.concat([b.load(word, pointer + ops.cast(place, I64)) for place in places])


def _from_window(
    table: Cursor,
    offsets: Expr,
    word: Type,
    sizes: tuple[Expr, int],
    target: Target,
    otherwise: Arm,
) -> list[Expr]:
    """One shuffle picks words that lie close together, as they do in resampling.

    `sizes` has the bytes that the table spans, and those of a word that are wanted.
    """
    b, (extent, used), lanes = table.b, sizes, offsets.type.lanes
    window = target.permuted_entries[0]
    first, last = (ops.shuffle([offsets], [lane] * lanes) for lane in (0, lanes - 1))
    start = ops.minimum(ops.minimum(first, last), ops.cast(extent - window, I32))
    distances = ops.cast(offsets - start, U32)
    is_near = ops.eq(ops.mask_bits(distances > window - used), 0) & (extent >= window)

    def shuffled() -> list[Expr]:
        held = b.load(U8.with_lanes(window), table.pointer + ops.cast(ops.lanes_of(start, 0), I64))
        bytes_in_word = range(word.bytes)
        lowest = [4 * lane for lane in range(lanes) for _ in bytes_in_word]
        places = ops.shuffle([ops.bitcast(distances, U8)], lowest)
        places += ops.vector(U8, [*bytes_in_word] * lanes)
        return [ops.bitcast(ops.permute(held, places), word)]

    return b.branch(is_near, shuffled, otherwise)
