"""Brings a tile of an awkwardly laid operand into scratch, where its rows are dense."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, index
from lanewise.ir.types import Type
from lanewise.kernels.operands import Cursor
from lanewise.kernels.transpose import SEGMENT_BYTES, transpose_segments
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target


def stage_transposed(
    b: Builder,
    type: Type,
    source: tuple[Expr, Value],
    destination: tuple[Expr, Value],
    shape: tuple[Value, Value],
    target: Target,
) -> None:
    """Copy `shape` elements from dense columns to dense rows.

    `source` is an address and the bytes between columns; `destination` has those between rows.
    """
    size, (rows, columns) = type.bytes, map(index, shape)
    (first, column_stride), (into, row_stride) = source, destination
    group, lanes = SEGMENT_BYTES // size, target.lanes(type.bits)

    def by_vectors() -> None:
        # The last tile along each axis overlaps the one before it, so that none is ragged.
        with b.range(columns, step=lanes, never_empty=True) as nominal_column:
            column = b.let(ops.minimum(nominal_column, columns - lanes))
            strip, place = b.let(first + column * column_stride), b.let(into + column * size)
            with b.range(rows, step=group, never_empty=True) as nominal_row:
                row = b.let(ops.minimum(nominal_row, rows - group))
                pointer, pieces = b.let(strip + row * size), []
                with b.when(ops.eq(nominal_row * size & CACHE_LINE - 1, 0)):
                    for column_ahead in range(lanes, 2 * lanes):
                        b.prefetch(pointer + column_stride * column_ahead, level=2)
                for _ in range(lanes):
                    pieces.append(b.load(type.with_lanes(group), pointer))
                    pointer += column_stride
                joined = [ops.concat(pieces[start::group]) for start in range(group)]
                pointer = place + row * row_stride
                for vector in transpose_segments(joined):
                    b.store(pointer, vector)
                    pointer += row_stride

    def by_elements() -> None:
        with b.range(rows) as row, b.range(columns) as column:
            element = b.load(type, first + row * size + column * column_stride)
            b.store(into + row * row_stride + column * size, element)

    b.branch((rows >= group) & (columns >= lanes), by_vectors, by_elements)


def stage_short_rows(source: Cursor, into: Expr, rows: Expr, period: int, start: Value = 0) -> None:
    """Lay rows of `period` elements end to end."""
    b, size = source.b, source.operand.type.bytes
    with b.range(rows, start=start) as row:
        here, column = source.moved(-2, row), 0
        while column < period:
            piece = min(1 << (period - column).bit_length() - 1, SEGMENT_BYTES // size)
            b.store(into + (row * period + column) * size, here.moved(-1, column).load(piece))
            column += piece


def stage_planes(source: Cursor, into: Expr, rows: Expr, period: int, target: Target) -> None:
    """As `stage_short_rows`, for an operand whose few columns are each dense."""
    b, type = source.b, source.operand.type
    lanes = target.lanes(type.bits)
    whole = b.let(rows & -lanes)
    with b.range(whole, step=lanes) as row:
        places = [source.moved(-1, column).pointer + row * type.bytes for column in range(period)]
        loaded = {place: b.load(type.with_lanes(lanes), place) for place in dict.fromkeys(places)}
        planes = list(loaded.values())
        for part in range(period):
            flat = range(part * lanes, (part + 1) * lanes)
            picks = (i % period % len(planes) * lanes + i // period for i in flat)
            b.store(into + (row * period + part * lanes) * type.bytes, ops.shuffle(planes, picks))
    stage_short_rows(source, into, rows, period, start=whole)
