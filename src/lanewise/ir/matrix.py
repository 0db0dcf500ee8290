"""The portable spelling of a small matrix product inside vectors.

Each four lanes of sums are a 2x2 block, row by row. For it, one operand holds two rows and the
other two columns, each of `factor` neighbouring elements.
"""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr

ROWS, COLUMNS = (0, 0, 1, 1), (0, 1, 0, 1)  # which of its two each sum of a block takes


def block_picks(lanes: int, factor: int, side: tuple[int, ...]) -> tuple[int, ...]:
    """The shuffle that lays an operand of `lanes` lanes out for an ordinary dot product."""
    starts = (block + factor * half for block in range(0, lanes, 2 * factor) for half in side)
    return tuple(start + element for start in starts for element in range(factor))


def matrix_dot(total: Expr, rows: Expr, columns: Expr) -> Expr:
    lanes = rows.type.lanes
    factor = 2 * lanes // total.type.lanes
    return ops.dot(
        total,
        ops.shuffle([rows], block_picks(lanes, factor, ROWS)),
        ops.shuffle([columns], block_picks(lanes, factor, COLUMNS)),
    )
