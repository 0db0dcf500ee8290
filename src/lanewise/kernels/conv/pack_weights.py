"""Packs weights that are not constant into the panels that direct convolution reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import Kernel
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import declare_axes, walk
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.pack import MatrixLayout, pack_right
from lanewise.kernels.operands import unravel
from lanewise.targets.target import Target


@dataclass(frozen=True)
class PackWeightsSpec:
    """From `[groups, *kernel, channels, columns]` to `[groups, panels, taps * channels, ...]`.

    All taps of a block are packed together, since in PyTorch's layout they share cache lines.
    """

    gemm: Gemm
    source: MatrixLayout

    def build(self, target: Target) -> Kernel:
        b, gemm = Builder("conv_pack_weights"), self.gemm
        pack: Callable[..., None] = pack_right
        if gemm.SCALE_BLOCK:
            from lanewise.kernels.gemm.scaled_pack import round_right  # few programs need it

            pack = round_right
        kernel = [axis.kernel for axis in declare_axes(b)]
        strides = [b.integer(f"w_stride{axis}") for axis in range(6)]
        panel_stride, tap_stride = b.integer("panel_stride"), b.integer("tap_stride")
        first, end = declare_block(b, "block")
        with b.range(end, start=first) as block:
            sizes = [b.integer("column_blocks"), b.integer("depth_blocks")]
            group, column_block, depth_block = unravel(b, block, sizes)
            panel, channel = (
                column_block * b.integer("block_panels"),
                depth_block * b.integer("block_depth"),
            )
            column = panel * gemm.panel_columns
            depth = b.let(ops.minimum(b.integer("channels") - channel, b.integer("block_depth")))
            most_columns = b.integer("block_panels") * gemm.panel_columns
            columns = b.let(ops.minimum(b.integer("columns") - column, most_columns))
            w = b.pointer("w") + (group * strides[0] + channel * strides[4] + column * strides[5])
            into = b.pointer("weights") + (
                group * b.integer("group_stride")
                + panel * panel_stride
                + gemm.panel_bytes(channel // gemm.factor)
            )
            w, into = b.let(w), b.let(into)

            def pack_tap(number: Expr, tap: Sequence[Expr]) -> None:
                corner = w + (tap[0] * strides[1] + tap[1] * strides[2] + tap[2] * strides[3])
                source = self.source.at(b.let(corner), strides[4], strides[5])
                destination = b.let(into + number * tap_stride)
                pack(b, gemm, source, depth, columns, destination, panel_stride)

            walk(b, index(0), kernel[0] * kernel[1] * kernel[2], kernel[1:], pack_tap)
        return b.finish()
