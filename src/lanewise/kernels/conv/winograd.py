"""Winograd convolution: transform, multiply and transform back, a block of tiles at a time.

All three stages work in the thread's scratch, so the transformed image never reaches memory. Each
two-dimensional transform is two loops around a one-dimensional one, which keeps the code small.
Taps along the depth axis are not transformed: they lengthen the summed axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import I64, Type
from lanewise.kernels.brgemm import Gemm, Lookahead, widen
from lanewise.kernels.conv.window import (
    declare_axes,
    declare_block,
    for_vectors,
    load_field,
    store_fields,
    walk,
)
from lanewise.kernels.conv.winograd_integers import divided
from lanewise.kernels.conv.winograd_transforms import Filter
from lanewise.kernels.conv.winograd_weights import BLOCK_DEPTH, WeightTransform, WinogradWeightsSpec
from lanewise.kernels.epilogue import Epilogue
from lanewise.targets.target import Target

_UNROLL = 2
CHUNK_STEPS = 4 * BLOCK_DEPTH  # of weights that a task transforms at a time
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
        return _Writer(self, target).kernel()


@dataclass(frozen=True)
class _Stretch:
    """Of the summed axis, for one point and panel."""

    pixels: Expr
    matrix: Expr
    products: Expr
    steps: Expr
    coming: Expr | None = None  # weights to prefetch
    resumes: Expr | None = None  # whether `products` has sums to go on from


class _Writer:
    def __init__(self, spec: WinogradSpec, target: Target) -> None:
        self.spec, self.gemm = spec, spec.gemm
        self.b = b = Builder("conv_winograd")
        self.axes = declare_axes(b)
        self.out = spec.epilogue.declare(b, 5, target)
        self.vector = spec.gemm.accumulator.with_lanes(spec.gemm.lanes)
        self.size = self.vector.element_bytes
        self.pixel_vector = spec.gemm.left.with_lanes(spec.gemm.lanes * spec.gemm.factor)
        self.down, self.across = spec.filters
        self.tall, self.wide = self.down.points, self.across.points
        # Both buffers are indexed by tile and by point.
        self.pixels = SCRATCH + b.integer("pixels_at")
        self.pixel_strides = b.integer("pixels_tile_stride"), b.integer("pixels_point_stride")
        self.products = SCRATCH + b.integer("products_at")
        self.product_strides = b.integer("products_tile_stride"), b.integer("products_point_stride")

    def kernel(self) -> Kernel:
        b, gemm = self.b, self.gemm
        group, _ = declare_block(b, "group", TASK)
        first, end = declare_block(b, "row", TASK)
        first_panel, end_panel = declare_block(b, "column", TASK)
        tiles = b.let(end - first)
        multiply = self._multiplier(tiles)
        self._record_tiles(first, tiles)
        x = b.let(b.pointer("x") + group * b.integer("x_group_stride"))
        with b.range(tiles, never_empty=True) as tile:
            self._transform_tile(x, tile)

        columns, together = b.integer("group_columns"), b.integer("panels_together")
        transform = WeightTransform(b, self.spec.weights) if self.spec.weights else None
        with b.range(end_panel, start=first_panel, step=together, never_empty=True) as panel:
            panels = b.let(ops.minimum(together, end_panel - panel))
            if transform:
                self._transform_and_multiply(transform, group, panel, multiply)
            else:
                self._multiply_panels(group, panel, panels, multiply)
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

    def _transform_tile(self, x: Expr, tile: Expr) -> None:
        b, spec, vector = self.b, self.spec, self.pixel_vector
        lanes, size = vector.lanes, vector.element_bytes
        depth, height, width = self.axes
        strides = [b.integer(f"x_stride{axis}") for axis in range(4)]
        channels, point_stride = b.integer("channels"), self.pixel_strides[1]
        image, layer, top, left = self._first_output(tile)
        buffer = b.let(self.pixels + tile * self.pixel_strides[0])

        with b.range(depth.kernel, never_empty=True) as tap:
            z = b.let(depth.first_pixel(layer) + tap * depth.dilation)
            plane = b.let(x + (image * strides[0] + z * strides[1]))
            with b.range(self.tall, never_empty=True) as i:
                y = b.let(height.first_pixel(top) + i * height.dilation)
                row, row_inside = b.let(plane + y * strides[2]), depth.holds(z) & height.holds(y)
                sources = []
                for j in range(self.wide):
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
            self._along_height(buffer, point_stride, vector, length, self.down.transform_pixels)

    def _along_height(
        self,
        buffer: Expr,
        point_stride: Expr,
        vector: Type,
        length: Expr,
        transform: Callable[[Sequence[Expr]], list[Expr]],
    ) -> None:
        """Transforms every column of a tile in place."""
        b = self.b
        with b.range(self.wide, never_empty=True) as j:
            rows = [b.let(buffer + (j + i * self.wide) * point_stride) for i in range(self.tall)]
            with b.range(length * vector.element_bytes, step=vector.bytes, never_empty=True) as at:
                values = [b.load(vector, row + at) for row in rows]
                for row, value in zip(rows, transform(values), strict=False):
                    b.store(row + at, value)

    def _multiply_panels(
        self, group: Expr, first: Expr, panels: Expr, multiply: Callable[[_Stretch], None]
    ) -> None:
        b, count = self.b, self.tall * self.wide
        weights = b.let(b.pointer("weights") + group * b.integer("weights_group_stride"))
        with b.range(count, never_empty=True) as point, b.range(panels, never_empty=True) as panel:
            number = b.let((first + panel) * count + point)
            # Between them, the strips prefetch this panel's next matrix, or one of the next block.
            # Not past the end, since a prefetch of memory that is not mapped is very slow.
            later = number + 1 + ops.select(ops.eq(point, count - 1), (panels - 1) * count, 0)
            later = ops.minimum(later, b.integer("column_total") * count - 1)
            matrix, coming = (
                b.let(weights + n * b.integer("weights_point_stride")) for n in (number, later)
            )
            pixels = b.let(self.pixels + point * self.pixel_strides[1])
            column_bytes = panel * (self.gemm.panel_columns * self.size)
            products = b.let(self.products + (point * self.product_strides[1] + column_bytes))
            multiply(_Stretch(pixels, matrix, products, b.integer("steps"), coming))

    def _transform_and_multiply(
        self,
        transform: WeightTransform,
        group: Expr,
        panel: Expr,
        multiply: Callable[[_Stretch], None],
    ) -> None:
        """A chunk at a time, so that the transformed weights never leave the cache."""
        b, gemm = self.b, self.gemm
        weights, w = SCRATCH + b.integer("weights_at"), transform.w.at([group])
        with b.range(b.integer("steps"), step=CHUNK_STEPS, never_empty=True) as start:
            steps = b.let(ops.minimum(b.integer("steps") - start, CHUNK_STEPS))
            with b.range(steps, step=BLOCK_DEPTH, never_empty=True) as step:
                into = b.let(weights + step * gemm.panel_step)
                transform.write_block(w, panel, b.let(start + step), into)
            with b.range(self.tall * self.wide, never_empty=True) as point:
                pixels = self.pixels + (point * self.pixel_strides[1] + start * gemm.left_step)
                matrix = weights + point * b.integer("weights_point_stride")
                products = self.products + point * self.product_strides[1]
                multiply(
                    _Stretch(b.let(pixels), b.let(matrix), b.let(products), steps, None, start > 0)
                )

    def _multiplier(self, tiles: Expr) -> Callable[[_Stretch], None]:
        """Writes a GEMM by strips of tiles, whose heights differ by one at most."""
        b, rows = self.b, self.spec.rows
        strips = b.let((tiles + (rows - 1)) // rows)
        low, taller = b.let(tiles // strips), b.let(tiles % strips)
        lines = max(1, _UNROLL * self.gemm.panel_step // 128)  # two strips or more leave no gap
        ahead_step = b.let((strips + (self.gemm.panel_step - 1)) // strips)

        def multiply(stretch: _Stretch) -> None:
            with b.range(strips, never_empty=True) as strip:
                tile = b.let(strip * low + ops.minimum(strip, taller))
                height, ahead = b.let(low + ops.cast(strip < taller, I64)), None
                if stretch.coming is not None:
                    share = stretch.coming + strip * stretch.steps * ahead_step
                    ahead = Lookahead(share, b.let(ahead_step * _UNROLL // lines), lines)
                b.branch(
                    ops.eq(height, rows),
                    partial(self._multiply_strip, stretch, tile, ahead, rows, None),
                    partial(self._multiply_strip, stretch, tile, ahead, rows - 1, height),
                )

        return multiply

    def _multiply_strip(
        self, stretch: _Stretch, tile: Expr, ahead: Lookahead | None, rows: int, filled: Expr | None
    ) -> None:
        """Rows past the `filled` ones repeat the last."""
        b, gemm, tile_stride = self.b, self.gemm, self.product_strides[0]
        numbers = [row if filled is None else ops.minimum(filled - 1, row) for row in range(rows)]
        left = b.let(stretch.pixels + tile * self.pixel_strides[0])

        products = b.let(stretch.products + tile * tile_stride)

        def places() -> Iterator[Expr]:
            for number in numbers:
                row = b.let(products + tile_stride * number)
                yield from (row + vector * self.vector.bytes for vector in range(gemm.vectors))

        sums = zeros = gemm.zeros(rows, gemm.vectors)
        if stretch.resumes is not None:
            sums = b.branch(
                stretch.resumes, lambda: [b.load(self.vector, at) for at in places()], lambda: zeros
            )
        sums = gemm.accumulate(
            b,
            sums,
            [left + self.pixel_strides[0] * number for number in numbers],
            gemm.panel_vectors(stretch.matrix, gemm.vectors),
            stretch.steps,
            unroll=_UNROLL,
            lookahead=ahead,
        )
        totals = (total for row in gemm.results(sums, gemm.vectors) for total in row)
        for place, total in zip(places(), totals, strict=True):
            b.store(place, total)

    def _finish_tile(self, tile: Expr, column: Expr, columns: Expr) -> None:
        b, point_stride = self.b, self.product_strides[1]
        (_, height, width), wide = self.axes, self.vector.with_lanes(self.spec.finish_lanes)
        image, layer, top, left = self._first_output(tile)
        buffer = b.let(self.products + tile * self.product_strides[0])
        if self.down.outputs > 1:
            self._along_height(
                buffer, point_stride, self.vector, columns, self.down.transform_products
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
