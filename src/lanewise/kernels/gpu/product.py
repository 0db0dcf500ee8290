"""What the schedules of a matrix product share: its operands, its tiles and its end.

A convolution is such a product, whose left operand is read through a sliding window.
"""

from __future__ import annotations

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.types import I32, U32, Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.operands import unravel
from lanewise.targets.target import Target

_BAND = 8  # tile rows that advance together, so that the groups in flight share their operands


@dataclass(frozen=True)
class WindowedOperand:
    """An array [*batch, outer, *pixels, channel] as a matrix with a summed axis, its depth.

    The matrix's outer index is (outer, *window positions), and its depth (*taps, channel). If it
    `sums_windows`, as the gradient of the weights does, the two change places.
    """

    type: Type
    axes: int  # of pixels; none for a plain matrix
    deep: bool  # whether memory runs along the depth
    sums_windows: bool = False


@dataclass(frozen=True)
class GpuProduct:
    """The epilogue's arrays are [*batch, *rows, columns]."""

    left: WindowedOperand
    right: WindowedOperand
    accumulator: Type
    batch_rank: int
    row_rank: int
    epilogue: Epilogue
    lanes: int  # of the epilogue's vectors; 0 for single values, with threads going down the rows
    is_split: bool = False  # whether the first batch axis counts shares of the depth


class Line(NamedTuple):
    """One term of an element's address: that of its outer index, or that of its depth."""

    offset: Expr
    pixels: list[Expr]
    channel: Expr


class Reader:
    def __init__(
        self, b: GpuBuilder, factor: WindowedOperand, name: str, batch: list[Expr], first: Expr
    ) -> None:
        """Depths count from `first`."""
        self.b, self.factor, self._name, self._first = b, factor, name, first
        self.extent = self._number("extent")
        self.channels = self._number("channels")
        base = b.pointer(name)
        for axis, position in enumerate(batch):
            base += self._stride(axis) * position
        self.base = b.let(base)
        self._axes, self._outer_axis = range(factor.axes), len(batch)

    def _number(self, what: str) -> Expr:
        return self.b.integer(f"{self._name}_{what}", U32)

    def _stride(self, axis: int) -> Expr:
        return self.b.integer(f"{self._name}_stride{axis}")

    def _offset(self, start: Expr, pixels: list[Expr]) -> Expr:
        for axis, pixel in enumerate(pixels, self._outer_axis + 1):
            start += self._stride(axis) * wide(ops.cast(pixel, I32))
        return self.b.let(start)

    def outer(self, position: Expr) -> Line:
        """Positions past the end stand for the last, and their results are dropped."""
        line = self._tap if self.factor.sums_windows else self._window
        return line(ops.minimum(position, self.extent - 1))

    def depth(self, position: Expr) -> Line:
        """Past the end, its channel is one that does not exist."""
        position += self._first
        line = (self._window if self.factor.sums_windows else self._tap)(position)
        existing = ops.select(position < self.b.integer("depth", U32), line.channel, self.channels)
        return line._replace(channel=self.b.let(existing))

    def _window(self, position: Expr) -> Line:
        b, sizes = self.b, [self._number(f"outputs{axis}") for axis in self._axes]
        outer, *windows = unravel(b, position, sizes)
        pixels = [
            b.let(window * self._number(f"step{axis}") - self._number(f"before{axis}"))
            for axis, window in enumerate(windows)
        ]
        start = self._stride(self._outer_axis) * wide(outer)
        return Line(self._offset(start, pixels), pixels, const(U32, 0))

    def _tap(self, position: Expr) -> Line:
        """A tap takes `pitch` positions, of which the first `channels` exist."""
        b, channel, taps = self.b, position, []
        if self.factor.axes:
            sizes = [self._number(f"kernel{axis}") for axis in self._axes[1:]]
            *taps, channel = unravel(b, position, [*sizes, b.integer("pitch", U32)])
        pixels = [b.let(tap * self._number(f"dilation{axis}")) for axis, tap in enumerate(taps)]
        start = self._stride(self._outer_axis + self.factor.axes + 1) * wide(channel)
        return Line(self._offset(start, pixels), pixels, channel)

    def unless_padding(self, outer: Line, depth: Line, amount: Expr) -> Expr:
        """`amount` where the element lies inside the image, and else 0."""
        for axis, (start, tap) in enumerate(zip(outer.pixels, depth.pixels, strict=True)):
            amount = ops.select(start + tap < self._number(f"size{axis}"), amount, 0)
        return amount


class Tile:
    """The part of the result that this work-group computes."""

    def __init__(self, b: GpuBuilder, product: GpuProduct, rows: int, columns: int) -> None:
        self.b, self.product, self.rows, self.columns = b, product, rows, columns
        down, across = b.integer("tiles_down", U32), b.integer("tiles_across", U32)
        sizes = [b.integer(f"batch{axis}", U32) for axis in range(1, product.batch_rank)]
        place, self.batch = b.group(), []
        if product.batch_rank:
            *batch, place = unravel(b, place, [*sizes, down * across])
            self.batch = list(map(wide, batch))
        band, place = unravel(b, place, [across * _BAND])
        column, row = unravel(b, place, [ops.minimum(down - band * _BAND, _BAND)])
        self.row, self.column = b.let((band * _BAND + row) * rows), b.let(column * columns)
        self.depth = b.integer("share" if product.is_split else "depth", U32)
        first = ops.cast(self.batch[0], U32) * self.depth if product.is_split else const(U32, 0)
        self.left = Reader(b, product.left, "left", self.batch, first)
        self.right = Reader(b, product.right, "right", self.batch, first)

    def sum_at(self, memory: Expr, row: Expr, column: Expr) -> Expr:
        """Where a finished sum goes in local memory."""
        size = self.product.accumulator.bytes
        return memory + wide((row * sums_pitch(self.columns) + column) * size)

    def finish(self, memory: Expr, thread: Expr, threads: int, target: Target) -> None:
        """Apply the epilogue, whose code appears once, to the sums in local memory."""
        b, product = self.b, self.product
        out = product.epilogue.declare(b, product.batch_rank + product.row_rank + 1, target)
        out = out.at(self.batch)
        sizes = [b.integer(f"row{axis}", U32) for axis in range(1, product.row_rank)]
        lanes = max(product.lanes, 1)
        across = self.columns // lanes
        with b.range(const(U32, self.rows * across), start=thread, step=threads) as item:
            if product.lanes:
                row, column = item // across, item % across * lanes
            else:
                row, column = item % self.rows, item // self.rows
            down, right = self.row + row, self.column + column
            with b.when((down < self.left.extent) & (right < self.right.extent)):
                indices = [index(0)] * product.batch_rank + list(map(wide, unravel(b, down, sizes)))
                raw = b.load(
                    product.accumulator.with_lanes(lanes), self.sum_at(memory, row, column)
                )
                out.at([*indices, wide(right)]).finish(raw)


def sums_pitch(columns: int) -> int:
    """Padded, so that the rows of a tile start in different banks of local memory."""
    return columns + 8 if columns >= 32 else columns
