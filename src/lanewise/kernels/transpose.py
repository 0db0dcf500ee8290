"""Transposition of a square of vectors, in registers."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import ops
from lanewise.ir.expr import Expr

SEGMENT_BYTES = 16  # shuffles within such a segment are the cheap ones everywhere


def transpose_segments(rows: Sequence[Expr]) -> list[Expr]:
    """Transposes each of the squares that lie side by side in these vectors."""
    rows, side, lanes = list(rows), len(rows), rows[0].type.lanes
    half = side // 2
    zipped = [lane - lane % side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(half.bit_length()):
        rows = [
            ops.shuffle([rows[i], rows[i + half]], [pick + first for pick in zipped])
            for i in range(half)
            for first in (0, half)
        ]
    return rows


def transpose(rows: Sequence[Expr]) -> list[Expr]:
    """The same for squares of any side that is a power of two."""
    side, lanes = len(rows), rows[0].type.lanes
    segment = min(side, SEGMENT_BYTES // rows[0].type.element_bytes)
    bands = (rows[start : start + segment] for start in range(0, side, segment))
    rows = [row for band in bands for row in transpose_segments(band)]
    span = segment
    while span < side:
        low = [lane - span + lanes if lane & span else lane for lane in range(lanes)]
        rows = [
            ops.shuffle([rows[i & ~span], rows[i | span]], [pick + (i & span) for pick in low])
            for i in range(side)
        ]
        span *= 2
    return rows
