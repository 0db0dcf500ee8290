"""Transforms weights for Winograd convolution, straight into the GEMM's panels."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import Kernel
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.winograd.transforms import Filter
from lanewise.kernels.gemm import Gemm, widen
from lanewise.kernels.operands import Access, Cursor, Operand, unravel
from lanewise.targets.target import Target

BLOCK_DEPTH = 16  # steps of the GEMM
_CHANNELS_AHEAD = 8


@dataclass(frozen=True)
class WinogradWeightsSpec:
    """From `[groups, *kernel, channels, columns]` to `[groups, panels, matrices, length, ...]`."""

    gemm: Gemm
    source: Operand
    filters: tuple[Filter, Filter]

    def build(self, target: Target) -> Kernel:
        b, (down, across) = Builder("conv_winograd_weights"), self.filters
        transform = WeightTransform(b, self)
        steps, panels = b.integer("layer_steps"), b.integer("group_panels")
        panel_stride = b.integer("matrix_stride") * (down.weights * across.weights)
        first, end = declare_block(b, "block")
        with b.range(end, start=first) as block:
            sizes = [b.integer("layers"), b.integer("depth_blocks"), panels]
            group, layer, depth_block, panel = unravel(b, block, sizes)
            start = depth_block * BLOCK_DEPTH
            into = b.pointer("weights") + (
                (group * panels + panel) * panel_stride
                + (layer * steps + start) * self.gemm.panel_step
            )
            transform.write_block(transform.w.at([group, layer]), panel, start, b.let(into))
        return b.finish()


class WeightTransform:
    """Writes blocks of a panel, in the kernel of its own or within the convolution."""

    def __init__(self, b: Builder, spec: WinogradWeightsSpec) -> None:
        self._b, self._spec, gemm = b, spec, spec.gemm
        self.w = spec.source.declare(b, "w", 6)
        self._vector = gemm.weights.element.with_lanes(gemm.lanes * gemm.factor)
        down, across = spec.filters
        # Transformed along the width: [step, vector, tap along the height, point].
        self._row_bytes = across.weights * self._vector.bytes
        self._halfway = b.allocate(BLOCK_DEPTH * gemm.vectors * down.taps * self._row_bytes)

    def write_block(self, w: Cursor, panel: Expr, start: Expr, into: Expr) -> None:
        """Up to `BLOCK_DEPTH` steps from `start`. `into` is their place in the first matrix."""
        b, gemm, vector = self._b, self._spec.gemm, self._vector
        (down, across), matrix_stride = self._spec.filters, b.integer("matrix_stride")
        count = b.let(ops.minimum(b.integer("layer_steps") - start, BLOCK_DEPTH) * gemm.vectors)
        with b.range(count) as item, b.range(down.taps, never_empty=True) as i:
            column = (panel * gemm.vectors + item % gemm.vectors) * gemm.lanes
            channel = (start + item // gemm.vectors) * gemm.factor
            taps = self._row_of_taps(w.at([0, 0, i, 0, channel, column]), channel, column)
            row = self._halfway + (item * down.taps + i) * self._row_bytes
            for point, value in enumerate(across.transform_taps(taps)):
                b.store(row + point * vector.bytes, value)

        with b.range(across.weights, never_empty=True) as j:
            matrices = [
                b.let(into + (j + i * across.weights) * matrix_stride) for i in range(down.weights)
            ]
            with b.range(count) as item:
                source = self._halfway + (item * (down.taps * self._row_bytes) + j * vector.bytes)
                values = [b.load(vector, source + i * self._row_bytes) for i in range(down.taps)]
                for matrix, value in zip(matrices, down.transform_taps(values), strict=True):
                    b.store(matrix + item * vector.bytes, value)

    def _row_of_taps(self, row: Cursor, channel: Expr, column: Expr) -> list[Expr]:
        """Channels past the last repeat it. They meet pixels that are zero."""
        b, gemm = self._b, self._spec.gemm
        taps = [row.moved(3, j) for j in range(self._spec.filters[1].taps)]
        following = [
            ops.minimum(b.integer("channels") - 1 - channel, k) for k in range(1, gemm.factor)
        ]
        groups = [[tap, *(tap.moved(4, k) for k in following)] for tap in taps]
        if self._spec.source.access is Access.DENSE:
            for tap in taps:
                b.prefetch(tap.moved(4, _CHANNELS_AHEAD).pointer, level=2)

        def load(count: Expr | None) -> list[Expr]:
            return [ops.interleave([c.load(gemm.lanes, count) for c in group]) for group in groups]

        left = b.let(b.integer("group_columns") - column)
        loaded = b.branch(left >= gemm.lanes, lambda: load(None), lambda: load(left))
        return [widen(value, self._vector.element) for value in loaded]
