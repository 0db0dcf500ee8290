"""The indices of a scatter. They are seen in the values' shape, and each moves the array along
an axis of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import Fail
from lanewise.ir.types import BOOL, I64, U64
from lanewise.kernels.map.fetching import axis_size, axis_stride
from lanewise.kernels.map.gathers import CHANGED, checked_offset, from_start
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target

_MOST_LANES = 8


def declared_indices(
    b: Builder, indices: Sequence[Operand], starts: Sequence[Expr]
) -> list[Cursor]:
    """Adds the parameters that the scatter's planner binds."""
    return [
        each.declare(b, f"indices{n}", len(starts)).at(starts) for n, each in enumerate(indices)
    ]


def picked_by_row(
    array: Cursor, indices: Sequence[Cursor], place: Sequence[Expr]
) -> tuple[Cursor, dict[int, Cursor]]:
    """`array`, moved by the indices that one row shares, and the others by their numbers."""
    rows = dict(enumerate(each.at(place) for each in indices))
    shared = {n: each for n, each in rows.items() if each.operand.access is Access.BROADCAST}
    return picked(array, shared, index(0)).at(()), {n: rows[n] for n in rows if n not in shared}


def picked(array: Cursor, indices: Mapping[int, Cursor], column: Expr) -> Cursor:
    """`array`, moved by the indices in a column. The kernel fails if one is out of range."""
    for number, cursor in indices.items():
        array = array.shifted(checked_offset(array.b, cursor.moved(-1, column).load(1), number))
    return array


def for_each_picked(
    row: Cursor,
    indices: Mapping[int, Cursor],
    first: Expr,
    count: Expr,
    visit: Callable[[Cursor, Expr], None],
    target: Target,
) -> None:
    """Calls `visit(element, i)` for the `count` columns from `first` on, in order.

    Vectors check the indices and make offsets of them. That leaves so few instructions for each
    element that many cache misses overlap.
    """
    b, lanes = row.b, min(target.lanes(64), _MOST_LANES)
    row, whole = row.moved(-1, first).at(()), index(0)
    indices = {number: each.moved(-1, first).at(()) for number, each in indices.items()}
    if lanes >= 4 and indices:
        whole, listed = b.let(count & -lanes), b.allocate(lanes * 8)
        ramp = b.let(ops.ramp(I64.with_lanes(lanes)) * row.strides[-1])
        with b.range(whole, step=lanes) as i:
            offsets, is_outside = ramp, const(BOOL.with_lanes(lanes), 0)
            for number, cursor in indices.items():
                positions = b.let(from_start(cursor.moved(-1, i).load(lanes), axis_size(b, number)))
                offsets += positions * axis_stride(b, number)
                is_outside |= ops.cast(positions, U64) >= ops.cast(axis_size(b, number), U64)
            b.store(listed, offsets)
            with b.when(ops.ne(ops.mask_bits(is_outside), 0)):
                with b.range(lanes) as lane:
                    picked(row, indices, i + lane)  # which names the culprit
                b.add(Fail(CHANGED))
            for n in range(lanes):
                visit(row.moved(-1, i).shifted(b.load(I64, listed + n * 8)), i + n)
    with b.range(count, start=whole) as i:
        visit(picked(row.moved(-1, i), indices, i), i)
