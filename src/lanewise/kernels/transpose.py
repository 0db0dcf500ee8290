"""Transposition of a square of vectors, in registers."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import ops
from lanewise.ir.expr import Expr

_SEGMENT_BITS = 128  # shuffles within such a segment are the cheap ones everywhere


def transpose(rows: Sequence[Expr]) -> list[Expr]:
    """There are as many rows as lanes, and that is a power of two."""
    rows, lanes = list(rows), len(rows)
    segment = min(lanes, _SEGMENT_BITS // rows[0].type.bits)
    half = segment // 2
    zipped = [
        lane - lane % segment + lane % segment // 2 + lane % 2 * lanes for lane in range(lanes)
    ]
    for _ in range(segment.bit_length() - 1):
        rows = [
            ops.shuffle([rows[i], rows[i + half]], [pick + side * half for pick in zipped])
            for start in range(0, lanes, segment)
            for i in range(start, start + half)
            for side in (0, 1)
        ]
    span = segment
    while span < lanes:
        low = [lane - span + lanes if lane & span else lane for lane in range(lanes)]
        rows = [
            ops.shuffle([rows[i & ~span], rows[i | span]], [pick + (i & span) for pick in low])
            for i in range(lanes)
        ]
        span *= 2
    return rows
