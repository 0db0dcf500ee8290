"""Depthwise convolution on `[batch, *spatial, channels]`.

A thread computes a run of neighbouring results, which share their pixels and weights in registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.items import ItemSpec
from lanewise.kernels.gpu.windows import Sliding
from lanewise.kernels.operands import Cursor, Operand
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuRun:
    """The results of one thread. The code is written out for `taps` of the kernel along their axis:
    for all of them, or for 1, which a loop repeats."""

    axis: int  # among the spatial ones
    length: int
    taps: int
    stride: int  # this and the dilation are 0 where `taps` is 1, and the arguments have them
    dilation: int


@dataclass(frozen=True)
class GpuDepthwiseSpec(ItemSpec):
    """The weights are `[*kernel, channels]`. The grid counts runs along their axis."""

    x: Operand
    weights: Operand
    accumulator: Type
    epilogue: Epilogue
    run: GpuRun
    has_multiplier: bool  # whether several results read one channel of x

    def build(self, target: Target) -> Kernel:
        b, grid, run = GpuBuilder("depthwise"), self.grid, self.run
        x, w = self.x.declare(b, "x", grid.rank), self.weights.declare(b, "w", grid.rank - 1)
        out = self.epilogue.declare(b, grid.rank, target)
        axes = [Sliding.declare(b, axis, grid.counter) for axis in range(grid.rank - 2)]
        with grid.place(b) as (image, *outputs, channel):
            first = outputs[run.axis] = b.let(outputs[run.axis] * run.length)
            own = (
                channel // b.integer("multiplier", grid.counter) if self.has_multiplier else channel
            )
            x, w = x.moved(-1, wide(own)).at([wide(image)]), w.moved(-1, wide(channel)).at(())
            others = [(i, axes[i], outputs[i]) for i in range(len(axes)) if i != run.axis]
            zeros = [const(self.accumulator.with_lanes(grid.lanes), 0)] * run.length
            sums = self._window(x, w, [*others, (run.axis, axes[run.axis], first)], zeros, None)
            out = out.at(list(map(wide, (image, *outputs, channel))))
            for step, total in enumerate(sums):
                with b.when(first + step < axes[run.axis].outputs):
                    out.moved(1 + run.axis, step).finish(total)
        return b.finish()

    def _window(
        self,
        x: Cursor,
        w: Cursor,
        axes: Sequence[tuple[int, Sliding, Expr]],
        sums: Sequence[Expr],
        is_inside: Expr | None,
    ) -> Sequence[Expr]:
        b, (number, axis, output) = x.b, axes[0]
        if len(axes) == 1 and self.run.taps > 1:
            return self._row(x, w, axis, axis.pixel(output, 0), sums, is_inside)
        with b.loop(axis.kernel, carry=sums, never_empty=True) as loop:
            pixel = b.let(axis.pixel(output, loop.counter))
            weights = w.moved(number, wide(loop.counter)).at(())
            if len(axes) == 1:
                loop.next = self._row(x, weights, axis, pixel, loop.carried, is_inside)
            else:
                own = pixel < axis.size
                row = x.moved(1 + number, wide(ops.select(own, pixel, 0))).at(())
                both = own if is_inside is None else own & is_inside
                loop.next = self._window(row, weights, axes[1:], loop.carried, both)
        return loop.results

    def _row(
        self,
        x: Cursor,
        w: Cursor,
        axis: Sliding,
        start: Expr,
        sums: Sequence[Expr],
        is_inside: Expr | None,
    ) -> list[Expr]:
        """Padding is zeros. Its loads go to the row's first pixel, so that nothing branches."""
        b, run, lanes, sums = x.b, self.run, self.grid.lanes, list(sums)
        size = axis.size if is_inside is None else b.let(ops.select(is_inside, axis.size, 0))
        uses: dict[int, list[tuple[int, int]]] = {}
        for step in range(run.length):
            for tap in range(run.taps):
                uses.setdefault(step * (run.stride or 1) + tap * run.dilation, []).append(
                    (step, tap)
                )
        weights = [w.moved(run.axis, tap).load(lanes) for tap in range(run.taps)]
        for distance in sorted(uses):
            pixel = b.let(start + (distance if run.stride else axis.stride * distance))
            loaded = x.moved(1 + run.axis, wide(ops.select(pixel < size, pixel, 0))).load(lanes)
            value = ops.select(pixel < size, widen(loaded, self.accumulator), 0)
            for step, tap in uses[distance]:
                weight = widen(weights[tap], self.accumulator)
                sums[step] = b.let(ops.muladd(value, weight, sums[step]))
        return sums
