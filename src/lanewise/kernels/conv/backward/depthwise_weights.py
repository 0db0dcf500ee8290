"""The gradient of a depthwise or grouped convolution's weights, with vectors across groups."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import AxisParameters, declare_axes, walk
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Cursor, Operand
from lanewise.targets.target import Target


@dataclass(frozen=True)
class DepthwiseGradientSpec:
    """The epilogue's views are `[shares, *kernel, a group's inputs, all outputs]`.

    A task sums a few vectors of outputs over a share of the rows, for every tap and input.
    """

    vector: Type
    vectors: int
    group_inputs: int
    group_outputs: int  # a multiple of `group_inputs`, and a divisor of the lanes
    x: Operand
    dy: Operand
    epilogue: Epilogue

    @property
    def tap_bytes(self) -> int:
        """The scratch that one tap's sums take."""
        return self.vectors * self.group_inputs * self.vector.bytes

    def build(self, target: Target) -> Kernel:
        b, vector = Builder("conv_depthwise_gradient"), self.vector
        axes = depth, height, width = declare_axes(b)
        x, dy = self.x.declare(b, "x", 5), self.dy.declare(b, "dy", 5)
        out = self.epilogue.declare(b, 6, target)
        share, _ = declare_block(b, "share")
        first_row, end_row = declare_block(b, "row")
        block, _ = declare_block(b, "column")
        # A last block that would be partial is moved back, and stores only what is new.
        block_columns = self.vectors * vector.lanes
        column = b.let(ops.minimum(block * block_columns, b.integer("columns") - block_columns))
        x = x.moved(4, column // self.group_outputs * self.group_inputs).at(())
        dy = dy.moved(4, column).at(())
        kernel = [axis.kernel for axis in axes]
        taps = b.let(kernel[0] * kernel[1] * kernel[2])
        with b.range(taps * self.tap_bytes, step=vector.bytes) as at:
            b.store(SCRATCH + at, const(vector, 0))

        def add_row(_: Expr, row: Sequence[Expr]) -> None:
            def add_tap(number: Expr, tap: Sequence[Expr]) -> None:
                z = b.let(depth.first_pixel(row[1]) + tap[0] * depth.dilation)
                y = b.let(height.first_pixel(row[2]) + tap[1] * height.dilation)
                with b.when(depth.holds(z) & height.holds(y)):
                    totals = b.let(SCRATCH + number * self.tap_bytes)
                    self._add(b, totals, x.at([row[0], z, y]), dy.at(row), width, tap[2])

            walk(b, index(0), taps, kernel[1:], add_tap)

        start = b.integer("first_row") + first_row
        walk(b, start, end_row - first_row, [depth.outputs, height.outputs], add_row)

        def finish(number: Expr, indices: Sequence[Expr]) -> None:
            skipped = b.let(block * block_columns - column)
            totals = SCRATCH + (number * block_columns + skipped) * vector.element_bytes
            out.at([share, *indices, block * block_columns]).finish_row(
                block_columns - skipped,
                vector.lanes,
                lambda at: b.load(vector, totals + at * vector.element_bytes),
            )

        sizes = [*kernel[1:], index(self.group_inputs)]
        walk(b, index(0), taps * self.group_inputs, sizes, finish)
        return b.finish()

    def _add(
        self, b: Builder, totals: Expr, x: Cursor, dy: Cursor, width: AxisParameters, tap: Expr
    ) -> None:
        """One tap's products along one row, for the outputs at which it is not in the padding."""
        vector, few, many = self.vector, self.group_inputs, self.group_outputs
        shift = b.let(tap * width.dilation - width.before)
        first = (ops.maximum(-shift, 0) + width.stride - 1) // width.stride
        end = (ops.maximum(width.size - shift, 0) + width.stride - 1) // width.stride
        loaded = vector.lanes // many * few
        zeros = [const(vector, 0)] * (few * self.vectors)
        with b.loop(ops.minimum(end, width.outputs), start=first, carry=zeros) as loop:
            pixel = x.moved(3, loop.counter * width.stride + shift)
            sums = list(loop.carried)
            for v in range(self.vectors):
                gradient = dy.moved(3, loop.counter).moved(4, v * vector.lanes).load(vector.lanes)
                inputs = widen(pixel.moved(4, v * loaded).load(loaded), vector.element)
                for i in range(few):
                    spread = ops.shuffle(
                        [inputs], (o // many * few + i for o in range(vector.lanes))
                    )
                    place = i * self.vectors + v
                    sums[place] = ops.muladd(spread, widen(gradient, vector.element), sums[place])
            loop.next = sums
        for place, total in enumerate(loop.results):
            address = totals + place * vector.bytes
            b.store(address, b.load(vector, address) + total)
