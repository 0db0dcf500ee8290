"""The tables through which kernels walk a convolution's summed axis: its taps and channels.

A run is a stretch of that axis which is also a stretch of the image's memory: part of one tap's
channels, or several neighbouring taps. Where only some of its taps are in the image, a run is
taken a piece, which is one tap, at a time. A chunk is a range of runs.
"""

from __future__ import annotations

from lanewise.base.frozen import NamedTuple
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.types import I64
from lanewise.kernels.conv.window import load_field


class Run(NamedTuple):
    offset: Expr  # bytes from the window's first pixel
    depth_shift: Expr  # pixels from it, along each axis
    height_shift: Expr
    width_shift: Expr
    start: Expr  # along the summed axis, in groups of the GEMM's factor
    piece_length: Expr  # likewise
    pieces: Expr

    @property
    def shifts(self) -> tuple[Expr, Expr, Expr]:
        return self.depth_shift, self.height_shift, self.width_shift


class Chunk(NamedTuple):
    first_run: Expr
    start: Expr
    end_run: Expr
    end: Expr


def load_run(b: Builder, number: Expr) -> Run:
    entry = b.pointer("runs") + number * (len(Run._fields) * I64.bytes)
    return Run(*(load_field(b, entry, i) for i in range(len(Run._fields))))


def load_chunk(b: Builder, number: Expr) -> Chunk:
    """The table has a first run and a start for each chunk, and for one past the last."""
    entry = b.pointer("chunks") + number * (2 * I64.bytes)
    return Chunk(*(load_field(b, entry, i) for i in range(len(Chunk._fields))))
