"""Transforms weights for Winograd convolution, straight into the GEMM's panels."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import TASK, Kernel
from lanewise.kernels.brgemm import Gemm, widen
from lanewise.kernels.conv.window import declare_block
from lanewise.kernels.conv.winograd_transforms import Filter
from lanewise.kernels.operands import Operand, unravel
from lanewise.targets.target import Target

BLOCK_DEPTH = 16  # steps of the GEMM


@dataclass(frozen=True)
class WinogradWeightsSpec:
    """From `[groups, *kernel, channels, columns]` to `[groups, panels, points, length, ...]`."""

    gemm: Gemm
    source: Operand
    filters: tuple[Filter, Filter]

    def build(self, target: Target) -> Kernel:
        b, gemm = Builder("conv_winograd_weights"), self.gemm
        w = self.source.declare(b, "w", 6)
        vector = gemm.right.with_lanes(gemm.lanes * gemm.factor)
        down, across = self.filters
        tall, wide, taps_tall = down.points, across.points, down.taps
        steps, panels = b.integer("layer_steps"), b.integer("group_panels")
        point_stride = b.integer("weights_point_stride")
        # Transformed along the width: [step, vector, tap along the height, point].
        row_bytes = wide * vector.bytes
        halfway = b.allocate(BLOCK_DEPTH * gemm.vectors * taps_tall * row_bytes)

        first, end = declare_block(b, "block", TASK)
        with b.range(end, start=first) as block:
            sizes = [b.integer("layers"), b.integer("depth_blocks"), panels]
            group, layer, depth_block, panel = unravel(b, block, sizes)
            start = depth_block * BLOCK_DEPTH
            count = b.let(ops.minimum(steps - start, BLOCK_DEPTH) * gemm.vectors)
            with b.range(count) as item, b.range(taps_tall, never_empty=True) as i:
                column = (panel * gemm.vectors + item % gemm.vectors) * gemm.lanes
                left = b.let(b.integer("columns") - column)
                channel = (start + item // gemm.vectors) * gemm.factor
                row = w.at([group, layer, i, 0, channel, column])

                def load(count: Expr | None) -> list[Expr]:
                    taps = [row.moved(3, j) for j in range(across.taps)]
                    groups = [[tap.moved(4, k) for k in range(gemm.factor)] for tap in taps]
                    return [ops.interleave([c.load(gemm.lanes, count) for c in g]) for g in groups]

                loaded = b.branch(left >= gemm.lanes, lambda: load(None), lambda: load(left))
                values = [widen(value, vector.element) for value in loaded]
                into = halfway + (item * taps_tall + i) * row_bytes
                for j, value in enumerate(across.transform_taps(values)):
                    b.store(into + j * vector.bytes, value)

            matrices = b.pointer("weights") + (
                (group * panels + panel) * (tall * wide) * point_stride
                + (layer * steps + start) * gemm.panel_step
            )
            with b.range(wide, never_empty=True) as first_point, b.range(count) as item:
                source = halfway + (item * (taps_tall * row_bytes) + first_point * vector.bytes)
                values = [b.load(vector, source + i * row_bytes) for i in range(taps_tall)]
                for point, value in enumerate(down.transform_taps(values)):
                    place = (
                        matrices + (first_point + point * wide) * point_stride + item * vector.bytes
                    )
                    b.store(place, value)
        return b.finish()
