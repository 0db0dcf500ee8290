"""Transforms weights for Winograd convolution, straight into the GEMM's panels."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.statements import TASK, Kernel
from lanewise.kernels.brgemm import Gemm, widen
from lanewise.kernels.conv.window import declare_block
from lanewise.kernels.conv.winograd_transforms import Filter
from lanewise.kernels.operands import Operand, unravel
from lanewise.targets.target import Target

BLOCK_DEPTH = 16


@dataclass(frozen=True)
class WinogradWeightsSpec:
    """From `[groups, *kernel, channels, columns]` to `[groups, panels, points, length, ...]`."""

    gemm: Gemm
    source: Operand
    filters: tuple[Filter, Filter]

    def build(self, target: Target) -> Kernel:
        b, gemm = Builder("conv_winograd_weights"), self.gemm
        w = self.source.declare(b, "w", 6)
        vector = gemm.accumulator.with_lanes(gemm.lanes)
        down, across = self.filters
        tall, wide, taps_tall = down.points, across.points, down.taps
        channels, panels = b.integer("channels"), b.integer("group_panels")
        point_stride = b.integer("weights_point_stride")
        # Transformed along the width: [channel, vector, tap along the height, point].
        row_bytes = wide * vector.bytes
        halfway = b.allocate(BLOCK_DEPTH * gemm.vectors * taps_tall * row_bytes)

        first, end = declare_block(b, "block", TASK)
        with b.range(end, start=first) as block:
            sizes = [b.integer("layers"), b.integer("depth_blocks"), panels]
            group, layer, depth_block, panel = unravel(b, block, sizes)
            start = depth_block * BLOCK_DEPTH
            count = b.let(ops.minimum(channels - start, BLOCK_DEPTH) * gemm.vectors)
            with b.range(count) as item, b.range(taps_tall, never_empty=True) as i:
                column = (panel * gemm.vectors + item % gemm.vectors) * gemm.lanes
                left = b.let(b.integer("columns") - column)
                row = w.at([group, layer, i, 0, start + item // gemm.vectors, column])
                taps = [row.moved(3, j) for j in range(across.taps)]
                loaded = b.branch(
                    left >= gemm.lanes,
                    lambda: [tap.load(gemm.lanes) for tap in taps],
                    lambda: [tap.load(gemm.lanes, left) for tap in taps],
                )
                values = [widen(value, vector.element) for value in loaded]
                into = halfway + (item * taps_tall + i) * row_bytes
                for j, value in enumerate(across.transform_taps(values)):
                    b.store(into + j * vector.bytes, value)

            matrices = b.pointer("weights") + (
                (group * panels + panel) * (tall * wide) * point_stride
                + (layer * channels + start) * gemm.panel_step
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
