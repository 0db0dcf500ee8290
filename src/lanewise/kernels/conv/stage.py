"""Copies images into the form that the convolution kernels read: channels dense and innermost."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.statements import Kernel
from lanewise.ir.types import Kind, Type
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout, Order
from lanewise.kernels.operands import unravel
from lanewise.kernels.transpose import transpose
from lanewise.targets.target import Target

_PIXELS_AHEAD = 64  # in planes, of which there are too many for the hardware to follow
Put = Callable[[Expr, Expr, Expr], None]  # pixel, channel, vector


@dataclass(frozen=True)
class StageSpec:
    """Both views are `[4 outer axes, pixels, channels]`.

    Stores are whole vectors. A pixel's last one runs on into the pixels after it, which are
    written later, and at the end of a row into a gap of one vector that the plan leaves.
    Zeros stand before and after a row's pixels, where the plan asks for them.
    """

    source: MatrixLayout
    gemm: Gemm | None  # to whose left operand the elements are converted, if they are

    def lanes(self, target: Target) -> int:
        bits = max(self.source.type.bits, self.gemm.left.bits if self.gemm else 0)
        lanes = target.lanes(bits if self.source.order is Order.ROWS else max(bits, 32))
        return max(lanes, self.gemm.factor if self.gemm else 1)

    def build(self, target: Target) -> Kernel:
        b, lanes = Builder("conv_stage"), self.lanes(target)
        first, end = declare_block(b, "row")
        element = self.gemm.left if self.gemm else self.source.type
        zero = self._converted(const(self.source.type.with_lanes(lanes), 0))

        def clear(start: Expr, size: Expr) -> None:
            with b.range(size, step=zero.type.bytes) as at:
                b.store(start + at, zero)

        with b.range(end, start=first) as row:
            x, staged = b.pointer("x"), b.pointer("staged")
            sizes = [b.integer(f"size{axis}") for axis in (1, 2, 3)]
            for axis, position in enumerate(unravel(b, row, sizes)):
                x += position * b.integer(f"x_stride{axis}")
                staged += position * b.integer(f"staged_stride{axis}")
            source = self.source.at(b.let(x), b.integer("x_stride4"), b.integer("x_stride5"))
            staged = b.let(staged)

            def put(pixel: Expr, channel: Expr, value: Expr) -> None:
                place = staged + pixel * b.integer("staged_stride4") + channel * element.bytes
                b.store(place, self._converted(value))

            copy = _copy_transposed if self.source.order is Order.COLUMNS else _copy_rows
            clear(staged + -b.integer("bytes_before"), b.integer("bytes_before"))
            copy(b, source, lanes, put)
            clear(staged + b.integer("row_bytes"), b.integer("bytes_after"))
        return b.finish()

    def _converted(self, value: Expr) -> Expr:
        return self.gemm.convert_left(value) if self.gemm else value


def _copy_rows(b: Builder, source: Matrix, lanes: int, put: Put) -> None:
    channels = b.integer("channels")
    whole = b.let(channels & -lanes)
    left = b.let(channels - whole)
    word = Type(Kind.INT, source.layout.type.bits, lanes)
    keep = b.let(ops.select(ops.ramp(word) < ops.cast(left, word), const(word, -1), 0))
    with b.range(b.integer("pixels")) as pixel:
        with b.range(whole, step=lanes) as channel:
            put(pixel, channel, source.load_row(b, pixel, channel, lanes))

        def with_neighbours() -> list[Expr]:
            bits = ops.bitcast(source.load_row(b, pixel, whole, lanes), word)
            return [ops.bitcast(bits & keep, source.layout.type)]

        with b.when(left > 0):
            # A partial load is slow, and is needed only where the vector would leave the row.
            (rest,) = b.branch(
                pixel < b.integer("roomy_pixels"),
                with_neighbours,
                lambda: [source.load_row(b, pixel, whole, lanes, left)],
            )
            put(pixel, whole, rest)


def _copy_transposed(b: Builder, source: Matrix, lanes: int, put: Put) -> None:
    """There are at least `lanes` pixels. The last square overlaps the one before it."""
    pixels, channels = b.integer("pixels"), b.integer("channels")
    squares = b.let((channels + (lanes - 1)) // lanes)
    zero = const(source.layout.type.with_lanes(lanes), 0)
    with b.range(pixels, step=lanes) as nominal, b.range(squares) as from_end:
        pixel = b.let(ops.minimum(nominal, pixels - lanes))
        channel = b.let((squares - 1 - from_end) * lanes)
        left = b.let(channels - channel)

        def whole() -> list[Expr]:
            for i in range(lanes):
                b.prefetch(source.address(pixel + _PIXELS_AHEAD, channel + i), level=2)
            return [source.load_column(b, pixel, channel + i, lanes) for i in range(lanes)]

        def partial() -> list[Expr]:
            last = [channel + ops.minimum(left - 1, i) for i in range(lanes)]
            loaded = [source.load_column(b, pixel, column, lanes) for column in last]
            word = Type(Kind.INT, zero.type.bits)
            masks = [ops.select(left > i, const(word, -1), 0) for i in range(lanes)]
            return [
                ops.bitcast(ops.bitcast(value, word) & mask, zero.type.element)
                for value, mask in zip(loaded, masks, strict=True)
            ]

        for i, value in enumerate(transpose(b.branch(left >= lanes, whole, partial))):
            put(pixel + i, channel, value)
