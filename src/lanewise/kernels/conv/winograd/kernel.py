"""Winograd convolution: transform, multiply and transform back, a block of tiles at a time.

All three stages work in the thread's scratch, so the transformed image never reaches memory. Each
two-dimensional transform is two loops around a one-dimensional one, which keeps the code small.
Taps along the depth axis are not transformed: they lengthen the summed axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import F32, Type
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import declare_axes, for_vectors, load_field, store_fields, walk
from lanewise.kernels.conv.winograd.integers import divided
from lanewise.kernels.conv.winograd.products import Buffer, Multiplier
from lanewise.kernels.conv.winograd.transforms import Filter
from lanewise.kernels.conv.winograd.weights import WeightTransform, WinogradWeightsSpec
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import Gemm, widen
from lanewise.kernels.gemm.pack import MatrixLayout, Order
from lanewise.targets.target import Target

if TYPE_CHECKING:
    from lanewise.kernels.gemm.scaled import ScaledGemm

RECORD_BYTES = 32  # the scratch starts with the four indices of each tile's first output


@dataclass(frozen=True)
class WinogradSpec:
    gemm: Gemm
    rows: int
    source: Type
    filters: tuple[Filter, Filter]  # along the height and the width
    ragged: bool  # whether the input channels end in a partial vector
    weights: WinogradWeightsSpec | None  # if each task transforms those that it uses
    finish_lanes: int
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        return _WinogradWriter(self, target).kernel()


class _WinogradWriter:
    def __init__(self, spec: WinogradSpec, target: Target) -> None:
        self.spec, self.gemm = spec, spec.gemm
        self.b = b = Builder("conv_winograd")
        self.axes = declare_axes(b)
        self.out = spec.epilogue.declare(b, 5, target)
        self.vector = spec.gemm.sum_vector
        self.size = self.vector.element_bytes
        self.pixel_vector = spec.gemm.left.with_lanes(spec.gemm.lanes * spec.gemm.factor)
        if spec.gemm.SCALE_BLOCK:
            self.pixel_vector = self.vector
        self.down, self.across = spec.filters
        self.tall, self.wide = self.down.points, self.across.points
        self.pixels, self.products = Buffer.declare(b, "pixels"), Buffer.declare(b, "products")

    def kernel(self) -> Kernel:
        b, gemm = self.b, self.gemm
        group, _ = declare_block(b, "group")
        first, end = declare_block(b, "row")
        first_panel, end_panel = declare_block(b, "column")
        tiles = b.let(end - first)
        multiplier = Multiplier(b, gemm, self.spec.rows, self.tall * self.wide, tiles)
        self._record_tiles(first, tiles)
        x = b.let(b.pointer("x") + group * b.integer("x_group_stride"))
        with b.range(tiles, never_empty=True) as tile:
            rows = b.let(self.pixels.start + tile * self.pixels.tile_stride)
            if gemm.SCALE_BLOCK:
                self._transform_and_round(x, tile, rows)
            else:
                self._transform_tile(x, tile, rows, self.pixels.point_stride)

        columns, together = b.integer("group_columns"), b.integer("panels_together")
        transform = WeightTransform(b, self.spec.weights) if self.spec.weights else None
        with b.range(end_panel, start=first_panel, step=together, never_empty=True) as panel:
            panels = b.let(ops.minimum(together, end_panel - panel))
            if transform:
                multiplier.transform_and_multiply(transform, group, panel)
            else:
                multiplier.multiply_panels(group, panel, panels)
            column = panel * gemm.panel_columns
            width = b.let(ops.minimum(panels * gemm.panel_columns, columns - column))
            with b.range(tiles, never_empty=True) as tile:
                self._finish_tile(tile, group * columns + column, width)
        return b.finish()

    def _record_tiles(self, first: Expr, count: Expr) -> None:
        """With a dilation, a tile's outputs lie that far apart, and tiles interleave."""
        b = self.b

        def record(tile: Expr, indices: Sequence[Expr]) -> None:
            image, layer, row, row_phase, column, column_phase = indices
            top = row * self.axes[1].dilation * self.down.outputs + row_phase
            left = column * self.axes[2].dilation * self.across.outputs + column_phase
            store_fields(b, SCRATCH + tile * RECORD_BYTES, [image, layer, top, left])

        names = ("tile_rows", "row_phases", "tile_columns", "column_phases")
        walk(b, first, count, [self.axes[0].outputs, *map(b.integer, names)], record)

    def _first_output(self, tile: Expr) -> list[Expr]:
        record = SCRATCH + tile * RECORD_BYTES
        return [load_field(self.b, record, field) for field in range(4)]

    def _transform_and_round(self, x: Expr, tile: Expr, rows: Expr) -> None:
        """Each point of a tile gets scales of its own, since their magnitudes differ widely."""
        from lanewise.kernels.gemm.scaled_pack import round_left  # few programs need it

        b, gemm = self.b, cast("ScaledGemm", self.gemm)
        floats, stride = b.let(SCRATCH + b.integer("floats_at")), b.integer("floats_stride")
        self._transform_tile(x, tile, floats, stride)
        source = MatrixLayout(F32, Order.ROWS).at(floats, stride, F32.bytes)
        points, depth = index(self.tall * self.wide), self.axes[0].kernel * b.integer("channels")
        round_left(b, gemm, source, points, b.let(depth), rows, self.pixels.point_stride)

    def _transform_tile(self, x: Expr, tile: Expr, buffer: Expr, point_stride: Expr) -> None:
        b, spec, vector = self.b, self.spec, self.pixel_vector
        lanes, size = vector.lanes, vector.element_bytes
        depth, height, width = self.axes
        strides = [b.integer(f"x_stride{axis}") for axis in range(4)]
        channels = b.integer("channels")
        image, layer, top, left = self._first_output(tile)

        with b.range(depth.kernel, never_empty=True) as tap:
            z = b.let(depth.first_pixel(layer) + tap * depth.dilation)
            plane = b.let(x + (image * strides[0] + z * strides[1]))
            with b.range(self.down.pixels, never_empty=True) as i:
                y = b.let(height.first_pixel(top) + i * height.dilation)
                row, row_inside = b.let(plane + y * strides[2]), depth.holds(z) & height.holds(y)
                sources = []
                for j in range(self.across.pixels):
                    position = width.first_pixel(left) + width.dilation * j
                    inside, pixel = row_inside & width.holds(position), row + position * strides[3]
                    sources.append(b.let(ops.select(inside, pixel, b.pointer("zeros"))))
                into = b.let(buffer + (i * self.wide * point_stride + tap * channels * size))

                def along_width(channel: Expr, count: Expr | None) -> None:
                    type, at = spec.source.with_lanes(lanes), channel * spec.source.bytes
                    values = [widen(b.load(type, s + at, count), vector.element) for s in sources]
                    for j, value in enumerate(self.across.transform_pixels(values)):
                        b.store(into + point_stride * j + channel * size, value)

                for_vectors(b, channels, lanes, spec.ragged, along_width)
        if self.down.outputs > 1:
            length = depth.kernel * channels
            self._along_height(
                buffer, point_stride, vector, length, self.down.transform_pixels, self.down.pixels
            )

    def _along_height(
        self,
        buffer: Expr,
        point_stride: Expr,
        vector: Type,
        length: Expr,
        transform: Callable[[Sequence[Expr]], list[Expr]],
        filled_rows: int,
    ) -> None:
        """Transforms every column of a tile in place."""
        b = self.b
        with b.range(self.wide, never_empty=True) as j:
            rows = [b.let(buffer + (j + i * self.wide) * point_stride) for i in range(self.tall)]
            with b.range(length * vector.element_bytes, step=vector.bytes, never_empty=True) as at:
                values = [b.load(vector, row + at) for row in rows[:filled_rows]]
                for row, value in zip(rows, transform(values), strict=False):
                    b.store(row + at, value)

    def _finish_tile(self, tile: Expr, column: Expr, columns: Expr) -> None:
        b, point_stride = self.b, self.products.point_stride
        (_, height, width), wide = self.axes, self.vector.with_lanes(self.spec.finish_lanes)
        image, layer, top, left = self._first_output(tile)
        buffer = b.let(self.products.start + tile * self.products.tile_stride)
        if self.down.outputs > 1:
            self._along_height(
                buffer, point_stride, self.vector, columns, self.down.transform_products, self.tall
            )
        multiple = self.down.multiple * self.across.multiple
        corner = self.out.moved(-1, column).at([image, layer])
        bottom = ops.minimum(top + height.dilation * self.down.outputs, height.outputs)
        right = b.let(ops.minimum(left + width.dilation * self.across.outputs, width.outputs))
        with b.loop(bottom, start=top, step=height.dilation, carry=[buffer]) as rows:
            (row,) = rows.carried
            places = [b.let(row + point_stride * j) for j in range(self.wide)]
            with b.range(columns * self.size, step=self.vector.bytes, never_empty=True) as at:
                values = [b.load(self.vector, place + at) for place in places]
                for j, value in enumerate(self.across.transform_products(values)):
                    b.store(places[j] + at, divided(value, multiple) if multiple > 1 else value)
            out = corner.moved(2, rows.counter).at(())
            with b.loop(right, start=left, step=width.dilation, carry=[row]) as pixels:
                (raw,) = pixels.carried
                out.moved(3, pixels.counter).at(()).finish_row(
                    columns, wide.lanes, lambda at: b.load(wide, raw + at * self.size)
                )
                pixels.next = [raw + point_stride]
            rows.next = [row + point_stride * self.wide]
