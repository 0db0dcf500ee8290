"""Packs the weights of a depthwise or grouped convolution, a vector for each tap and pass."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import Kernel
from lanewise.kernels.conv.lanes import Lanes
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import declare_axes, walk
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Operand
from lanewise.targets.target import Target


@dataclass(frozen=True)
class DepthwiseWeightsSpec:
    """From `[groups, *kernel, inputs, outputs]` to `[vectors, passes, taps, lanes, factor]`.

    `source` describes the axis of groups, along which a plain depthwise layer loads vectors.
    """

    source: Operand
    lanes: Lanes

    def build(self, target: Target) -> Kernel:
        b, vector = Builder("conv_depthwise_weights"), self.lanes.type
        few, many = self.lanes.passes, self.lanes.group_outputs
        factor, element = self.lanes.factor, self.lanes.right
        kernel = [axis.kernel for axis in declare_axes(b)]
        w = self.source.declare(b, "w", 6)  # with the groups moved last
        first, end = declare_block(b, "column")
        with b.range(end, start=first) as number, b.range(few, never_empty=True) as turn:
            column = b.let(ops.minimum(number * vector.lanes, b.integer("columns") - vector.lanes))
            into = b.pointer("weights") + (
                number * b.integer("weights_vector_stride")
                + turn * b.integer("weights_pass_stride")
            )

            def pack_tap(count: Expr, tap: Sequence[Expr]) -> None:
                here = w.at([*tap, 0, 0, column // many])
                place = into + count * self.lanes.weights.bytes
                if many == factor == 1:
                    b.store(place, widen(here.moved(3, turn).load(vector.lanes), element))
                    return
                with b.range(vector.lanes, never_empty=True) as lane:
                    # The lane in which this one's sum ends up, after the remaining rotations.
                    output = lane % many - lane % few + (lane + turn + 1) % few
                    first = here.at([0, 0, 0, lane % few * factor, output, lane // many])
                    for i in range(factor):
                        value = widen(first.moved(3, i).load(1), element)
                        b.store(place + (lane * factor + i) * element.bytes, value)

            walk(b, index(0), kernel[0] * kernel[1] * kernel[2], kernel[1:], pack_tap)
        return b.finish()
